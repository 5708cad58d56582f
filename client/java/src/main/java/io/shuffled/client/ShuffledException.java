package io.shuffled.client;

import io.shuffled.v1.Error;
import io.shuffled.v1.ErrorCode;
import io.shuffled.v1.ErrorScope;
import java.io.IOException;

/** A failed call. The scope says what is at fault, and so how to recover. */
public final class ShuffledException extends IOException {
  private static final long serialVersionUID = 1L;

  private final Error error;

  ShuffledException(Error error) {
    super(error.getMessage());
    // A newer daemon may send a code or a scope that is not known here.
    Error.Builder known = error.toBuilder();
    if (error.getCode() == ErrorCode.UNRECOGNIZED) {
      known.setCode(ErrorCode.ERROR_CODE_UNKNOWN);
    }
    if (error.getScope() == ErrorScope.UNRECOGNIZED) {
      known.setScope(ErrorScope.ERROR_SCOPE_LOCAL_DAEMON);
    }
    this.error = known.build();
  }

  static ShuffledException of(ErrorCode code, ErrorScope scope, String message) {
    return new ShuffledException(
        Error.newBuilder().setCode(code).setScope(scope).setMessage(message).build());
  }

  static ShuffledException ofDaemon(ErrorCode code, String message) {
    return of(code, ErrorScope.ERROR_SCOPE_LOCAL_DAEMON, message);
  }

  static ShuffledException ofRequest(ErrorCode code, String message) {
    return of(code, ErrorScope.ERROR_SCOPE_REQUEST, message);
  }

  /** The whole error, with the location, map or winning output that it concerns. */
  public Error error() {
    return error;
  }

  public ErrorCode code() {
    return error.getCode();
  }

  public ErrorScope scope() {
    return error.getScope();
  }

  /**
   * If a daemon failed a fetch, what to look for in its log and in the location's. Otherwise empty.
   */
  public String id() {
    return error.getId();
  }
}
