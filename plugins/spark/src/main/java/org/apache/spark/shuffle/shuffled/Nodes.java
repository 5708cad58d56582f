package org.apache.spark.shuffle.shuffled;

import io.shuffled.spark.v1.Report;
import io.shuffled.v1.Location;
import java.time.Duration;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Predicate;

/** The daemons that an app has used, and which executors have one, as the driver knows them. */
final class Nodes {
  private final Map<String, Location> locations = new HashMap<>();
  private final Set<String> executorsWithDaemons = new HashSet<>();
  private Duration renewalInterval = Duration.ofMinutes(5);

  /** Returns why the daemon cannot serve the app, or an empty string. */
  synchronized String add(String executorId, Report.Attached attached) {
    Location added = attached.getLocation();
    // Noted even if it is refused, since attaching has made the app there.
    locations.put(added.getNodeId(), added);
    if (locations.size() > 1
        && locations.values().stream().anyMatch(location -> location.getAddress().isEmpty())) {
      return "this app runs on several nodes, but a daemon has no listen address, so that no other"
          + " can fetch from it; start every daemon with --listen HOST:PORT";
    }
    executorsWithDaemons.add(executorId);
    renewalInterval =
        Chores.renewalInterval(
            Duration.ofSeconds(attached.getIdleTimeoutSeconds()), renewalInterval);
    return "";
  }

  synchronized void removeExecutor(String executorId) {
    executorsWithDaemons.remove(executorId);
  }

  /** Forgets those that are not alive. */
  boolean hasExecutorWithDaemon(Predicate<String> isAlive) {
    // Spark's lock is taken without this one, since its holders may be waiting to report here.
    for (String executorId : executors()) {
      if (isAlive.test(executorId)) {
        return true;
      }
      removeExecutor(executorId);
    }
    return false;
  }

  synchronized List<String> executors() {
    return List.copyOf(executorsWithDaemons);
  }

  synchronized List<Location> locations() {
    return List.copyOf(locations.values());
  }

  synchronized Duration renewalInterval() {
    return renewalInterval;
  }
}
