package io.shuffled.client;

import io.shuffled.v1.ErrorCode;
import io.shuffled.v1.ErrorScope;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.time.Duration;
import java.util.concurrent.TimeUnit;

/**
 * All the waiting of one operation, for answers and between attempts. So a daemon that is away gets
 * the retry time once, whether it refuses or is silent, and one that is busy gets as long as it
 * takes. The timeout, an interrupt or a cancellation ends any wait.
 */
final class Patience {
  /** What a silent daemon gets even with no time for retries. */
  static final Duration LEAST_SILENCE = Duration.ofSeconds(2);

  private static final long SLICE_NANOS = TimeUnit.MILLISECONDS.toNanos(100);
  private static final long PING_AFTER_NANOS = TimeUnit.MILLISECONDS.toNanos(400);
  // A slice that takes longer was slept through by this process, which is no fault of the daemon's.
  private static final long LONGEST_SLICE_NANOS = TimeUnit.MILLISECONDS.toNanos(500);

  /** Waits for at most the time given, and says whether the condition holds. */
  interface Condition {
    boolean await(long nanos) throws InterruptedException;
  }

  /** One attempt. */
  interface Attempt<T> {
    T run() throws IOException;
  }

  private final ClientOptions options;
  private long deadline;
  private long overslept;
  private long lastSlice;
  private long silence;
  private int failures;
  private long firstFailure;

  Patience(ClientOptions options) {
    this.options = options;
    restart();
  }

  /** For the next step of an operation that has made progress. */
  void restart() {
    deadline = System.nanoTime() + options.timeout().toNanos();
    silence = 0;
    forgetFailures();
  }

  void forgetFailures() {
    failures = 0;
  }

  boolean hasRetried() {
    return failures > 0;
  }

  void noteAnswer() {
    silence = 0;
  }

  /** Waits for something that the daemon behind {@code connection} brings about. */
  void await(Condition condition, Connection connection) throws IOException {
    long heard = connection.timesHeard();
    long unanswered = 0;
    while (!slice(condition, SLICE_NANOS)) {
      silence += lastSlice;
      unanswered += lastSlice;
      if (heard != connection.timesHeard()) {
        heard = connection.timesHeard();
        silence = 0;
        unanswered = 0;
      }
      if (isOverdue()) {
        throw noAnswer(ErrorCode.ERROR_CODE_DEADLINE_EXCEEDED, options.timeout().toNanos());
      }
      if (unanswered >= LEAST_SILENCE.toNanos() && silence >= options.retryFor().toNanos()) {
        throw noAnswer(ErrorCode.ERROR_CODE_UNAVAILABLE, silence);
      }
      if (unanswered >= PING_AFTER_NANOS) {
        connection.ping();
      }
    }
  }

  <T> T retry(Attempt<T> attempt) throws IOException {
    while (true) {
      try {
        return attempt.run();
      } catch (ShuffledException failure) {
        pauseIfPassing(failure);
      }
    }
  }

  /** Pauses after a failure that may pass, and throws any other. */
  void pauseIfPassing(ShuffledException failure) throws IOException {
    if (!mayPass(failure)) {
      throw failure;
    }
    pause(failure);
  }

  /** Throws the failure once the time for retries has run out. */
  void pause(ShuffledException failure) throws IOException {
    if (failures++ == 0) {
      firstFailure = now() - silence;
    }
    long left = firstFailure + options.retryFor().toNanos() - now();
    if (left <= 0 || failure.hasOutlastedPatience()) {
      throw failure.afterAllPatience();
    }
    long backOff = TimeUnit.MILLISECONDS.toNanos(10L << Math.min(failures, 6));
    long end = now() + Math.min(left, backOff);
    while (end - now() > 0) {
      slice(Patience::sleep, Math.min(end - now(), SLICE_NANOS));
      silence += lastSlice;
      if (isOverdue()) {
        throw failure.afterAllPatience();
      }
    }
  }

  static boolean mayPass(ShuffledException failure) {
    switch (failure.code()) {
      case ERROR_CODE_UNAVAILABLE:
        // The daemon has waited for a location already.
        return failure.scope() != ErrorScope.ERROR_SCOPE_LOCATION;
      case ERROR_CODE_RESOURCE_EXHAUSTED:
        // A full disk, or a limit on outputs, does not pass by waiting.
        return failure.scope() != ErrorScope.ERROR_SCOPE_REQUEST;
      default:
        return false;
    }
  }

  private boolean slice(Condition condition, long nanos) throws InterruptedIOException {
    long started = System.nanoTime();
    try {
      if (condition.await(Math.max(0, Math.min(nanos, deadline - started)))) {
        return true;
      }
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
      throw new InterruptedIOException("interrupted while waiting for shuffled");
    }
    options.cancellationCheck().run();
    long elapsed = System.nanoTime() - started;
    lastSlice = Math.min(elapsed, LONGEST_SLICE_NANOS);
    overslept += elapsed - lastSlice;
    return false;
  }

  private static boolean sleep(long nanos) throws InterruptedException {
    TimeUnit.NANOSECONDS.sleep(nanos);
    return false;
  }

  private long now() {
    return System.nanoTime() - overslept;
  }

  private boolean isOverdue() {
    return System.nanoTime() - deadline >= 0;
  }

  private ShuffledException noAnswer(ErrorCode code, long nanos) {
    long millis = TimeUnit.NANOSECONDS.toMillis(nanos);
    return ShuffledException.ofDaemon(
            code, "the daemon at " + options.socket() + " did not answer for " + millis + " ms")
        .afterAllPatience();
  }
}
