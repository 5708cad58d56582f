package org.apache.spark.shuffle.shuffled;

import java.time.Duration;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;
import org.apache.spark.util.ThreadUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Runs each piece of work on a thread of its own, so that none waits behind a dead node's. */
final class Background implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(ShuffledPlugin.class);
  private static final long TICK_MILLIS = 100;

  interface Work {
    void run() throws Exception;
  }

  private final ExecutorService threads;
  private final Set<String> running = ConcurrentHashMap.newKeySet();

  Background(String name) {
    threads = ThreadUtils.newDaemonCachedThreadPool(name);
  }

  /** For work that can come by the thousand. What exceeds the threads is queued. */
  Background(String name, int mostThreads) {
    threads = ThreadUtils.newDaemonCachedThreadPool(name, mostThreads, 60);
  }

  void run(Work work) {
    try {
      threads.execute(() -> runHere(work));
    } catch (RejectedExecutionException stopped) {
      LOG.debug("the app is stopping", stopped);
    }
  }

  /** Does nothing while earlier work of this name is under way. */
  void runAlone(String name, Work work) {
    if (running.add(name)) {
      run(
          () -> {
            try {
              work.run();
            } finally {
              running.remove(name);
            }
          });
    }
  }

  /** Runs it now, and again after each pause, whose length may change meanwhile. */
  void repeat(Supplier<Duration> pause, Work work) {
    run(
        () -> {
          while (!threads.isShutdown()) {
            runHere(work);
            long ended = System.nanoTime();
            while (System.nanoTime() - ended < pause.get().toNanos()) {
              TimeUnit.MILLISECONDS.sleep(TICK_MILLIS);
            }
          }
        });
  }

  void runHere(Work work) {
    try {
      work.run();
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
    } catch (Exception failure) {
      if (!threads.isShutdown()) {
        LOG.warn("work in the background has failed", failure);
      }
    }
  }

  @Override
  public void close() {
    threads.shutdownNow();
  }
}
