package org.apache.spark.shuffle.shuffled;

import io.shuffled.client.ShuffledClient;
import io.shuffled.spark.v1.Chore;
import io.shuffled.spark.v1.Outcome;
import io.shuffled.v1.App;
import io.shuffled.v1.Error;
import io.shuffled.v1.Location;
import java.io.IOException;
import java.time.Duration;
import java.util.List;

/** Renewals and removals, which any one daemon passes on to the others. */
final class Chores {
  private Chores() {}

  /** It is also how a daemon is asked whether it is there. */
  static Chore renewal(App app, List<Location> locations, Duration retryFor) {
    return at(app, locations).setRenew(true).setRetryForMs(retryFor.toMillis()).build();
  }

  static Chore removal(App app, int shuffleId, List<Location> locations) {
    return at(app, locations).setRemoveShuffle(shuffleId).build();
  }

  static Chore removal(App app, List<Location> locations) {
    return at(app, locations).setRemoveApp(true).build();
  }

  static Outcome perform(Chore chore, ShuffledClient local) throws IOException {
    ShuffledClient client = local.retryingFor(Duration.ofMillis(chore.getRetryForMs()));
    App app = chore.getApp();
    List<Location> locations = chore.getLocationsList();
    List<Error> failures;
    if (chore.hasRenew()) {
      failures = client.renew(app, locations);
    } else if (chore.hasRemoveShuffle()) {
      failures = client.removeShuffle(app, chore.getRemoveShuffle(), locations).getFailuresList();
    } else {
      failures = client.removeApp(app, locations).getFailuresList();
    }
    return Outcome.newBuilder().addAllFailures(failures).build();
  }

  private static Chore.Builder at(App app, List<Location> locations) {
    return Chore.newBuilder().setApp(app).addAllLocations(locations);
  }
}
