package org.apache.spark.shuffle.shuffled;

import org.apache.spark.ShuffleDependency;
import org.apache.spark.shuffle.BaseShuffleHandle;

/** Marks a shuffle that goes through the daemons. */
final class ShuffledHandle<K, V, C> extends BaseShuffleHandle<K, V, C> {
  private static final long serialVersionUID = 1L;

  private final RowChecksums rowChecksums;

  ShuffledHandle(int shuffleId, ShuffleDependency<K, V, C> dependency) {
    super(shuffleId, dependency);
    rowChecksums = new RowChecksums(SparkVersions.rowChecksums(dependency));
  }

  /** For one map task: one for each partition, or none. */
  Object[] newRowChecksums() {
    return rowChecksums.forTask();
  }
}
