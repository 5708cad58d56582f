package org.apache.spark.shuffle.shuffled;

import io.shuffled.v1.Location;
import org.apache.spark.storage.BlockManagerId;
import scala.Option;

/**
 * Where a map's output is, as Spark carries it. To Spark, each generation of a daemon is an
 * executor of its own, so that it drops outputs with their daemon and not with their writer.
 *
 * <p>A map commits one output, a part, each time its buffer fills. So whatever the daemon has not
 * acknowledged is still in memory, and a restart of the daemon costs no task.
 */
final class MapLocation {
  private static final String PREFIX = "shuffled-";
  private static final int MAP_ID_BITS = 44;
  private static final int MAX_PARTS = 1 << (Long.SIZE - 1 - MAP_ID_BITS);

  private MapLocation() {}

  static BlockManagerId encode(Location location, String host, int parts) {
    String address = location.getAddress();
    // Spark refuses port 0, which is what a daemon with no address has.
    int port =
        address.isEmpty() ? 1 : Integer.parseInt(address.substring(address.lastIndexOf(':') + 1));
    return BlockManagerId.apply(
        executorId(location), host, port, Option.apply(parts + "@" + address));
  }

  static String executorId(Location location) {
    return PREFIX + location.getNodeId() + "-" + Long.toUnsignedString(location.getGeneration());
  }

  static String describe(Location location) {
    return "daemon " + location.getNodeId() + " at '" + location.getAddress() + "'";
  }

  static Location decode(BlockManagerId encoded) {
    String id = encoded.executorId();
    String topology = encoded.topologyInfo().get();
    int split = id.lastIndexOf('-');
    return Location.newBuilder()
        .setNodeId(id.substring(PREFIX.length(), split))
        .setGeneration(Long.parseUnsignedLong(id.substring(split + 1)))
        .setAddress(topology.substring(topology.indexOf('@') + 1))
        .build();
  }

  static int parts(BlockManagerId encoded) {
    String topology = encoded.topologyInfo().get();
    return Integer.parseInt(topology, 0, topology.indexOf('@'), 10);
  }

  /** The daemon's map id for one part. */
  static long partId(long mapId, int part) {
    if (part >= MAX_PARTS || mapId >>> MAP_ID_BITS != 0) {
      throw new IllegalStateException(
          "map " + mapId + " cannot have part " + part + "; raise spark.shuffled.writeBuffer");
    }
    return (long) part << MAP_ID_BITS | mapId;
  }

  static long mapIdOf(long partId) {
    return partId & ((1L << MAP_ID_BITS) - 1);
  }
}
