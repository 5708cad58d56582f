package org.apache.spark.shuffle.shuffled;

import java.util.AbstractMap.SimpleImmutableEntry;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.serializer.KryoSerializer;
import org.apache.spark.serializer.Serializer;

/**
 * Lets a shuffle's tasks share one Kryo serializer. Each task arrives with a copy of its own, whose
 * pool is empty, and setting a Kryo up costs as much as shuffling megabytes.
 */
final class Serializers {
  private static final int MOST_SHUFFLES = 64;

  private final Map<Map.Entry<Integer, ClassLoader>, Serializer> byShuffle =
      new ConcurrentHashMap<>();

  Serializer of(ShuffleDependency<?, ?, ?> dependency) {
    Serializer own = dependency.serializer();
    // Others may hold a task's state, as Spark SQL's holds a metric.
    if (own.getClass() != KryoSerializer.class) {
      return own;
    }
    if (byShuffle.size() > MOST_SHUFFLES) {
      byShuffle.clear();
    }
    // A Kryo keeps the loader that it was made under, and sessions may have their own.
    ClassLoader loader = Thread.currentThread().getContextClassLoader();
    return byShuffle.computeIfAbsent(
        new SimpleImmutableEntry<>(dependency.shuffleId(), loader), key -> own);
  }

  /** Such records are bytes already, and Kryo would spend most of its time on tracking them. */
  static boolean arePairsOfBytes(ShuffleDependency<?, ?, ?> dependency) {
    String bytes = byte[].class.getName();
    return dependency.serializer().getClass() == KryoSerializer.class
        && !dependency.mapSideCombine()
        && dependency.keyClassName().equals(bytes)
        && dependency.valueClassName().equals(bytes);
  }

  void forget(int shuffleId) {
    byShuffle.keySet().removeIf(key -> key.getKey() == shuffleId);
  }
}
