package org.apache.spark.shuffle.shuffled;

import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.spark.SparkContext;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerExecutorAdded;
import org.apache.spark.scheduler.SparkListenerExecutorRemoved;
import org.apache.spark.scheduler.SparkListenerStageCompleted;
import org.apache.spark.scheduler.SparkListenerStageSubmitted;
import org.apache.spark.scheduler.SparkListenerTaskStart;
import org.apache.spark.scheduler.StageInfo;
import org.apache.spark.storage.RDDInfo;

/**
 * Ends barrier stages that cannot start. Spark counts the slots of an executor that {@link
 * Admission} keeps waiting, so it would accept such a stage and then wait for ever.
 */
final class BarrierStages extends SparkListener {
  private final SparkContext spark;
  private final Duration patience;
  private final Map<String, Integer> coresByExecutor = new ConcurrentHashMap<>();
  private final Map<Integer, StageInfo> unstarted = new ConcurrentHashMap<>();
  private Map<StageInfo, Long> stuckSince = Map.of();

  BarrierStages(SparkContext spark, Duration patience) {
    this.spark = spark;
    this.patience = patience;
  }

  @Override
  public void onExecutorAdded(SparkListenerExecutorAdded added) {
    coresByExecutor.put(added.executorId(), added.executorInfo().totalCores());
  }

  @Override
  public void onExecutorRemoved(SparkListenerExecutorRemoved removed) {
    coresByExecutor.remove(removed.executorId());
  }

  @Override
  public void onStageSubmitted(SparkListenerStageSubmitted submitted) {
    StageInfo stage = submitted.stageInfo();
    if (stage.rddInfos().exists(RDDInfo::isBarrier)) {
      unstarted.put(stage.stageId(), stage);
    }
  }

  @Override
  public void onTaskStart(SparkListenerTaskStart task) {
    unstarted.remove(task.stageId());
  }

  @Override
  public void onStageCompleted(SparkListenerStageCompleted completed) {
    unstarted.remove(completed.stageInfo().stageId());
  }

  /** Takes the executors that are waiting, each with the reason. For one thread. */
  void cancelStuck(Map<String, String> waiting) {
    Map<StageInfo, Long> stuck = new HashMap<>();
    for (StageInfo stage : unstarted.values()) {
      if (!waiting.isEmpty() && usableSlots(stage, waiting) < stage.numTasks()) {
        stuck.put(stage, stuckSince.getOrDefault(stage, System.nanoTime()));
        if (System.nanoTime() - stuck.get(stage) >= patience.toNanos()) {
          spark.cancelStage(
              stage.stageId(),
              String.format(
                  "its barrier stage needs %d slots at once, and shuffled gives no task to %s",
                  stage.numTasks(), waiting.values().iterator().next()));
        }
      }
    }
    stuckSince = stuck;
  }

  // Spark tells only the sum of the slots, whose limit may be cores or devices.
  private long usableSlots(StageInfo stage, Map<String, String> waiting) {
    double allCores = 0;
    double usableCores = 0;
    for (Map.Entry<String, Integer> executor : coresByExecutor.entrySet()) {
      allCores += executor.getValue();
      usableCores += waiting.containsKey(executor.getKey()) ? 0 : executor.getValue();
    }
    int slots =
        spark.maxNumConcurrentTasks(
            spark.resourceProfileManager().resourceProfileFromId(stage.resourceProfileId()));
    return Math.round(slots * usableCores / allCores);
  }
}
