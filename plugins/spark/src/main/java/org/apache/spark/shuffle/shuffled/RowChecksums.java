package org.apache.spark.shuffle.shuffled;

import java.io.Serializable;
import java.lang.reflect.Constructor;
import java.util.Arrays;

/**
 * A dependency holds a blank checksum for each partition, and every task deserializes them all,
 * though only a writer needs any. Spark SQL's are taken out on the driver, and writers make their
 * own.
 */
final class RowChecksums implements Serializable {
  private static final long serialVersionUID = 1L;
  private static final String OF_SQL =
      "org.apache.spark.sql.catalyst.expressions.UnsafeRowChecksum";

  // The dependency's own array.
  private final Serializable[] slots;
  // Null if they were left in place, as any other kind is, since it may have a state.
  private final Class<?> kind;

  RowChecksums(Serializable[] slots) {
    this.slots = slots;
    boolean areBlank =
        slots.length > 0
            && Arrays.stream(slots)
                .allMatch(slot -> slot != null && slot.getClass().getName().equals(OF_SQL));
    kind = areBlank ? slots[0].getClass() : null;
    if (areBlank) {
      Arrays.fill(slots, null);
    }
  }

  Object[] forTask() {
    if (kind == null) {
      return slots;
    }
    Object[] made = slots.clone();
    try {
      Constructor<?> constructor = kind.getConstructor();
      for (int partition = 0; partition < made.length; partition++) {
        made[partition] = constructor.newInstance();
      }
    } catch (ReflectiveOperationException changed) {
      throw SparkVersions.unsupported(changed);
    }
    return made;
  }
}
