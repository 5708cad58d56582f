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
    long measured = 0;
    while (records.hasNext()
        && Math.max(measured, bytesRead.getAsLong()) <= Combining.SMALL_BYTES) {
      list.add(records.next());
      if (Integer.bitCount(list.size()) == 1) {
        measured = SizeEstimator.estimate(list);
      }
    }
    if (!records.hasNext()) {
      context.taskMetrics().incPeakExecutionMemory(SizeEstimator.estimate(list));
    }
    return KeyOrder.sort(list, ordering);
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
