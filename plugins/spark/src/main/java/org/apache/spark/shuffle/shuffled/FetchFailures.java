package org.apache.spark.shuffle.shuffled;

import io.shuffled.client.Fetch;
import io.shuffled.client.Fetcher;
import io.shuffled.client.ShuffledException;
import io.shuffled.spark.v1.Report;
import io.shuffled.v1.ErrorCode;
import io.shuffled.v1.ErrorScope;
import java.io.IOException;
import java.time.Duration;
import org.apache.spark.shuffle.FetchFailedException;
import org.apache.spark.shuffle.shuffled.ReadPlan.MapEntry;
import org.apache.spark.shuffle.shuffled.ReadPlan.Source;
import org.apache.spark.storage.BlockManagerId;

/**
 * Turns a failed fetch into what makes Spark recompute all that is lost, and no more. Its methods
 * throw Spark's checked FetchFailedException themselves, and return any other failure.
 */
final class FetchFailures {
  private static final Duration PROBE_TIME = Duration.ofSeconds(5);
  private static final Duration ALL_PROBES_TIME = Duration.ofMinutes(1);

  private final LocalDaemon daemon;
  private final ReadPlan plan;

  FetchFailures(LocalDaemon daemon, ReadPlan plan) {
    this.daemon = daemon;
    this.plan = plan;
  }

  IOException raise(ShuffledException failure, MapEntry current) throws IOException {
    if (failure.scope() != ErrorScope.ERROR_SCOPE_OUTPUT && !isLocationLost(failure)) {
      return daemon.explain(failure);
    }
    MapEntry map = blamed(failure, current);
    if (!isLocationLost(failure)) {
      return raiseDamaged(map, failure.getMessage(), failure);
    }
    reportOtherLosses(map.source);
    return raiseFetchFailed(map.source.id, map.id, map.index, failure.getMessage(), failure);
  }

  /**
   * Naming the location would drop all that a healthy daemon holds, so the driver drops the map.
   */
  IOException raiseDamaged(MapEntry map, String message, Throwable cause) throws IOException {
    daemon.report(
        Report.newBuilder()
            .setDamaged(
                Report.Damaged.newBuilder()
                    .setShuffleId(plan.shuffleId)
                    .setMapId(map.id)
                    .setMapIndex(map.index)));
    return raiseFetchFailed(null, -1, -1, message, cause);
  }

  // One missing output means that the app expired or was removed there, so the others are gone too.
  private static boolean isLocationLost(ShuffledException failure) {
    return failure.scope() == ErrorScope.ERROR_SCOPE_LOCATION
        || failure.code() == ErrorCode.ERROR_CODE_NOT_FOUND;
  }

  private MapEntry blamed(ShuffledException failure, MapEntry current) {
    long mapId = MapLocation.mapIdOf(failure.error().getMapId());
    MapEntry blamed = current;
    for (Source source : plan.sources) {
      if (source.location.equals(failure.error().getLocation())) {
        blamed = source.maps.get(0);
      }
      for (MapEntry map : source.maps) {
        if (failure.error().hasMapId() && map.id == mapId) {
          return map;
        }
      }
    }
    return blamed;
  }

  // A stage has four attempts and a task can name one location, so four losses would end the job.
  private void reportOtherLosses(Source failed) throws IOException {
    Report.Lost.Builder lost = Report.Lost.newBuilder();
    long deadline = System.nanoTime() + ALL_PROBES_TIME.toNanos();
    for (Source source :
        plan.sources.subList(plan.sources.indexOf(failed) + 1, plan.sources.size())) {
      if (System.nanoTime() - deadline < 0 && isLost(source)) {
        lost.addLocationIds(source.id.executorId());
      }
    }
    if (lost.getLocationIdsCount() > 0) {
      daemon.report(Report.newBuilder().setLost(lost));
    }
  }

  private boolean isLost(Source source) throws IOException {
    Fetch first =
        new Fetch(daemon.app(), plan.shuffleId, plan.partitionBegin, plan.partitionBegin + 1)
            .add(source.location, source.maps.get(0).id)
            .timeout(PROBE_TIME);
    try (Fetcher fetcher = daemon.client().retryingFor(PROBE_TIME).fetch(first)) {
      fetcher.next();
      return false;
    } catch (ShuffledException failure) {
      return isLocationLost(failure);
    }
  }

  private IOException raiseFetchFailed(
      BlockManagerId at, long mapId, int mapIndex, String message, Throwable cause) {
    throw Unchecked.raise(
        new FetchFailedException(
            at,
            plan.shuffleId,
            mapId,
            mapIndex,
            plan.partitionBegin,
            "shuffled: " + message,
            cause));
  }
}
