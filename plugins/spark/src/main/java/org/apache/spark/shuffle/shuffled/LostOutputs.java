package org.apache.spark.shuffle.shuffled;

import io.shuffled.spark.v1.Report;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import org.apache.spark.MapOutputTrackerMaster;
import org.apache.spark.ShuffleStatus;
import org.apache.spark.SparkEnv;
import org.apache.spark.storage.BlockManagerId;
import scala.Option;

/** Makes the driver forget outputs that a FetchFailedException has no way to name. */
final class LostOutputs {
  private final MapOutputTrackerMaster tracker =
      (MapOutputTrackerMaster) SparkEnv.get().mapOutputTracker();
  private final Map<Integer, Set<String>> damagedLocationsByShuffle = new HashMap<>();

  void drop(Report.Lost lost) {
    lost.getLocationIdsList().forEach(tracker::removeOutputsOnExecutor);
  }

  synchronized void drop(Report.Damaged damaged) {
    int shuffleId = damaged.getShuffleId();
    Option<BlockManagerId> at = tracker.getMapOutputLocation(shuffleId, damaged.getMapId());
    Option<ShuffleStatus> shuffle = tracker.shuffleStatuses().get(shuffleId);
    if (at.isEmpty() || shuffle.isEmpty()) {
      return;
    }
    String location = at.get().executorId();
    if (damagedLocationsByShuffle.computeIfAbsent(shuffleId, id -> new HashSet<>()).add(location)) {
      tracker.unregisterMapOutput(shuffleId, damaged.getMapIndex(), at.get());
    } else {
      // Damage comes in runs, and finding it map by map would use up the stage's attempts.
      shuffle.get().removeOutputsOnExecutor(location);
      tracker.incrementEpoch();
    }
  }

  synchronized void forget(int shuffleId) {
    damagedLocationsByShuffle.remove(shuffleId);
  }
}
