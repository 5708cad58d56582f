import java.io.Serializable;
import java.util.Arrays;
import java.util.Comparator;
import java.util.Iterator;
import java.util.List;
import java.util.SplittableRandom;
import org.apache.spark.Partitioner;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.sql.catalyst.expressions.XXH64;
import org.apache.spark.unsafe.Platform;
import scala.Tuple2;
import scala.reflect.ClassTag;
import scala.reflect.ClassTag$;

/** Sorts random records of 100 bytes by their first ten. */
public final class TeraSort {
  private static final int KEY_BYTES = 10;
  private static final int VALUE_BYTES = 90;

  private TeraSort() {}

  /** The {@link Digests digests} of the maps' records, with no shuffle. */
  public static String input(JavaSparkContext spark, int maps, int recordsPerMap) {
    return Digests.of(records(spark, maps, recordsPerMap).rdd(), TeraSort::hash);
  }

  /** The digests of the sorted partitions. It fails unless all of their records are in order. */
  public static String run(JavaSparkContext spark, int maps, int partitions, int recordsPerMap) {
    Ranges ranges = new Ranges(partitions);
    return records(spark, maps, recordsPerMap)
        .repartitionAndSortWithinPartitions(ranges, new ByBytes())
        .mapPartitionsWithIndex(
            (partition, sorted) -> List.of(validate(sorted, ranges, partition)).iterator(), false)
        .collect()
        .toString();
  }

  private static String validate(
      Iterator<Tuple2<byte[], byte[]>> sorted, Ranges ranges, int partition) {
    byte[][] previous = {new byte[0]};
    return Digests.ofPartition(
        sorted,
        record -> {
          if (ranges.getPartition(record._1()) != partition
              || Arrays.compareUnsigned(previous[0], record._1()) > 0) {
            throw new IllegalStateException("partition " + partition + " is out of order");
          }
          previous[0] = record._1();
          return hash(record);
        });
  }

  private static JavaPairRDD<byte[], byte[]> records(JavaSparkContext spark, int maps, int count) {
    // With its true types, as in Scala, Spark picks Kryo.
    ClassTag<byte[]> bytes = ClassTag$.MODULE$.apply(byte[].class);
    return JavaPairRDD.fromRDD(
        spark
            .parallelize(List.<Integer>of(), maps)
            .mapPartitionsWithIndex((map, none) -> new Input(map, count), false)
            .rdd(),
        bytes,
        bytes);
  }

  /** A stream's iterator would buffer each record on its way. */
  private static final class Input implements Iterator<Tuple2<byte[], byte[]>> {
    private final SplittableRandom random;
    private int left;

    Input(int map, int count) {
      random = new SplittableRandom(map);
      left = count;
    }

    @Override
    public boolean hasNext() {
      return left > 0;
    }

    @Override
    public Tuple2<byte[], byte[]> next() {
      left--;
      return new Tuple2<>(noise(random, KEY_BYTES), noise(random, VALUE_BYTES));
    }
  }

  // By the word, since nextBytes() would be an eighth of the job.
  private static byte[] noise(SplittableRandom random, int length) {
    byte[] bytes = new byte[length];
    for (int at = 0; at < length; at += Long.BYTES) {
      int start = Math.min(at, length - Long.BYTES);
      Platform.putLong(bytes, Platform.BYTE_ARRAY_OFFSET + start, random.nextLong());
    }
    return bytes;
  }

  private static long hash(Tuple2<byte[], byte[]> record) {
    return hash(record._2(), hash(record._1(), 0));
  }

  private static long hash(byte[] bytes, long seed) {
    return XXH64.hashUnsafeBytes(bytes, Platform.BYTE_ARRAY_OFFSET, bytes.length, seed);
  }

  private static final class ByBytes implements Comparator<byte[]>, Serializable {
    @Override
    public int compare(byte[] left, byte[] right) {
      return Arrays.compareUnsigned(left, right);
    }
  }

  /** Keys are uniform, so equal ranges need no sampling. */
  private static final class Ranges extends Partitioner {
    private final int partitions;

    Ranges(int partitions) {
      this.partitions = partitions;
    }

    @Override
    public int numPartitions() {
      return partitions;
    }

    @Override
    public int getPartition(Object key) {
      byte[] bytes = (byte[]) key;
      long prefix = (bytes[0] & 0xff) << 16 | (bytes[1] & 0xff) << 8 | bytes[2] & 0xff;
      return (int) (prefix * partitions >>> 24);
    }
  }
}
