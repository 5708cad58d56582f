package io.shuffled.client;

import io.shuffled.v1.AttachAppRequest;
import io.shuffled.v1.AttachAppResponse;
import io.shuffled.v1.Location;
import java.time.Duration;

/** Keeps an app from expiring on the local daemon, until it is closed or the daemon restarts. */
public final class Attachment implements AutoCloseable {
  private final Call<AttachAppRequest, AttachAppResponse> call;
  private final AttachAppResponse response;

  Attachment(Call<AttachAppRequest, AttachAppResponse> call, AttachAppResponse response) {
    this.call = call;
    this.response = response;
  }

  /** The local daemon, as it was when this attached. */
  public Location location() {
    return response.getLocation();
  }

  /** How long the app is kept once it is idle. Zero means forever. */
  public Duration idleTimeout() {
    return Duration.ofSeconds(Integer.toUnsignedLong(response.getIdleTimeoutSeconds()));
  }

  public boolean isAttached() {
    return !call.hasEnded();
  }

  @Override
  public void close() {
    call.close();
  }
}
