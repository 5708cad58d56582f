package org.apache.spark.shuffle.shuffled;

import io.shuffled.client.ShuffledClient;
import io.shuffled.spark.v1.Chore;
import io.shuffled.v1.App;
import io.shuffled.v1.Error;
import io.shuffled.v1.Location;
import java.io.IOException;
import java.nio.file.Files;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Renews and removes an app's data on all daemons: through the driver's own daemon where that
 * works, and otherwise through an executor. What neither reaches expires.
 */
final class Chores implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(ShuffledPlugin.class);
  private static final Duration TIMEOUT = Duration.ofSeconds(20);

  private final Settings settings;
  private final List<Chore> forExecutors = new ArrayList<>();
  private ShuffledClient client;

  Chores(Settings settings) {
    this.settings = settings;
  }

  /** Returns the locations that were not reached. */
  static List<Location> perform(Chore chore, ShuffledClient client, App app) throws IOException {
    List<Location> locations = chore.getLocationsList();
    List<Error> failures;
    if (chore.hasRenew()) {
      failures = client.renew(app, locations);
    } else if (chore.hasRemoveShuffle()) {
      failures = client.removeShuffle(app, chore.getRemoveShuffle(), locations).getFailuresList();
    } else {
      failures = client.removeApp(app, locations).getFailuresList();
    }
    return failures.stream().map(Error::getLocation).collect(Collectors.toList());
  }

  /** Often enough that the driver's wait and an executor's together stay under the timeout. */
  static Duration renewalInterval(Duration idleTimeout, Duration atMost) {
    Duration quarter = idleTimeout.dividedBy(4);
    return idleTimeout.isZero() || quarter.compareTo(atMost) > 0 ? atMost : quarter;
  }

  boolean mayHaveDaemon() {
    return Files.exists(settings.client.socket());
  }

  /** Throws if the driver's own daemon does not answer. */
  void probe() throws IOException {
    client().status();
  }

  /** Returns the locations that the driver's own daemon, if it has one, did not reach. */
  List<Location> attempt(Chore chore, App app) {
    try {
      return mayHaveDaemon() ? perform(chore, client(), app) : chore.getLocationsList();
    } catch (IOException failure) {
      LOG.debug("the driver's daemon did not answer", failure);
      return chore.getLocationsList();
    }
  }

  void attemptOrDelegate(Chore chore, App app) {
    List<Location> left = attempt(chore, app);
    if (!left.isEmpty()) {
      delegate(chore.toBuilder().clearLocations().addAllLocations(left).build());
    }
  }

  synchronized List<Chore> takeDelegated() {
    List<Chore> taken = List.copyOf(forExecutors);
    forExecutors.clear();
    return taken;
  }

  @Override
  public synchronized void close() {
    if (client != null) {
      client.close();
    }
  }

  private synchronized void delegate(Chore chore) {
    if (chore.hasRenew()) {
      forExecutors.removeIf(Chore::hasRenew);
    }
    forExecutors.add(chore);
  }

  private synchronized ShuffledClient client() throws IOException {
    if (client == null) {
      client =
          ShuffledClient.create(
              settings.client.withoutWindow().withRetryFor(Duration.ZERO).withTimeout(TIMEOUT));
    }
    return client;
  }
}
