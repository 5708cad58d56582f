package org.apache.spark.shuffle.shuffled;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.shuffled.spark.v1.Report.CheckIn;
import io.shuffled.v1.Location;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;

class AdmissionTest implements Admission.Scheduler {
  private final List<String> replaced = new ArrayList<>();
  private boolean isStopped;

  // With no retry time, an executor waits only while another can do the work.
  private final Admission admission = new Admission(this, Duration.ZERO);

  @Override
  public boolean isStopped() {
    return isStopped;
  }

  @Override
  public boolean isActive(String executorId) {
    return !replaced.contains(executorId);
  }

  @Override
  public void replace(String executorId) {
    replaced.add(executorId);
  }

  private static CheckIn on(String nodeId) {
    return CheckIn.newBuilder().setHost(nodeId).setLocation(StagedAgents.at(nodeId)).build();
  }

  private static CheckIn withNoDaemon() {
    return CheckIn.newBuilder().setHost("x").setProblem("it is away.").build();
  }

  private static CheckIn starting(CheckIn checkIn) {
    return checkIn.toBuilder().setIsStarting(true).build();
  }

  @Test
  void aNewExecutorWaitsForItsDaemonWhileOthersWork() {
    assertFalse(admission.checkIn("1", starting(on("a"))));
    assertTrue(admission.checkIn("2", starting(withNoDaemon())));
    assertEquals(
        Map.of("2", "executor 2 on x, which has no daemon: it is away."), admission.waiting());
    assertFalse(admission.checkIn("2", starting(on("x"))));
    assertEquals(Map.of(), admission.waiting());
    assertEquals(List.of(), replaced);
  }

  @Test
  void ifNoneCanWorkItIsLetThroughAfterTheRetryTimeOrWhenTheAppStops() {
    assertFalse(admission.checkIn("1", starting(withNoDaemon())));
    Admission patient = new Admission(this, Duration.ofHours(1));
    assertTrue(patient.checkIn("1", starting(withNoDaemon())));
    isStopped = true;
    assertFalse(patient.checkIn("1", starting(withNoDaemon())));
  }

  @Test
  void aRunningExecutorIsReplacedOnceButTheLastIsKept() {
    admission.checkIn("1", on("a"));
    admission.checkIn("2", withNoDaemon());
    admission.checkIn("2", withNoDaemon());
    admission.checkIn("1", withNoDaemon());
    assertEquals(List.of("2"), replaced);
    assertFalse(admission.hasExecutorWithDaemon());
  }

  @Test
  void anExcludedNodeLosesItsExecutorsAndTakesNoneUntilItIsReadmitted() {
    admission.checkIn("1", on("a"));
    admission.checkIn("2", on("b"));
    admission.exclude("b", "is cut off");
    assertTrue(admission.checkIn("3", starting(on("b"))));
    admission.exclude("b", "is still cut off");
    assertEquals(List.of("2"), replaced);
    admission.readmit("b");
    assertFalse(admission.checkIn("3", starting(on("b"))));
  }

  @Test
  void aDaemonWithNoAddressIsRefusedOnlyBesideAnotherNode() {
    CheckIn alone = on("a").toBuilder().setLocation(Location.newBuilder().setNodeId("a")).build();
    admission.checkIn("1", alone);
    // Pods of one node have host names of their own.
    assertEquals("", admission.refusal(alone.toBuilder().setHost("pod").build()));
    assertTrue(admission.refusal(on("b")).contains("--listen"));
    admission.remove("1");
    assertEquals("", admission.refusal(on("b")));
  }
}
