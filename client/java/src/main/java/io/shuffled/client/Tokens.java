package io.shuffled.client;

import com.google.protobuf.ByteString;
import java.security.SecureRandom;

/** What the daemon knows a repeated commit, or a repeated request for a lease, by. */
final class Tokens {
  private static final SecureRandom RANDOM = new SecureRandom();

  private Tokens() {}

  static ByteString next() {
    byte[] bytes = new byte[16];
    RANDOM.nextBytes(bytes);
    return ByteString.copyFrom(bytes);
  }
}
