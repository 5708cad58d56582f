package io.shuffled.client;

import java.util.Queue;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.function.Consumer;

/** Calls that are between two fetches, or two outputs. Using one again spares setting one up. */
final class IdleCalls<C> {
  private static final int MOST_CALLS = 64;

  private final Queue<C> calls = new ArrayBlockingQueue<>(MOST_CALLS);
  private final Consumer<C> close;

  IdleCalls(Consumer<C> close) {
    this.close = close;
  }

  /** Null if there is none. */
  C take() {
    return calls.poll();
  }

  void put(C call) {
    if (!calls.offer(call)) {
      close.accept(call);
    }
  }
}
