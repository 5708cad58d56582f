package org.apache.spark.shuffle.shuffled;

import io.shuffled.client.Fetch;
import io.shuffled.client.Fetcher;
import io.shuffled.client.ShuffledException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.BitSet;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.apache.spark.shuffle.ShuffleReadMetricsReporter;
import org.apache.spark.shuffle.shuffled.ReadPlan.MapEntry;

/** The stored bytes of one reducer's blocks, in chunks. It sees that no listed block is missing. */
final class BlockSource implements FrameInput.Chunks {
  // Keeps a request well under gRPC's 4 MiB, so only a reducer of more maps makes a second one.
  private static final int MAX_MAPS_PER_FETCH = 1 << 16;

  private final LocalDaemon daemon;
  private final ReadPlan plan;
  private final ShuffleReadMetricsReporter metrics;
  private final FetchFailures failures;
  private final List<MapEntry> maps;

  private volatile Fetcher fetcher;
  private int mapsRequested;
  private long reportedWaitMillis;
  // The position in `maps` of the fetcher's first map.
  private int firstRequested;

  private Exception failure;
  private int current;
  private final BitSet partitionsSeen = new BitSet();

  BlockSource(LocalDaemon daemon, ReadPlan plan, ShuffleReadMetricsReporter metrics)
      throws IOException {
    this.daemon = daemon;
    this.plan = plan;
    this.metrics = metrics;
    this.failures = new FetchFailures(daemon, plan);
    this.maps = plan.sources.isEmpty() ? List.of() : plan.order(daemon.attach().getNodeId());
    try {
      startFetch();
    } catch (ShuffledException refused) {
      throw daemon.explain(refused);
    }
  }

  /** A failure is final. */
  @Override
  public ByteBuffer next() throws IOException {
    if (failure != null) {
      throw Unchecked.raise(failure);
    }
    try {
      return read();
    } catch (Exception thrown) {
      failure = thrown;
      throw thrown;
    }
  }

  private ByteBuffer read() throws IOException {
    try {
      while (fetcher != null) {
        boolean hasChunk = fetcher.next();
        reportWait();
        if (!hasChunk) {
          moveToMap(mapsRequested);
          startFetch();
        } else if (fetcher.data().hasRemaining()) {
          count();
          return fetcher.data();
        }
      }
      return null;
    } catch (ShuffledException failed) {
      throw failures.raise(failed, maps.get(Math.min(current, maps.size() - 1)));
    }
  }

  @Override
  public boolean endsBlock() {
    return fetcher.endsBlock();
  }

  @Override
  public void close() {
    Fetcher open = fetcher;
    if (open != null) {
      open.close();
    }
  }

  private void startFetch() throws IOException {
    fetcher = null;
    if (mapsRequested == maps.size()) {
      return;
    }
    Fetch fetch = new Fetch(daemon.app(), plan.shuffleId, plan.partitionBegin, plan.partitionEnd);
    firstRequested = mapsRequested;
    mapsRequested = Math.min(maps.size(), firstRequested + MAX_MAPS_PER_FETCH);
    for (MapEntry map : maps.subList(firstRequested, mapsRequested)) {
      fetch.add(map.source.location, map.id);
    }
    reportedWaitMillis = 0;
    fetcher = daemon.client().fetch(fetch);
  }

  private void count() throws IOException {
    moveToMap(firstRequested + fetcher.mapIndex());
    int partition = fetcher.partition() - plan.partitionBegin;
    int blocks = partitionsSeen.get(partition) ? 0 : 1;
    partitionsSeen.set(partition);
    if (maps.get(current).source.isLocal) {
      metrics.incLocalBlocksFetched(blocks);
      metrics.incLocalBytesRead(fetcher.data().remaining());
    } else {
      metrics.incRemoteBlocksFetched(blocks);
      metrics.incRemoteBytesRead(fetcher.data().remaining());
    }
  }

  private void moveToMap(int position) throws IOException {
    for (; current < position; current++) {
      if (partitionsSeen.cardinality() < maps.get(current).blocks) {
        throw failures.raiseDamaged(maps.get(current), "a block that Spark lists is empty", null);
      }
      partitionsSeen.clear();
    }
  }

  private void reportWait() {
    long millis = TimeUnit.NANOSECONDS.toMillis(fetcher.waitedNanos());
    if (millis > reportedWaitMillis) {
      metrics.incFetchWaitTime(millis - reportedWaitMillis);
      reportedWaitMillis = millis;
    }
  }
}
