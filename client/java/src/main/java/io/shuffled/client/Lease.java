package io.shuffled.client;

import com.google.protobuf.ByteString;
import io.shuffled.v1.AcquireRequest;
import io.shuffled.v1.AcquireResponse;
import io.shuffled.v1.ErrorCode;
import io.shuffled.v1.ErrorScope;
import io.shuffled.v1.GrantedDevice;
import io.shuffled.v1.LeaseServiceGrpc;
import io.shuffled.v1.ReleaseRequest;
import io.shuffled.v1.RenewLeaseRequest;
import java.io.IOException;
import java.security.SecureRandom;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;

/** Devices or permits that are held until this is closed, or their holder ends. */
public final class Lease implements AutoCloseable {
  private static final SecureRandom TOKENS = new SecureRandom();
  private static final Duration WITHDRAWAL_TIME = Duration.ofMillis(500);

  private final Connector connector;
  private final ClientOptions options;
  private final ByteString token;
  private AcquireResponse grant;

  private Lease(Connector connector, ClientOptions options) {
    byte[] random = new byte[16];
    TOKENS.nextBytes(random);
    this.connector = connector;
    this.options = options;
    this.token = ByteString.copyFrom(random);
  }

  static Lease acquire(Connector connector, ClientOptions options, LeaseRequest request)
      throws IOException {
    Lease lease = new Lease(connector, options);
    try {
      lease.grant = lease.await(request);
      return lease;
    } catch (IOException | RuntimeException failure) {
      // Unless the daemon refused, it may have granted the lease just as the wait was given up.
      if (!(failure instanceof ShuffledException)
          || ((ShuffledException) failure).scope() != ErrorScope.ERROR_SCOPE_REQUEST) {
        try {
          lease.withdraw();
        } catch (IOException alsoFailed) {
          failure.addSuppressed(alsoFailed);
        }
      }
      throw failure;
    }
  }

  public String id() {
    return grant.getLeaseId();
  }

  public List<GrantedDevice> devices() {
    return grant.getDevicesList();
  }

  /** What a process should add to its environment to use the devices. */
  public Map<String, String> environment() {
    return grant.getEnvironmentMap();
  }

  /** Restarts the time limit. Fails with NOT_FOUND once the lease has ended. */
  public void renew() throws IOException {
    RenewLeaseRequest request = RenewLeaseRequest.newBuilder().setLeaseId(id()).build();
    connector.ask(LeaseServiceGrpc.getRenewLeaseMethod(), request, options);
  }

  /** Works on a thread that is interrupted or cancelled too, and may be repeated. */
  @Override
  public void close() throws IOException {
    despiteInterrupts(
        () -> connector.ask(LeaseServiceGrpc.getReleaseMethod(), release(), uncancellable()));
  }

  // The call is left open, so that a frozen daemon still finds it behind the request for the lease.
  private void withdraw() throws IOException {
    Call<ReleaseRequest, ?> call =
        connector.connection().start(LeaseServiceGrpc.getReleaseMethod());
    call.sendOnly(release());
    despiteInterrupts(() -> call.receive(new Patience(uncancellable().within(WITHDRAWAL_TIME))));
  }

  private ReleaseRequest release() {
    return ReleaseRequest.newBuilder().setToken(token).build();
  }

  private ClientOptions uncancellable() {
    return options.withCancellationCheck(() -> {});
  }

  private static void despiteInterrupts(Patience.Attempt<?> attempt) throws IOException {
    boolean wasInterrupted = Thread.interrupted();
    try {
      attempt.run();
    } finally {
      if (wasInterrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  private AcquireResponse await(LeaseRequest request) throws IOException {
    AcquireRequest.Builder message = request.toMessage().setToken(token);
    long deadline = System.nanoTime() + request.timeout().toNanos();
    // The daemon ends the wait, and can say who holds the devices, so it gets a little longer.
    Duration limit = request.timeout().plus(options.within(Patience.LEAST_SILENCE).timeout());
    Patience patience = new Patience(message.getWait() ? options.withTimeout(limit) : options);
    while (true) {
      long started = System.nanoTime();
      long leftMillis = Math.max(1, TimeUnit.NANOSECONDS.toMillis(deadline - started));
      try {
        return connector
            .connection()
            .ask(
                LeaseServiceGrpc.getAcquireMethod(),
                message.setTimeoutMs(leftMillis).build(),
                patience);
      } catch (ShuffledException failure) {
        if (failure.code() != ErrorCode.ERROR_CODE_UNAVAILABLE) {
          throw failure;
        }
        // Each restart during a long wait gets its own time for retries.
        if (System.nanoTime() - started > TimeUnit.SECONDS.toNanos(1)) {
          patience.forgetFailures();
        }
        patience.pause(failure);
      }
    }
  }
}
