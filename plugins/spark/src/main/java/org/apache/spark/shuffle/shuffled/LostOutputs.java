package org.apache.spark.shuffle.shuffled;

import io.shuffled.spark.v1.Report;
import io.shuffled.v1.Location;
import java.util.HashSet;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.apache.spark.MapOutputTrackerMaster;
import org.apache.spark.ShuffleStatus;
import org.apache.spark.SparkContext;
import org.apache.spark.scheduler.DAGScheduler;
import org.apache.spark.scheduler.ExecutorKilled$;
import org.apache.spark.storage.BlockManagerId;
import scala.Option;

/**
 * Makes the driver forget outputs that a FetchFailedException has no way to name.
 *
 * <p>That must happen on the scheduler's own thread. It finds a stage complete and then adds up its
 * sizes, and adaptive execution would skip a partition whose outputs went in between. The only code
 * of ours that it runs there is {@link ShuffledDataIO}'s, when it hears of a lost executor.
 */
final class LostOutputs {
  private static final String SCHEDULER_THREAD = "dag-scheduler-event-loop";
  private static final String NO_EXECUTOR = "shuffled";

  private final SparkContext spark;
  private final MapOutputTrackerMaster tracker;
  private final Queue<Runnable> pending = new ConcurrentLinkedQueue<>();
  private final Map<Integer, Set<String>> damagedLocationsByShuffle = new ConcurrentHashMap<>();

  LostOutputs(SparkContext spark) {
    this.spark = spark;
    this.tracker = (MapOutputTrackerMaster) spark.env().mapOutputTracker();
  }

  /** It takes effect before any event that the scheduler gets later, as does the next. */
  void drop(Location location) {
    post(() -> tracker.removeOutputsOnExecutor(MapLocation.executorId(location)));
  }

  void drop(Report.Damaged damaged) {
    post(() -> dropNow(damaged));
  }

  void dropPending() {
    if (Thread.currentThread().getName().equals(SCHEDULER_THREAD)) {
      for (Runnable next = pending.poll(); next != null; next = pending.poll()) {
        next.run();
      }
    }
  }

  void forget(int shuffleId) {
    damagedLocationsByShuffle.remove(shuffleId);
  }

  private void post(Runnable change) {
    DAGScheduler scheduler = spark.dagScheduler();
    if (scheduler != null) {
      pending.add(change);
      scheduler.executorLost(NO_EXECUTOR, ExecutorKilled$.MODULE$);
    }
  }

  // The cleaner may unregister the shuffle at any time, and an exception here would stop the app.
  private void dropNow(Report.Damaged damaged) {
    int shuffleId = damaged.getShuffleId();
    Option<BlockManagerId> at = tracker.getMapOutputLocation(shuffleId, damaged.getMapId());
    Option<ShuffleStatus> shuffle = tracker.shuffleStatuses().get(shuffleId);
    if (at.isEmpty() || shuffle.isEmpty()) {
      return;
    }
    String location = at.get().executorId();
    if (damagedLocationsByShuffle.computeIfAbsent(shuffleId, id -> new HashSet<>()).add(location)) {
      shuffle.get().removeMapOutput(damaged.getMapIndex(), at.get());
    } else {
      // Damage comes in runs, and finding it map by map would use up the stage's attempts.
      shuffle.get().removeOutputsOnExecutor(location);
    }
    tracker.incrementEpoch();
  }
}
