package io.shuffled.client;

import com.google.protobuf.InvalidProtocolBufferException;
import com.google.protobuf.MessageLite;
import io.grpc.ClientCall;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import io.shuffled.v1.Error;
import io.shuffled.v1.ErrorCode;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.util.ArrayDeque;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;

/** One gRPC call, as blocking steps for one thread at a time. */
final class Call<Q extends MessageLite, R> implements AutoCloseable {
  private static final int MAX_MESSAGE_BYTES = 4 << 20;
  // Inline batches beyond these wait in the daemon, under its budget.
  private static final int READ_AHEAD = 4;
  private static final Metadata.Key<byte[]> ERROR_TRAILER =
      Metadata.Key.of("shuffled-error-bin", Metadata.BINARY_BYTE_MARSHALLER);

  private final ClientCall<Q, R> call;
  private final String method;
  private final Connection connection;
  private final CompletableFuture<Void> end = new CompletableFuture<>();
  private int received;
  private boolean isClosed;

  // Guarded by `responses`.
  private final Queue<R> responses = new ArrayDeque<>();
  private Status status;
  private Metadata trailers;

  Call(Connection connection, ClientCall<Q, R> call, MethodDescriptor<Q, R> method) {
    this.connection = connection;
    this.call = call;
    this.method = method.getBareMethodName();
    call.start(new Listener(), new Metadata());
    call.request(READ_AHEAD);
  }

  /** Does not wait. If the call has failed, the next {@link #receive} says how. */
  void send(Q request) throws ShuffledException {
    if (request.getSerializedSize() > MAX_MESSAGE_BYTES) {
      throw ShuffledException.ofRequest(
          ErrorCode.ERROR_CODE_INVALID_ARGUMENT,
          "the request has " + request.getSerializedSize() + " bytes, over 4 MiB; split it");
    }
    call.sendMessage(request);
  }

  /** Waits until gRPC has passed on what was sent, since it would queue without limit. */
  void awaitRoom(Patience patience) throws IOException {
    await(call::isReady, patience);
  }

  /** Sends the last request. */
  void sendOnly(Q request) throws ShuffledException {
    send(request);
    call.halfClose();
  }

  R receive(Patience patience) throws IOException {
    await(() -> !responses.isEmpty(), patience);
    patience.noteLife();
    // Each request for more wakes the event loop, so they are made in pairs.
    if (++received % 2 == 0) {
      call.request(2);
    }
    synchronized (responses) {
      return responses.remove();
    }
  }

  /** A response that has come already, or null. For a call that has only one. */
  R poll() {
    synchronized (responses) {
      return responses.poll();
    }
  }

  /** The action may run on the event loop. */
  void whenEnded(Runnable action) {
    end.thenRun(action);
  }

  boolean hasEnded() {
    synchronized (responses) {
      return status != null;
    }
  }

  @Override
  public void close() {
    if (!isClosed && !hasEnded()) {
      call.cancel("closed by the client", null);
    }
    isClosed = true;
  }

  private void await(BooleanSupplier isMet, Patience patience) throws IOException {
    Patience.Condition metOrEnded =
        nanos -> {
          synchronized (responses) {
            if (status == null && !isMet.getAsBoolean()) {
              TimeUnit.NANOSECONDS.timedWait(responses, nanos);
            }
            return status != null || isMet.getAsBoolean();
          }
        };
    patience.await(metOrEnded, connection);
    synchronized (responses) {
      if (status != null && responses.isEmpty()) {
        throw failure(patience);
      }
    }
  }

  private ShuffledException failure(Patience patience) throws InvalidProtocolBufferException {
    byte[] error = trailers.get(ERROR_TRAILER);
    if (error != null) {
      return new ShuffledException(Error.parseFrom(error));
    }
    if (connection.distrust() != null) {
      return new ShuffledException(connection.distrust().error());
    }
    if (status.isOk()) {
      return ShuffledException.ofDaemon(
          ErrorCode.ERROR_CODE_INTERNAL, daemon() + " ended " + method + " early");
    }
    if (status.getCode() == Status.Code.UNIMPLEMENTED) {
      return ShuffledException.ofDaemon(
          ErrorCode.ERROR_CODE_FAILED_PRECONDITION, daemon() + " is too old for " + method);
    }
    Throwable cause = status.getCause();
    String reason = cause == null ? status.getDescription() : String.valueOf(cause.getMessage());
    if (cause != null && reason.contains("Permission denied")) {
      return ShuffledException.ofDaemon(
          ErrorCode.ERROR_CODE_PERMISSION_DENIED,
          "this user may not open "
              + connection.socket()
              + "; check the daemon's socket_mode and the directories above the socket");
    }
    patience.noteAbsence();
    return ShuffledException.ofDaemon(
        ErrorCode.ERROR_CODE_UNAVAILABLE,
        "cannot reach "
            + daemon()
            + ": "
            + (cause instanceof FileNotFoundException ? "there is no such socket" : reason)
            + "; is shuffled running?");
  }

  private String daemon() {
    return "the daemon at " + connection.socket();
  }

  private final class Listener extends ClientCall.Listener<R> {
    @Override
    public void onMessage(R response) {
      connection.noteHeard();
      synchronized (responses) {
        responses.add(response);
        responses.notifyAll();
      }
    }

    @Override
    public void onReady() {
      synchronized (responses) {
        responses.notifyAll();
      }
    }

    @Override
    public void onClose(Status endStatus, Metadata endTrailers) {
      // A call that this side cancels, or that loses its socket, ends with no word from the daemon.
      if (endStatus.getCode() != Status.Code.CANCELLED && !connection.isBroken()) {
        connection.noteHeard();
      }
      synchronized (responses) {
        status = endStatus;
        trailers = endTrailers;
        responses.notifyAll();
      }
      end.complete(null);
    }
  }
}
