package org.apache.spark.shuffle.shuffled;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.spark.storage.BlockManagerId;
import org.apache.spark.storage.ShuffleBlockId;
import org.junit.jupiter.api.Test;
import scala.Tuple2;
import scala.Tuple3;
import scala.collection.JavaConverters;

class ReadPlanTest {
  private final List<Tuple2<BlockManagerId, scala.collection.Seq<?>>> listed = new ArrayList<>();

  /** Lists one block for each index. A map's id is its index plus 100. */
  private void list(String nodeId, int... mapIndices) {
    List<Object> blocks = new ArrayList<>();
    for (int index : mapIndices) {
      blocks.add(new Tuple3<>(new ShuffleBlockId(0, 100 + index, blocks.size()), 1L, index));
    }
    BlockManagerId at = MapLocation.encode(StagedAgents.at(nodeId), "host");
    listed.add(new Tuple2<>(at, JavaConverters.asScalaBuffer(blocks)));
  }

  private List<ReadPlan.MapEntry> order(String localNodeId, int partition) {
    return new ReadPlan(
            0, partition, partition + 3, JavaConverters.asScalaIterator(listed.iterator()))
        .order(localNodeId);
  }

  @Test
  void aDaemonsMapsAreOneSourceInTheirOwnOrder() {
    list("a", 2, 2, 2, 0);
    list("a", 1, 1);
    List<ReadPlan.MapEntry> maps = order("a", 0);
    assertEquals(
        List.of("100: 1", "101: 2", "102: 3"),
        maps.stream().map(map -> map.id + ": " + map.blocks).collect(Collectors.toList()));
    assertTrue(maps.stream().allMatch(map -> map.source == maps.get(0).source));
  }

  @Test
  void localMapsComeFirstAndReducersStartAtDifferentRemoteDaemons() {
    List.of("a", "b", "c", "d").forEach(nodeId -> list(nodeId, listed.size()));
    Set<String> firstRemotes = new HashSet<>();
    for (int partition = 0; partition < 4; partition++) {
      List<ReadPlan.MapEntry> maps = order("c", partition);
      assertEquals(4, maps.size());
      assertEquals(102, maps.get(0).id);
      assertEquals(1, maps.stream().filter(map -> map.source.isLocal).count());
      firstRemotes.add(maps.get(1).source.location.getNodeId());
    }
    assertEquals(Set.of("a", "b", "d"), firstRemotes);
  }
}
