package org.apache.spark.shuffle.shuffled;

import io.shuffled.client.Publisher;
import io.shuffled.client.ShuffledException;
import io.shuffled.v1.ErrorCode;
import io.shuffled.v1.Location;
import io.shuffled.v1.Output;
import java.io.IOException;
import java.time.Instant;
import java.util.Arrays;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.memory.MemoryConsumer;
import org.apache.spark.memory.MemoryMode;
import org.apache.spark.scheduler.MapStatus;
import org.apache.spark.serializer.Serializer;
import org.apache.spark.shuffle.ShuffleWriteMetricsReporter;

/** Buffers one map's records under Spark's memory accounting, and publishes them in parts. */
final class MapOutput extends MemoryConsumer {
  private static final long ACQUIRE_BYTES = 1 << 20;
  // Held even when Spark has no memory to give, as its own sorters do, or parts would be tiny.
  private static final long MIN_PART_BYTES = 8 << 20;

  private final LocalDaemon daemon;
  private final int shuffleId;
  private final long mapId;
  private final TaskContext context;
  private final ShuffleWriteMetricsReporter metrics;
  private final PartitionBuffers buffers;
  private final RecordSink sink;
  private final Object[] checksums;
  private final long[] lengths;
  private final Thread owner = Thread.currentThread();
  private final Instant began = Instant.now();

  private boolean isBetweenRecords = true;
  private long checkedBytes;
  private long peakBytes;
  private long records;
  private int parts;
  private Location location;
  private Throwable failure;

  MapOutput(
      LocalDaemon daemon,
      ShuffledHandle<?, ?, ?> handle,
      Serializer serializer,
      long mapId,
      TaskContext context,
      ShuffleWriteMetricsReporter metrics) {
    super(context.taskMemoryManager(), ACQUIRE_BYTES, MemoryMode.ON_HEAP);
    this.daemon = daemon;
    this.shuffleId = handle.shuffleId();
    this.mapId = mapId;
    this.context = context;
    this.metrics = metrics;
    lengths = new long[handle.dependency().partitioner().numPartitions()];
    buffers = new PartitionBuffers(lengths.length);
    sink = RecordSink.of(serializer, buffers, lengths.length);
    checksums = handle.newRowChecksums();
  }

  void write(int partition, Object key, Object value) throws IOException {
    isBetweenRecords = false;
    sink.write(partition, key, value);
    if (checksums.length > 0) {
      SparkVersions.updateRowChecksum(checksums[partition], key, value);
    }
    records++;
    if (buffers.bytes() > checkedBytes) {
      account();
    }
    isBetweenRecords = true;
  }

  void endPartition(int partition) {
    sink.endPartition(partition);
  }

  MapStatus finish() throws IOException {
    isBetweenRecords = false;
    publishPart(true);
    context.taskMetrics().incPeakExecutionMemory(peakBytes);
    String host = SparkEnv.get().blockManager().blockManagerId().host();
    Location at = parts == 0 ? daemon.attach() : location;
    return SparkVersions.mapStatus(MapLocation.encode(at, host, parts), lengths, mapId, checksums);
  }

  long[] lengths() {
    return lengths;
  }

  void close() {
    isBetweenRecords = false;
    release();
    sink.close();
  }

  /** Spark calls this when another part of the task needs memory. */
  @Override
  public long spill(long size, MemoryConsumer trigger) throws IOException {
    if (Thread.currentThread() != owner || !isBetweenRecords) {
      return 0;
    }
    long held = getUsed();
    publishPart(false);
    return held;
  }

  // This runs after the record is copied, since acquiring can make its source spill and free it.
  private void account() throws IOException {
    long held = buffers.bytes();
    boolean isFull = held >= daemon.settings().writeBuffer;
    if (!isFull && held > getUsed()) {
      acquireMemory(Math.max(held - getUsed(), ACQUIRE_BYTES));
    }
    checkedBytes = held;
    if (isFull || (held > getUsed() && held >= MIN_PART_BYTES)) {
      publishPart(false);
    }
  }

  /**
   * A failure is final, since Spark's operators swallow one from {@link #spill} and go on. The part
   * may have been committed all the same, and then holds fewer records than the buffers soon will.
   */
  private void publishPart(boolean isLast) throws IOException {
    if (failure != null) {
      throw new IOException("shuffled: an earlier part of the map failed: " + failure, failure);
    }
    try {
      commitBuffers(isLast);
    } catch (Throwable thrown) {
      failure = thrown;
      throw thrown;
    }
  }

  private void commitBuffers(boolean isLast) throws IOException {
    sink.endPart();
    if (buffers.bytes() > 0) {
      long started = System.nanoTime();
      long[] partLengths = new long[lengths.length];
      Location at = daemon.announce(publish(partLengths, isLast && parts == 0));
      if (parts++ > 0 && !at.equals(location)) {
        throw new IOException("the daemon lost its data while map " + mapId + " was writing");
      }
      location = at;
      Arrays.setAll(lengths, partition -> lengths[partition] + partLengths[partition]);
      metrics.incBytesWritten(Arrays.stream(partLengths).sum());
      metrics.incWriteTime(System.nanoTime() - started);
    }
    metrics.incRecordsWritten(records);
    records = 0;
    release();
  }

  private Location publish(long[] partLengths, boolean isWholeMap) throws IOException {
    daemon.attach();
    Frames frames = Frames.ofThisApp();
    Publisher.Content content =
        publisher -> {
          FrameOutput output = new FrameOutput(frames, publisher::write);
          for (int partition = 0; partition < lengths.length; partition++) {
            if (!buffers.isEmpty(partition)) {
              partLengths[partition] = output.writeBlock(buffers, partition);
            }
          }
        };
    long partId = MapLocation.partId(mapId, parts);
    try {
      return daemon
          .client()
          .publish(daemon.app(), shuffleId, partId, lengths.length, began, content)
          .getLocation();
    } catch (ShuffledException refused) {
      // Of two writers of one map, Spark wants the first to stand for both. Parts must never mix.
      Output winner = refused.error().getWinner();
      if (refused.code() == ErrorCode.ERROR_CODE_ALREADY_EXISTS
          && isWholeMap
          && winner.getSize() == Arrays.stream(partLengths).sum()) {
        return winner.getLocation();
      }
      throw daemon.explain(refused);
    } finally {
      frames.recycle();
    }
  }

  private void release() {
    peakBytes = Math.max(peakBytes, buffers.bytes());
    buffers.clear();
    checkedBytes = 0;
    if (getUsed() > 0) {
      freeMemory(getUsed());
    }
  }
}
