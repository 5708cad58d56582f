package io.shuffled.client;

import io.shuffled.v1.ErrorCode;
import io.shuffled.v1.ErrorScope;
import java.io.IOException;
import java.time.Duration;
import java.util.concurrent.TimeUnit;

/** Paces the attempts at one operation, and says when to give up. */
final class Retries {
  /** One attempt. */
  interface Attempt<T> {
    T run() throws IOException;
  }

  private final ClientOptions options;
  private int failures;
  private long firstFailure;

  Retries(ClientOptions options) {
    this.options = options;
  }

  static <T> T run(ClientOptions options, Attempt<T> attempt) throws IOException {
    Retries retries = new Retries(options);
    while (true) {
      try {
        return attempt.run();
      } catch (ShuffledException failure) {
        retries.pauseIfPassing(failure);
      }
    }
  }

  /** Pauses after a failure that may pass, and throws any other. */
  void pauseIfPassing(ShuffledException failure) throws IOException {
    if (failure.code() != ErrorCode.ERROR_CODE_UNAVAILABLE
        && failure.code() != ErrorCode.ERROR_CODE_RESOURCE_EXHAUSTED) {
      throw failure;
    }
    pause(failure);
  }

  /** Throws the failure once the time for retries has run out. */
  void pause(ShuffledException failure) throws IOException {
    // A disk quota, or a limit on outputs, does not pass by waiting.
    if (failure.code() == ErrorCode.ERROR_CODE_RESOURCE_EXHAUSTED
        && failure.scope() == ErrorScope.ERROR_SCOPE_REQUEST) {
      throw failure;
    }
    if (failures++ == 0) {
      firstFailure = System.nanoTime();
    }
    long left = firstFailure + options.retryFor().toNanos() - System.nanoTime();
    if (left <= 0) {
      throw failure;
    }
    long backOff = TimeUnit.MILLISECONDS.toNanos(10L << Math.min(failures, 6));
    Waiting.sleep(Duration.ofNanos(Math.min(left, backOff)), options);
  }

  void reset() {
    failures = 0;
  }
}
