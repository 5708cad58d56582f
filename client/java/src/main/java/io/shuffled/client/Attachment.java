package io.shuffled.client;

import io.shuffled.v1.AttachAppRequest;
import io.shuffled.v1.AttachAppResponse;
import io.shuffled.v1.Location;
import io.shuffled.v1.ShuffleServiceGrpc;
import java.io.IOException;
import java.time.Duration;

/**
 * Keeps an app from expiring on the local daemon, until it or its client is closed. After a restart
 * of the daemon, however late, it attaches again by itself.
 */
public final class Attachment implements AutoCloseable {
  // Under the shortest idle timeout, which is a second.
  private static final Duration ATTEMPT_INTERVAL = Duration.ofMillis(250);

  private final Connector connector;
  private final AttachAppRequest request;

  // Guarded by `this`.
  private Call<AttachAppRequest, AttachAppResponse> call;
  private AttachAppResponse response;
  private boolean isAnswered;
  private boolean isClosed;

  private Attachment(Connector connector, AttachAppRequest request) {
    this.connector = connector;
    this.request = request;
  }

  static Attachment open(Connector connector, Patience patience, AttachAppRequest request)
      throws IOException {
    Attachment attachment = new Attachment(connector, request);
    Call<AttachAppRequest, AttachAppResponse> first = attachment.send();
    try {
      attachment.follow(first, first.receive(patience));
      return attachment;
    } catch (IOException | RuntimeException failure) {
      first.close();
      throw failure;
    }
  }

  /** The local daemon, as it was when this last attached. */
  public synchronized Location location() {
    takeAnswer();
    return response.getLocation();
  }

  /** How long the app is kept once it is idle. Zero means forever. */
  public synchronized Duration idleTimeout() {
    takeAnswer();
    return Duration.ofSeconds(Integer.toUnsignedLong(response.getIdleTimeoutSeconds()));
  }

  /** False while the daemon is restarting, and once this is closed. */
  public synchronized boolean isAttached() {
    takeAnswer();
    return !isClosed && isAnswered && !call.hasEnded();
  }

  @Override
  public synchronized void close() {
    isClosed = true;
    call.close();
  }

  private Call<AttachAppRequest, AttachAppResponse> send() throws ShuffledException {
    Call<AttachAppRequest, AttachAppResponse> sent =
        connector.connection().start(ShuffleServiceGrpc.getAttachAppMethod());
    sent.send(request);
    return sent;
  }

  /** With no answer, it has yet to come. */
  private synchronized void follow(
      Call<AttachAppRequest, AttachAppResponse> next, AttachAppResponse answer) {
    call = next;
    isAnswered = answer != null;
    response = isAnswered ? answer : response;
    next.whenEnded(() -> connector.later(ATTEMPT_INTERVAL, this::attachAgain));
  }

  // On the event loop, so it waits for nothing.
  private synchronized void attachAgain() {
    if (isClosed) {
      return;
    }
    takeAnswer();
    try {
      follow(send(), null);
    } catch (ShuffledException clientIsClosed) {
      isClosed = true;
    }
  }

  private void takeAnswer() {
    AttachAppResponse answer = call.poll();
    if (answer != null) {
      response = answer;
      isAnswered = true;
    }
  }
}
