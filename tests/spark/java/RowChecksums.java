import java.util.ArrayList;
import java.util.List;
import org.apache.spark.MapOutputTrackerMaster;
import org.apache.spark.SparkEnv;
import org.apache.spark.scheduler.MapStatus;

/** Reads the row checksums that Spark 4.1 and later keep with each map's status. */
public final class RowChecksums {
  private RowChecksums() {}

  public static List<Object> of(int shuffleId) throws ReflectiveOperationException {
    MapOutputTrackerMaster tracker = (MapOutputTrackerMaster) SparkEnv.get().mapOutputTracker();
    List<Object> checksums = new ArrayList<>();
    for (MapStatus status : tracker.shuffleStatuses().apply(shuffleId).mapStatuses()) {
      checksums.add(MapStatus.class.getMethod("checksumValue").invoke(status));
    }
    return checksums;
  }
}
