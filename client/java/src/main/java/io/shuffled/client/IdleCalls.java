package io.shuffled.client;

import com.google.protobuf.MessageLite;
import java.util.Queue;
import java.util.concurrent.ArrayBlockingQueue;

/** Calls that are between two fetches, or two outputs. Using one again spares setting one up. */
final class IdleCalls<Q extends MessageLite, R> {
  private static final int MOST_CALLS = 64;

  private final Queue<Call<Q, R>> calls = new ArrayBlockingQueue<>(MOST_CALLS);

  /** Null if there is none. */
  Call<Q, R> take() {
    return calls.poll();
  }

  void put(Call<Q, R> call) {
    if (!calls.offer(call)) {
      call.close();
    }
  }
}
