package org.apache.spark.shuffle.shuffled;

import java.io.Serializable;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.reflect.Array;
import java.lang.reflect.Constructor;
import java.lang.reflect.Method;
import java.util.Arrays;
import org.apache.spark.Aggregator;
import org.apache.spark.Partitioner;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.TaskContext;
import org.apache.spark.scheduler.MapStatus;
import org.apache.spark.serializer.Serializer;
import org.apache.spark.storage.BlockManagerId;
import org.apache.spark.util.collection.ExternalSorter;
import scala.Option;
import scala.math.Ordering;

/** Reaches the parts of Spark whose signatures changed when 4.1 added row checksums. */
final class SparkVersions {
  /** Null before 4.1. */
  private static final Class<?> CHECKSUM;

  private static final Method CHECKSUMS_OF;
  private static final Method AGGREGATE;
  private static final MethodHandle UPDATE;
  private static final Method NEW_STATUS;
  private static final Constructor<?> NEW_SORTER = ExternalSorter.class.getConstructors()[0];

  static {
    try {
      CHECKSUMS_OF =
          Arrays.stream(ShuffleDependency.class.getMethods())
              .filter(method -> method.getName().equals("rowBasedChecksums"))
              .findAny()
              .orElse(null);
      if (CHECKSUMS_OF == null) {
        CHECKSUM = null;
        AGGREGATE = null;
        UPDATE = null;
        NEW_STATUS =
            MapStatus.class.getMethod("apply", BlockManagerId.class, long[].class, long.class);
      } else {
        Class<?> checksums = CHECKSUMS_OF.getReturnType();
        CHECKSUM = checksums.getComponentType();
        AGGREGATE = CHECKSUM.getMethod("getAggregatedChecksumValue", checksums);
        UPDATE =
            MethodHandles.publicLookup()
                .unreflect(CHECKSUM.getMethod("update", Object.class, Object.class))
                .asType(
                    MethodType.methodType(void.class, Object.class, Object.class, Object.class));
        NEW_STATUS =
            MapStatus.class.getMethod(
                "apply", BlockManagerId.class, long[].class, long.class, long.class);
      }
    } catch (ReflectiveOperationException changed) {
      throw unsupported(changed);
    }
  }

  private SparkVersions() {}

  /** Fails, by loading this class, on a Spark whose signatures are unknown. */
  static void check() {
    if (NEW_SORTER.getParameterCount() != (CHECKSUM == null ? 5 : 6)) {
      throw unsupported(new NoSuchMethodException(NEW_SORTER.toString()));
    }
  }

  /** One for each partition, or none. */
  static Serializable[] rowChecksums(ShuffleDependency<?, ?, ?> dependency) {
    try {
      return CHECKSUM == null
          ? new Serializable[0]
          : (Serializable[]) CHECKSUMS_OF.invoke(dependency);
    } catch (ReflectiveOperationException changed) {
      throw unsupported(changed);
    }
  }

  static void updateRowChecksum(Object checksum, Object key, Object value) {
    try {
      UPDATE.invokeExact(checksum, key, value);
    } catch (Throwable thrown) {
      throw Unchecked.raise(thrown);
    }
  }

  static MapStatus mapStatus(BlockManagerId at, long[] lengths, long mapId, Object[] checksums) {
    try {
      return (MapStatus)
          (CHECKSUM == null
              ? NEW_STATUS.invoke(null, at, lengths, mapId)
              : NEW_STATUS.invoke(
                  null, at, lengths, mapId, AGGREGATE.invoke(null, (Object) checksums)));
    } catch (ReflectiveOperationException changed) {
      throw unsupported(changed);
    }
  }

  @SuppressWarnings("unchecked")
  static <K, V, C> ExternalSorter<K, V, C> sorter(
      TaskContext context,
      Option<Aggregator<K, V, C>> aggregator,
      Option<Partitioner> partitioner,
      Option<Ordering<K>> ordering,
      Serializer serializer) {
    Object[] arguments = {context, aggregator, partitioner, ordering, serializer};
    if (CHECKSUM != null) {
      arguments = Arrays.copyOf(arguments, 6);
      arguments[5] = Array.newInstance(CHECKSUM, 0);
    }
    try {
      return (ExternalSorter<K, V, C>) NEW_SORTER.newInstance(arguments);
    } catch (ReflectiveOperationException changed) {
      throw unsupported(changed);
    }
  }

  static IllegalStateException unsupported(ReflectiveOperationException cause) {
    return new IllegalStateException(
        "shuffled: this jar does not know this version of Spark; use a newer one", cause);
  }
}
