import java.io.Serializable;
import java.util.Iterator;
import java.util.List;
import java.util.function.ToLongFunction;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.UnsafeRow;
import org.apache.spark.sql.catalyst.expressions.XXH64;

/**
 * Stands for a whole result: every record, how often it occurs, and which partition it is in. Only
 * the order within a partition is left out, since a shuffle may take its maps in any.
 */
public final class Digests {
  private Digests() {}

  /** It must cover all of a record. */
  public interface Hash<T> extends ToLongFunction<T>, Serializable {}

  public static <T> String of(RDD<T> records, Hash<? super T> hash) {
    return records
        .toJavaRDD()
        .mapPartitions(partition -> List.of(ofPartition(partition, hash)).iterator())
        .collect()
        .toString();
  }

  public static String ofRows(RDD<InternalRow> rows) {
    return of(rows, row -> hash((UnsafeRow) row));
  }

  public static <T> String ofPartition(Iterator<T> records, Hash<? super T> hash) {
    long count = 0;
    long sum = 0;
    for (; records.hasNext(); count++) {
      sum += mix(hash.applyAsLong(records.next()));
    }
    return count + ":" + sum;
  }

  /** Keeps differences between hashes from cancelling out in a sum. */
  public static long mix(long hash) {
    return XXH64.hashLong(hash, 0);
  }

  private static long hash(UnsafeRow row) {
    return XXH64.hashUnsafeWords(row.getBaseObject(), row.getBaseOffset(), row.getSizeInBytes(), 0);
  }
}
