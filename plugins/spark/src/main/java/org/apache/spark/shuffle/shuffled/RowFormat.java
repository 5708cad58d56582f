package org.apache.spark.shuffle.shuffled;

import java.lang.reflect.Field;
import org.apache.spark.serializer.Serializer;
import org.apache.spark.util.AccumulatorV2;

/** What Spark SQL's row serializer knows, which it keeps in private fields. */
final class RowFormat {
  private final Serializer serializer;

  RowFormat(Serializer serializer) {
    this.serializer = serializer;
  }

  // By name, since a subclass may write anything.
  static boolean isOf(Serializer serializer) {
    return serializer
        .getClass()
        .getName()
        .equals("org.apache.spark.sql.execution.UnsafeRowSerializer");
  }

  int fieldCount() {
    return (Integer) field("numFields");
  }

  /** Adaptive execution chooses joins by this metric. */
  @SuppressWarnings("unchecked")
  void addDataSize(long bytes) {
    AccumulatorV2<Object, Object> metric = (AccumulatorV2<Object, Object>) field("dataSize");
    if (metric != null && bytes > 0) {
      metric.add(bytes);
    }
  }

  private Object field(String name) {
    try {
      Field field = serializer.getClass().getDeclaredField(name);
      field.setAccessible(true);
      return field.get(serializer);
    } catch (ReflectiveOperationException changed) {
      throw SparkVersions.unsupported(changed);
    }
  }
}
