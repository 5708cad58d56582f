import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.catalyst.expressions.XXH64;
import org.apache.spark.unsafe.Platform;
import scala.Tuple2;
import scala.reflect.ClassTag;
import scala.reflect.ClassTag$;

/** Groups random values of 1,000 bytes by random integer keys. */
public final class GroupBy {
  private GroupBy() {}

  /** Returns the {@link Digests digests} of the groups. */
  public static String run(JavaSparkContext spark, int maps, int partitions, int pairsPerMap) {
    RDD<Tuple2<Integer, byte[]>> pairs =
        spark
            .parallelize(List.<Integer>of(), maps)
            .mapPartitionsWithIndex(
                (map, none) -> {
                  SplittableRandom random = new SplittableRandom(map);
                  return IntStream.range(0, pairsPerMap).mapToObj(i -> pair(random)).iterator();
                },
                false)
            .rdd();
    // With its true types, as in Scala, Spark picks Kryo. Java's API would get a slower serializer.
    ClassTag<Integer> keys = ClassTag$.MODULE$.apply(int.class);
    ClassTag<byte[]> values = ClassTag$.MODULE$.apply(byte[].class);
    return Digests.of(
        JavaPairRDD.fromRDD(pairs, keys, values).groupByKey(partitions).rdd(), GroupBy::hash);
  }

  private static long hash(Tuple2<Integer, Iterable<byte[]>> group) {
    long hash = group._1();
    for (byte[] value : group._2()) {
      hash += XXH64.hashUnsafeBytes(value, Platform.BYTE_ARRAY_OFFSET, value.length, group._1());
    }
    return hash;
  }

  private static Tuple2<Integer, byte[]> pair(SplittableRandom random) {
    byte[] value = new byte[1000];
    random.nextBytes(value);
    return new Tuple2<>(random.nextInt(Integer.MAX_VALUE), value);
  }
}
