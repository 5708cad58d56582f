package org.apache.spark.shuffle.shuffled;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.shuffled.v1.Location;
import java.util.HashSet;
import java.util.Set;
import org.apache.spark.storage.BlockManagerId;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class MapLocationTest {
  @ParameterizedTest
  @CsvSource({"10.1.2.3:7733, a1, 1", "[fd00::3%ib0]:9, with-dashes, -1", "'', a1, 0"})
  void aLocationAndItsPartsSurviveSparksForm(String address, String nodeId, long generation) {
    Location location =
        Location.newBuilder()
            .setAddress(address)
            .setNodeId(nodeId)
            .setGeneration(generation)
            .build();
    BlockManagerId encoded = MapLocation.encode(location, "host", 12);
    assertEquals(location, MapLocation.decode(encoded));
    assertEquals(12, MapLocation.parts(encoded));
  }

  @Test
  void eachGenerationIsAnExecutorOfItsOwn() {
    Location.Builder node = Location.newBuilder().setNodeId("a1");
    assertEquals("shuffled-a1-7", MapLocation.executorId(node.setGeneration(7).build()));
  }

  @Test
  void partsOfMapsNeverShareAnId() {
    Set<Long> ids = new HashSet<>();
    for (long mapId : new long[] {0, 1, 1L << 32, (1L << 44) - 1}) {
      assertEquals(mapId, MapLocation.partId(mapId, 0));
      for (int part : new int[] {0, 1, 4096, (1 << 19) - 1}) {
        long id = MapLocation.partId(mapId, part);
        assertTrue(id >= 0 && ids.add(id));
        assertEquals(mapId, MapLocation.mapIdOf(id));
      }
    }
    assertThrows(IllegalStateException.class, () -> MapLocation.partId(0, 1 << 19));
    assertThrows(IllegalStateException.class, () -> MapLocation.partId(1L << 44, 0));
  }
}
