package io.shuffled.client;

import java.io.InterruptedIOException;
import java.time.Duration;
import java.util.concurrent.TimeUnit;

/** Every wait goes through here, so that a timeout, an interrupt or a cancellation can end it. */
final class Waiting {
  private static final long SLICE_NANOS = TimeUnit.MILLISECONDS.toNanos(100);

  /** Waits for at most the time given, and says whether the condition holds. */
  interface Condition {
    boolean await(long nanos) throws InterruptedException;
  }

  private Waiting() {}

  static boolean until(Condition condition, Duration timeout, ClientOptions options)
      throws InterruptedIOException {
    long deadline = System.nanoTime() + timeout.toNanos();
    try {
      long left = timeout.toNanos();
      while (!condition.await(Math.min(left, SLICE_NANOS))) {
        options.cancellationCheck().run();
        left = deadline - System.nanoTime();
        if (left <= 0) {
          return false;
        }
      }
      return true;
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
      throw new InterruptedIOException("interrupted while waiting for shuffled");
    }
  }

  static void sleep(Duration time, ClientOptions options) throws InterruptedIOException {
    Condition never =
        nanos -> {
          TimeUnit.NANOSECONDS.sleep(nanos);
          return false;
        };
    until(never, time, options);
  }
}
