package org.apache.spark.shuffle.shuffled;

import org.apache.spark.ExecutorAllocationClient;
import org.apache.spark.SparkContext;
import scala.Option;

/** The running app's scheduler. In local mode it has no executor that could be replaced. */
final class SparkScheduler implements Admission.Scheduler {
  private final SparkContext spark;

  SparkScheduler(SparkContext spark) {
    this.spark = spark;
  }

  @Override
  public boolean isStopped() {
    return spark.isStopped();
  }

  @Override
  public boolean isActive(String executorId) {
    Object backend = spark.schedulerBackend();
    return backend instanceof ExecutorAllocationClient
        && ((ExecutorAllocationClient) backend).isExecutorActive(executorId);
  }

  @Override
  public void replace(String executorId) {
    // The target number stays, its tasks' failures do not count, and it may be busy.
    ((ExecutorAllocationClient) spark.schedulerBackend())
        .killExecutors(Option.apply(executorId).toList(), false, false, true);
  }
}
