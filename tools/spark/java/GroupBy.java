import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.rdd.RDD;
import scala.Tuple2;
import scala.reflect.ClassTag;
import scala.reflect.ClassTag$;

/** Groups random values of 1,000 bytes by random integer keys. */
public final class GroupBy {
  private GroupBy() {}

  /** Returns the number of groups. */
  public static long run(JavaSparkContext spark, int maps, int pairsPerMap) {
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
    return JavaPairRDD.fromRDD(pairs, keys, values).groupByKey(maps).count();
  }

  private static Tuple2<Integer, byte[]> pair(SplittableRandom random) {
    byte[] value = new byte[1000];
    random.nextBytes(value);
    return new Tuple2<>(random.nextInt(Integer.MAX_VALUE), value);
  }
}
