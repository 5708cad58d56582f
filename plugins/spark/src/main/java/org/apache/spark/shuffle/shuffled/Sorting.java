package org.apache.spark.shuffle.shuffled;

import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.function.LongSupplier;
import org.apache.spark.TaskContext;
import org.apache.spark.serializer.Serializer;
import org.apache.spark.util.SizeEstimator;
import scala.Option;
import scala.Product2;
import scala.collection.AbstractIterator;
import scala.collection.Iterator;
import scala.math.Ordering;

/**
 * Sorts a reducer's records by key. As in {@link Combining}, and for the same reason, the first
 * megabytes go into a plain list, and Spark's sorter takes over once that is no longer small.
 */
final class Sorting {
  private Sorting() {}

  static <K, C> Iterator<Product2<K, C>> sort(
      Iterator<Product2<K, C>> records,
      Ordering<K> ordering,
      Serializer serializer,
      LongSupplier bytesRead,
      TaskContext context) {
    Iterator<Product2<K, C>> all =
        new Chain<>(sortWhileSmall(records, ordering, bytesRead, context), records);
    return records.hasNext()
        ? SparkVersions.<K, C, C>sorter(
                context, Option.empty(), Option.empty(), Option.apply(ordering), serializer)
            .insertAllAndUpdateMetrics(all)
        : all;
  }

  // Both sorts are stable, and the second finds this one's work as a finished run.
  private static <K, C> Queue<Product2<K, C>> sortWhileSmall(
      Iterator<Product2<K, C>> records,
      Ordering<K> ordering,
      LongSupplier bytesRead,
      TaskContext context) {
    List<Product2<K, C>> list = new ArrayList<>();
    Footprint footprint = new Footprint(list, bytesRead);
    while (records.hasNext() && footprint.bytes() <= Combining.SMALL_BYTES) {
      list.add(records.next());
    }
    if (!records.hasNext()) {
      context.taskMetrics().incPeakExecutionMemory(footprint.bytes());
    }
    return KeyOrder.sort(list, ordering);
  }

  /** The heap that a growing list takes. Measuring walks 200 records by reflection, so is rare. */
  private static final class Footprint {
    private static final int GROWTH_BETWEEN_MEASUREMENTS = 8;

    private final List<?> list;
    private final LongSupplier bytesRead;
    private long nextCount = 1;
    private long nextRead;
    private long bytesEach;

    Footprint(List<?> list, LongSupplier bytesRead) {
      this.list = list;
      this.bytesRead = bytesRead;
    }

    long bytes() {
      long read = bytesRead.getAsLong();
      if (!list.isEmpty() && (list.size() >= nextCount || read >= nextRead)) {
        bytesEach = SizeEstimator.estimate(list) / list.size();
        nextCount = (long) GROWTH_BETWEEN_MEASUREMENTS * list.size();
        nextRead = GROWTH_BETWEEN_MEASUREMENTS * Math.max(read, 1);
      }
      return Math.max(read, bytesEach * list.size());
    }
  }

  /** It lets go of each record that it hands out, or a spill would not free it. */
  private static final class Chain<T> extends AbstractIterator<T> {
    private final Queue<T> first;
    private final Iterator<T> rest;

    Chain(Queue<T> first, Iterator<T> rest) {
      this.first = first;
      this.rest = rest;
    }

    @Override
    public boolean hasNext() {
      return !first.isEmpty() || rest.hasNext();
    }

    @Override
    public T next() {
      return first.isEmpty() ? rest.next() : first.remove();
    }
  }
}
