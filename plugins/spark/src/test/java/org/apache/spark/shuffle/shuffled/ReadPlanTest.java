package org.apache.spark.shuffle.shuffled;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.List;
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

  private List<ReadPlan.MapEntry> maps(String localNodeId) {
    return new ReadPlan(0, 0, 3, JavaConverters.asScalaIterator(listed.iterator()))
        .maps(localNodeId);
  }

  @Test
  void aDaemonsMapsAreOneSourceInTheirOwnOrder() {
    list("a", 2, 2, 2, 0);
    list("a", 1, 1);
    List<ReadPlan.MapEntry> maps = maps("a");
    assertEquals(
        List.of("100: 1", "101: 2", "102: 3"),
        maps.stream().map(map -> map.id + ": " + map.blocks).collect(Collectors.toList()));
    assertTrue(maps.stream().allMatch(map -> map.source == maps.get(0).source));
  }

  @Test
  void onlyTheOwnDaemonsMapsAreLocal() {
    List.of("a", "b", "c", "d").forEach(nodeId -> list(nodeId, listed.size()));
    assertEquals(
        List.of(false, false, true, false),
        maps("c").stream().map(map -> map.source.isLocal).collect(Collectors.toList()));
  }
}
