import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.shuffle.shuffled.TaskPermits;

/** Tasks that take turns by a permit. */
public final class PermitJobs {
  private PermitJobs() {}

  /** Returns each task's executor, or "overlap". They give their permits up in three ways. */
  public static List<String> takeTurns(JavaSparkContext spark, String marker) {
    return spark
        .parallelize(List.of(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11), 12)
        .map(
            number -> {
              TaskPermits.acquire("slots", 1);
              if (!Path.of(marker).toFile().createNewFile()) {
                return "overlap";
              }
              Thread.sleep(200);
              Files.delete(Path.of(marker));
              if (number % 3 == 0) {
                TaskPermits.release("slots");
                TaskPermits.acquire("slots", 1);
              } else if (number % 3 == 1 && TaskContext.get().attemptNumber() == 0) {
                throw new IllegalStateException("failing with a permit");
              }
              return SparkEnv.get().executorId();
            })
        .collect();
  }
}
