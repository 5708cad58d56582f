package org.apache.spark.shuffle.shuffled;

import java.io.IOException;
import org.apache.spark.Partitioner;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.TaskContext;
import org.apache.spark.scheduler.MapStatus;
import org.apache.spark.serializer.Serializer;
import org.apache.spark.shuffle.ShuffleWriteMetricsReporter;
import org.apache.spark.shuffle.ShuffleWriter;
import org.apache.spark.util.collection.ExternalSorter;
import scala.Option;
import scala.Product2;
import scala.Tuple2;
import scala.collection.Iterator;

/** Writes one map's records to the local daemon. */
final class ShuffledWriter<K, V, C> extends ShuffleWriter<K, V> {
  private final LocalDaemon daemon;
  private final ShuffledHandle<K, V, C> handle;
  private final ShuffleDependency<K, V, C> dependency;
  private final Serializer serializer;
  private final long mapId;
  private final TaskContext context;
  private final ShuffleWriteMetricsReporter metrics;
  private MapStatus status;
  private long[] lengths;

  ShuffledWriter(
      LocalDaemon daemon,
      ShuffledHandle<K, V, C> handle,
      Serializer serializer,
      long mapId,
      TaskContext context,
      ShuffleWriteMetricsReporter metrics) {
    this.daemon = daemon;
    this.handle = handle;
    this.dependency = handle.dependency();
    this.serializer = serializer;
    this.mapId = mapId;
    this.context = context;
    this.metrics = metrics;
  }

  @Override
  public void write(Iterator<Product2<K, V>> records) throws IOException {
    MapOutput output = new MapOutput(daemon, handle, serializer, mapId, context, metrics);
    try {
      if (needsSorter()) {
        writeSorted(records, output);
      } else {
        writeDirectly(records, output);
      }
      status = output.finish();
      lengths = output.lengths();
    } finally {
      output.close();
    }
  }

  @Override
  public Option<MapStatus> stop(boolean success) {
    return Option.apply(success ? status : null);
  }

  @Override
  public long[] getPartitionLengths() {
    return lengths;
  }

  // Sorting by partition lets a serializer that needs a stream per block have one open at a time.
  private boolean needsSorter() {
    return dependency.mapSideCombine()
        || (!serializer.supportsRelocationOfSerializedObjects()
            && dependency.partitioner().numPartitions() > daemon.settings().bypassThreshold);
  }

  private void writeDirectly(Iterator<Product2<K, V>> records, MapOutput output)
      throws IOException {
    Partitioner partitioner = dependency.partitioner();
    while (records.hasNext()) {
      Product2<K, V> record = records.next();
      K key = record._1();
      output.write(partitioner.getPartition(key), key, record._2());
    }
  }

  private void writeSorted(Iterator<Product2<K, V>> records, MapOutput output) throws IOException {
    boolean combines = dependency.mapSideCombine();
    ExternalSorter<K, V, C> sorter =
        SparkVersions.sorter(
            context,
            combines ? dependency.aggregator() : Option.empty(),
            Option.apply(dependency.partitioner()),
            combines ? dependency.keyOrdering() : Option.empty(),
            serializer);
    try {
      sorter.insertAll(records);
      Iterator<Tuple2<Object, Iterator<Product2<K, C>>>> partitions = sorter.partitionedIterator();
      while (partitions.hasNext()) {
        Tuple2<Object, Iterator<Product2<K, C>>> next = partitions.next();
        int partition = (Integer) next._1();
        while (next._2().hasNext()) {
          Product2<K, C> record = next._2().next();
          output.write(partition, record._1(), record._2());
        }
        output.endPartition(partition);
        context.killTaskIfInterrupted();
      }
      context.taskMetrics().incMemoryBytesSpilled(sorter.memoryBytesSpilled());
      context.taskMetrics().incDiskBytesSpilled(sorter.diskBytesSpilled());
      context.taskMetrics().incPeakExecutionMemory(sorter.peakMemoryUsedBytes());
    } finally {
      sorter.stop();
    }
  }
}
