package io.shuffled.client;

import com.google.protobuf.MessageLite;
import io.grpc.MethodDescriptor;
import io.grpc.netty.shaded.io.netty.channel.EventLoopGroup;
import io.grpc.netty.shaded.io.netty.channel.MultiThreadIoEventLoopGroup;
import io.grpc.netty.shaded.io.netty.channel.epoll.Epoll;
import io.grpc.netty.shaded.io.netty.channel.epoll.EpollIoHandler;
import io.grpc.netty.shaded.io.netty.util.concurrent.DefaultThreadFactory;
import io.shuffled.v1.ErrorCode;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.ReentrantLock;

/** Keeps one connection and its window, and replaces both when the daemon restarts. */
final class Connector implements AutoCloseable {
  private static final int MAX_SOCKET_PATH_BYTES = 107;
  private static final long WINDOW_RETRY_NANOS = TimeUnit.SECONDS.toNanos(5);

  /** A connection, with its window if it has one. */
  static final class Session {
    final Connection connection;
    final Window window;

    Session(Connection connection, Window window) {
      this.connection = connection;
      this.window = window;
    }

    long windowId() {
      return window == null ? 0 : window.id();
    }
  }

  private final ClientOptions options;
  private final EventLoopGroup loop;
  private volatile String windowProblem;

  // Guarded by `this`.
  private Connection connection;
  private boolean isClosed;

  // Held while a window is opened, which waits for the daemon.
  private final ReentrantLock windowLock = new ReentrantLock();
  private volatile Session session;
  private long nextWindowAttempt;

  Connector(ClientOptions options) throws ShuffledException {
    if (options.socket().toString().getBytes(StandardCharsets.UTF_8).length
        > MAX_SOCKET_PATH_BYTES) {
      throw ShuffledException.ofRequest(
          ErrorCode.ERROR_CODE_INVALID_ARGUMENT,
          "the socket path '" + options.socket() + "' is longer than 107 bytes");
    }
    if (!Epoll.isAvailable()) {
      throw ShuffledException.ofRequest(
          ErrorCode.ERROR_CODE_FAILED_PRECONDITION,
          "Netty's epoll library cannot be loaded. It needs Linux, and a java.io.tmpdir that is not"
              + " mounted noexec: "
              + Epoll.unavailabilityCause());
    }
    this.options = options;
    this.loop =
        new MultiThreadIoEventLoopGroup(
            1, new DefaultThreadFactory("shuffled-client", true), EpollIoHandler.newFactory());
  }

  synchronized Connection connection() throws ShuffledException {
    if (isClosed) {
      throw ShuffledException.ofRequest(ErrorCode.ERROR_CODE_CANCELLED, "the client is closed");
    }
    if (connection == null || connection.isBroken()) {
      if (connection != null) {
        connection.close();
      }
      connection = new Connection(options.socket(), loop);
    }
    return connection;
  }

  /** One request and its answer, with retries. */
  <Q extends MessageLite, R> R ask(MethodDescriptor<Q, R> method, Q request, Patience patience)
      throws IOException {
    return patience.retry(() -> connection().ask(method, request, patience));
  }

  Session session(Patience patience) throws IOException {
    patience.await(nanos -> windowLock.tryLock(nanos, TimeUnit.NANOSECONDS), connection());
    try {
      Connection current = connection();
      if (session == null || session.connection != current) {
        session = new Session(current, null);
        nextWindowAttempt = System.nanoTime();
      }
      if (options.usesWindow()
          && session.window == null
          && System.nanoTime() - nextWindowAttempt >= 0) {
        session = new Session(current, tryWindow(current, patience));
      }
      return session;
    } finally {
      windowLock.unlock();
    }
  }

  /** The window that is open already, or null. It does not wait. */
  Window readyWindow() {
    Session current = session;
    return current == null || current.connection.isBroken() ? null : current.window;
  }

  /** Runs a task that does not wait on the event loop, unless this is closed first. */
  synchronized void later(Duration delay, Runnable task) {
    if (!isClosed) {
      loop.schedule(task, delay.toNanos(), TimeUnit.NANOSECONDS);
    }
  }

  /** Why the last attempt to open a window failed, or null. */
  String windowProblem() {
    return windowProblem;
  }

  @Override
  public synchronized void close() {
    isClosed = true;
    if (connection != null) {
      connection.close();
    }
    loop.shutdownGracefully(100, 2000, TimeUnit.MILLISECONDS);
  }

  // Every call works without a window, so a refusal only costs speed until the next attempt.
  private Window tryWindow(Connection current, Patience patience) throws IOException {
    try {
      Window window = Window.open(current, loop, options.windowSize(), patience);
      windowProblem = null;
      return window;
    } catch (ShuffledException refused) {
      if (refused.code() == ErrorCode.ERROR_CODE_UNAVAILABLE
          || refused.code() == ErrorCode.ERROR_CODE_DEADLINE_EXCEEDED
          || refused.code() == ErrorCode.ERROR_CODE_PERMISSION_DENIED) {
        throw refused;
      }
      windowProblem = refused.getMessage();
      nextWindowAttempt = System.nanoTime() + WINDOW_RETRY_NANOS;
      return null;
    }
  }
}
