package io.shuffled.client;

import java.nio.file.Path;
import java.time.Duration;

/** How a {@link ShuffledClient} reaches its daemon. Each {@code with} method returns a copy. */
public final class ClientOptions {
  private Path socket = SocketPaths.defaultSocket();
  private boolean usesWindow = true;
  private long windowSize;
  private Duration timeout = Duration.ofMinutes(2);
  private Duration retryFor = Duration.ofSeconds(10);
  private Runnable cancellationCheck = () -> {};

  private ClientOptions() {}

  public static ClientOptions defaults() {
    return new ClientOptions();
  }

  /** By default {@code SHUFFLED_SOCKET}, then the user's own daemon, and then root's. */
  public ClientOptions withSocket(Path socket) {
    ClientOptions changed = copy();
    changed.socket = socket;
    return changed;
  }

  /** Without a window every byte goes through gRPC, which is several times slower. */
  public ClientOptions withoutWindow() {
    ClientOptions changed = copy();
    changed.usesWindow = false;
    return changed;
  }

  /** In bytes, or 0 for the daemon's default. */
  public ClientOptions withWindowSize(long windowSize) {
    ClientOptions changed = copy();
    changed.windowSize = windowSize;
    return changed;
  }

  /** How long to wait for an answer from the daemon. */
  public ClientOptions withTimeout(Duration timeout) {
    ClientOptions changed = copy();
    changed.timeout = timeout;
    return changed;
  }

  /** How long a call keeps trying while this daemon or a source is away, as in a restart. */
  public ClientOptions withRetryFor(Duration retryFor) {
    ClientOptions changed = copy();
    changed.retryFor = retryFor;
    return changed;
  }

  /** Runs ten times a second on every thread that waits. What it throws ends the wait. */
  public ClientOptions withCancellationCheck(Runnable cancellationCheck) {
    ClientOptions changed = copy();
    changed.cancellationCheck = cancellationCheck;
    return changed;
  }

  public Path socket() {
    return socket;
  }

  public Duration retryFor() {
    return retryFor;
  }

  boolean usesWindow() {
    return usesWindow;
  }

  long windowSize() {
    return windowSize;
  }

  Duration timeout() {
    return timeout;
  }

  Runnable cancellationCheck() {
    return cancellationCheck;
  }

  private ClientOptions copy() {
    ClientOptions copy = new ClientOptions();
    copy.socket = socket;
    copy.usesWindow = usesWindow;
    copy.windowSize = windowSize;
    copy.timeout = timeout;
    copy.retryFor = retryFor;
    copy.cancellationCheck = cancellationCheck;
    return copy;
  }
}
