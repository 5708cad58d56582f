package org.apache.spark.shuffle.shuffled;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.shuffled.v1.ErrorCode;
import io.shuffled.v1.Location;
import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

@Timeout(30)
class RemovalsTest {
  private static final Location A = StagedAgents.at("a");
  private static final Location B = StagedAgents.at("b");

  private final StagedAgents staged = new StagedAgents();
  private final Nodes nodes = new Nodes();
  private final Set<Location> away = new HashSet<>();
  private final Set<Integer> inUse = new HashSet<>();
  private final Removals removals =
      new Removals(StagedAgents.APP, nodes, staged.agents, inUse::contains);

  RemovalsTest() {
    staged.addDead("dead");
    staged.add("1", "a", at -> away.contains(at) ? ErrorCode.ERROR_CODE_UNAVAILABLE : null);
    nodes.add(A, Duration.ZERO);
    nodes.add(B, Duration.ZERO);
  }

  private Map<Integer, List<Location>> missed() {
    return nodes.missedRemovals(List.of(A, B));
  }

  @Test
  void aDaemonThatWasAwayCatchesUp() throws InterruptedException {
    away.add(B);
    removals.remove(3);
    removals.remove(5);
    staged.chores.clear();
    removals.catchUp(List.of(A, B), staged.agents.best());
    assertEquals(1, staged.chores.size(), "it stops at the first failure");
    assertEquals(Map.of(3, List.of(B), 5, List.of(B)), missed());
    away.clear();
    removals.catchUp(List.of(A, B), staged.agents.best());
    assertEquals(Map.of(), missed());
  }

  @Test
  void aDaemonInDoubtOrLostIsNotWaitedFor() throws InterruptedException {
    nodes.setInDoubt(A, true);
    nodes.forget(B);
    removals.remove(3);
    assertTrue(staged.chores.stream().allMatch(chore -> chore.getLocationsCount() == 0));
    assertEquals(Map.of(3, List.of(A, B)), missed());
  }

  @Test
  void aShuffleThatIsWrittenAgainIsNotRemovedLate() throws InterruptedException {
    away.add(B);
    removals.remove(3);
    away.clear();
    inUse.add(3);
    staged.chores.clear();
    removals.catchUp(List.of(B), staged.agents.best());
    assertEquals(List.of(), staged.chores);
  }

  @Test
  void withNoAgentEveryDaemonHasMissedIt() throws InterruptedException {
    staged.agents.remove("1");
    removals.remove(3);
    assertEquals(Map.of(3, List.of(A, B)), missed());
  }
}
