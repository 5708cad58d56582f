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

  public Fetch add(Output output) {
    return add(output.getLocation(), output.getMapId());
  }

  /** Maps that are added one after another from the same location are fetched together. */
  public Fetch add(Location location, long mapId) {
    if (!location.equals(lastLocation)) {
      lastSource = start.addSourcesBuilder().setLocation(location);
      lastLocation = location;
    }
    lastSource.addMapIds(mapId);
    return this;
  }

  /** How long the fetch may go without progress. By default the daemon decides. */
  public Fetch timeout(Duration timeout) {
    start.setTimeoutMs((int) Math.min(timeout.toMillis(), Integer.MAX_VALUE));
    return this;
  }

  FetchRequest.Start toStart() {
    return start.build();
  }
}
