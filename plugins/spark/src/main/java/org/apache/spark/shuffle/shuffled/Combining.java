package org.apache.spark.shuffle.shuffled;

import java.util.function.LongSupplier;
import org.apache.spark.Aggregator;
import org.apache.spark.TaskContext;
import org.apache.spark.util.SizeEstimator;
import org.apache.spark.util.collection.AppendOnlyMap;
import scala.Function1;
import scala.Function2;
import scala.Product2;
import scala.Tuple2;
import scala.collection.AbstractIterator;
import scala.collection.Iterator;

/**
 * Combines a reducer's records by key. Spark's map measures itself a hundred times over its first
 * megabytes, which takes longer than filling it. So those go into a plain map that is measured only
 * when its records double, and Spark's, which can spill, takes over once that is no longer small.
 */
final class Combining<K, V, C> {
  // Of the input, and of the map when it was last measured. Spark's own leaves 5 MiB unaccounted.
  static final long SMALL_BYTES = 8 << 20;

  private final Function1<V, C> create;
  private final Function2<C, V, C> merge;
  private final Function2<C, C, C> mergeCombined;
  private V value;

  private Combining(
      Function1<V, C> create, Function2<C, V, C> merge, Function2<C, C, C> mergeCombined) {
    this.create = create;
    this.merge = merge;
    this.mergeCombined = mergeCombined;
  }

  static <K, V, C> Combining<K, V, C> ofValues(Aggregator<K, V, C> how) {
    return new Combining<>(how.createCombiner(), how.mergeValue(), how.mergeCombiners());
  }

  /** For records that their maps have combined already. */
  static <K, C> Combining<K, C, C> ofCombined(Aggregator<K, ?, C> how) {
    return new Combining<>(combined -> combined, how.mergeCombiners(), how.mergeCombiners());
  }

  Iterator<Tuple2<K, C>> combine(
      Iterator<Product2<K, V>> records, LongSupplier bytesRead, TaskContext context) {
    Iterator<Tuple2<K, C>> combined = combineWhileSmall(records, bytesRead, context);
    if (!records.hasNext()) {
      return combined;
    }
    Remainder<K> remainder = new Remainder<>(combined, records);
    // The interpreter would keep it alive for as long as this method runs.
    combined = null;
    return handOver(remainder, context);
  }

  private Iterator<Tuple2<K, C>> combineWhileSmall(
      Iterator<Product2<K, V>> records, LongSupplier bytesRead, TaskContext context) {
    AppendOnlyMap<K, C> map = new AppendOnlyMap<>(64);
    Function2<Object, C, C> update =
        (isKnown, before) -> (Boolean) isKnown ? merge.apply(before, value) : create.apply(value);
    long measured = 0;
    for (long count = 1; records.hasNext(); count++) {
      if (Math.max(measured, bytesRead.getAsLong()) > SMALL_BYTES) {
        return map.iterator();
      }
      Product2<K, V> record = records.next();
      value = record._2();
      map.changeValue(record._1(), update);
      if (Long.bitCount(count) == 1) {
        measured = SizeEstimator.estimate(map);
      }
    }
    context.taskMetrics().incPeakExecutionMemory(SizeEstimator.estimate(map));
    return map.iterator();
  }

  // The plain map's keys come first and once each, so only they are ever created from a Combined.
  @SuppressWarnings("unchecked")
  private Iterator<Tuple2<K, C>> handOver(Remainder<K> records, TaskContext context) {
    Aggregator<K, Object, C> aggregator =
        new Aggregator<>(
            first ->
                first instanceof Combined ? (C) ((Combined) first).value : create.apply((V) first),
            (before, next) -> merge.apply(before, (V) next),
            mergeCombined);
    return aggregator.combineValuesByKey(records, context);
  }

  private static final class Combined {
    final Object value;

    Combined(Object value) {
      this.value = value;
    }
  }

  /** What was combined so far, and then the records that are left. */
  private static final class Remainder<K> extends AbstractIterator<Product2<K, Object>> {
    private Iterator<? extends Tuple2<K, ?>> combined;
    private final Iterator<? extends Product2<K, ?>> records;

    Remainder(
        Iterator<? extends Tuple2<K, ?>> combined, Iterator<? extends Product2<K, ?>> records) {
      this.combined = combined;
      this.records = records;
    }

    @Override
    public boolean hasNext() {
      return hasCombined() || records.hasNext();
    }

    @Override
    @SuppressWarnings("unchecked")
    public Product2<K, Object> next() {
      if (!hasCombined()) {
        return (Product2<K, Object>) records.next();
      }
      Tuple2<K, ?> entry = combined.next();
      return new Tuple2<>(entry._1(), new Combined(entry._2()));
    }

    // It lets go of the plain map, or a spill would not free its values.
    private boolean hasCombined() {
      if (combined != null && !combined.hasNext()) {
        combined = null;
      }
      return combined != null;
    }
  }
}
