package io.shuffled.client;

import io.shuffled.v1.App;
import io.shuffled.v1.FetchRequest;
import io.shuffled.v1.Location;
import io.shuffled.v1.Output;
import java.time.Duration;

/** Names the blocks to fetch: a range of partitions, from maps in the order that they are added. */
public final class Fetch {
  private final FetchRequest.Start.Builder start = FetchRequest.Start.newBuilder();
  private FetchRequest.Source.Builder lastSource;
  private Location lastLocation;

  /** Partitions from {@code partitionBegin} up to, but not including, {@code partitionEnd}. */
  public Fetch(App app, int shuffleId, int partitionBegin, int partitionEnd) {
    start.setApp(app).setShuffleId(shuffleId).setClientVerifies(true);
    start.setPartitionBegin(partitionBegin).setPartitionEnd(partitionEnd);
  }

  /** That very commit. If its map id holds another by now, the fetch fails with NOT_FOUND. */
  public Fetch add(Output output) {
    return add(output.getLocation(), output.getMapId(), output.getCommitId());
  }

  /**
   * Whichever commit the map id holds. Maps that are added one after another from the same location
   * are fetched together.
   */
  public Fetch add(Location location, long mapId) {
    return add(location, mapId, 0);
  }

  /** How long to wait for a batch, even from a source that is only busy. By default, no limit. */
  public Fetch timeout(Duration timeout) {
    start.setTimeoutMs((int) Math.min(timeout.toMillis(), Integer.MAX_VALUE));
    return this;
  }

  private Fetch add(Location location, long mapId, long commitId) {
    if (!location.equals(lastLocation)) {
      lastSource = start.addSourcesBuilder().setLocation(location);
      lastLocation = location;
    }
    // A source lists no commit ids until one is known, since they take more room than map ids.
    if (commitId != 0 || lastSource.getCommitIdsCount() > 0) {
      while (lastSource.getCommitIdsCount() < lastSource.getMapIdsCount()) {
        lastSource.addCommitIds(0);
      }
      lastSource.addCommitIds(commitId);
    }
    lastSource.addMapIds(mapId);
    return this;
  }

  FetchRequest.Start toStart() {
    return start.build();
  }
}
