package org.apache.spark.shuffle.shuffled;

import com.google.protobuf.ByteString;
import io.shuffled.spark.v1.Chore;
import io.shuffled.spark.v1.Reply;
import io.shuffled.spark.v1.Report;
import io.shuffled.v1.App;
import io.shuffled.v1.Location;
import java.io.IOException;
import java.security.SecureRandom;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.apache.spark.ExecutorAllocationClient;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.api.plugin.DriverPlugin;
import org.apache.spark.api.plugin.PluginContext;
import org.apache.spark.util.ThreadUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.Option;

/** Owns the app on the daemons, from its secret to its removal, and answers the executors. */
final class DriverSide implements DriverPlugin {
  static final String FELL_BACK = "fellBack";

  private static final Logger LOG = LoggerFactory.getLogger(ShuffledPlugin.class);
  private static final int FAREWELL_SECONDS = 5;
  // More than one, since an exiting executor may be killed at any time.
  private static final int REMOVERS = 3;

  // Spark gives the shuffle manager no way to its plugins. A JVM runs one app at a time.
  private static volatile DriverSide active;

  private final Nodes nodes = new Nodes();
  private final CountDownLatch appRemoved = new CountDownLatch(1);
  private SparkContext spark;
  private Chores chores;
  private LostOutputs lostOutputs;
  private ScheduledExecutorService timer;
  private volatile App app;
  private Instant lastRenewal = Instant.now();
  private int farewells;

  /** Empty if the app uses Spark's own shuffle. */
  static Optional<DriverSide> active() {
    return Optional.ofNullable(active);
  }

  @Override
  public Map<String, String> init(SparkContext context, PluginContext plugin) {
    active = null;
    SparkConf conf = context.conf();
    Settings.requireBothHalves(conf);
    Settings settings = new Settings(conf);
    chores = new Chores(settings);
    if (settings.fallsBack) {
      try {
        chores.probe();
      } catch (IOException failure) {
        LOG.warn("using Spark's own shuffle: {}", failure.getMessage());
        chores.close();
        return Map.of(FELL_BACK, "true");
      }
    }
    Settings.refuseConflicts(conf);
    SparkVersions.check();
    conf.set(Settings.IO_PLUGIN, ShuffledDataIO.class.getName());
    // Tracking would keep idle executors alive for outputs that they do not hold.
    conf.setIfMissing("spark.dynamicAllocation.shuffleTracking.enabled", "false");
    spark = context;
    lostOutputs = new LostOutputs();
    timer = ThreadUtils.newDaemonSingleThreadScheduledExecutor("shuffled-driver");
    active = this;
    return Map.of();
  }

  /** This is the first call to come after the app has its id. */
  @Override
  public void registerMetrics(String appId, PluginContext plugin) {
    if (active != this) {
      return;
    }
    byte[] secret = new byte[32];
    new SecureRandom().nextBytes(secret);
    Option<String> attempt = spark.applicationAttemptId();
    app =
        App.newBuilder()
            .setName(attempt.isDefined() ? appId + "-" + attempt.get() : appId)
            .setSecret(ByteString.copyFrom(secret))
            .build();
    timer.scheduleWithFixedDelay(this::renewIfDue, 0, 500, TimeUnit.MILLISECONDS);
  }

  /** Spark calls this from one thread for all executors, so it never waits for a daemon. */
  @Override
  public Object receive(Object message) throws IOException {
    Report report = Report.parseFrom((byte[]) message);
    String executorId = report.getExecutorId();
    Reply.Builder reply = Reply.newBuilder().setIsStopping(spark.isStopped());
    if (app != null) {
      reply.setApp(app);
    }
    switch (report.getKindCase()) {
      case ATTACHED:
        reply.setRefusal(nodes.add(executorId, report.getAttached()));
        break;
      case DAEMON_PROBLEM:
        replaceIfPossible(executorId, report.getDaemonProblem());
        break;
      case LOST:
        lostOutputs.drop(report.getLost());
        break;
      case DAMAGED:
        lostOutputs.drop(report.getDamaged());
        break;
      case POLL:
        reply.addAllChores(chores.takeDelegated());
        break;
      case FAREWELL:
        if (spark.isStopped()) {
          reply.addChores(appRemoval(farewells++ < REMOVERS ? nodes.locations() : List.of()));
        } else {
          nodes.removeExecutor(executorId);
        }
        break;
      case APP_REMOVED:
        appRemoved.countDown();
        break;
      default:
        reply.setOthersHaveDaemons(hasExecutorWithDaemon());
    }
    return reply.build().toByteArray();
  }

  void removeShuffle(int shuffleId, boolean blocking) {
    lostOutputs.forget(shuffleId);
    Chore chore =
        Chore.newBuilder().setRemoveShuffle(shuffleId).addAllLocations(nodes.locations()).build();
    // With no daemon it is only queued, which must be done before Spark alerts the executors.
    if (blocking || !chores.mayHaveDaemon()) {
      chores.attemptOrDelegate(chore, app);
    } else {
      timer.execute(() -> chores.attemptOrDelegate(chore, app));
    }
  }

  /** Spark has told the executors to stop by now, and each says farewell as it does. */
  @Override
  public void shutdown() {
    if (active != this) {
      return;
    }
    active = null;
    timer.shutdownNow();
    try {
      boolean isRemoved =
          nodes.locations().isEmpty()
              || chores.attempt(appRemoval(nodes.locations()), app).isEmpty()
              || (!nodes.executors().isEmpty()
                  && appRemoved.await(FAREWELL_SECONDS, TimeUnit.SECONDS));
      if (!isRemoved) {
        LOG.warn("some daemons cannot be reached; the app's data there will expire");
      }
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
    }
    chores.close();
  }

  private static Chore appRemoval(List<Location> locations) {
    return Chore.newBuilder().setRemoveApp(true).addAllLocations(locations).build();
  }

  private void renewIfDue() {
    List<Location> locations = nodes.locations();
    if (!locations.isEmpty() && Instant.now().isAfter(lastRenewal.plus(nodes.renewalInterval()))) {
      lastRenewal = Instant.now();
      chores.attemptOrDelegate(
          Chore.newBuilder().setRenew(true).addAllLocations(locations).build(), app);
    }
  }

  private boolean hasExecutorWithDaemon() {
    Object backend = spark.schedulerBackend();
    return backend instanceof ExecutorAllocationClient
        && nodes.hasExecutorWithDaemon(((ExecutorAllocationClient) backend)::isExecutorActive);
  }

  // Left alone, the executor would fail every task that it is given, and so the job.
  private void replaceIfPossible(String executorId, String problem) {
    nodes.removeExecutor(executorId);
    if (spark.isStopped() || !hasExecutorWithDaemon()) {
      return;
    }
    ExecutorAllocationClient backend = (ExecutorAllocationClient) spark.schedulerBackend();
    if (backend.isExecutorActive(executorId)) {
      LOG.warn("replacing executor {}, which has no daemon: {}", executorId, problem);
      // The target number stays, its tasks' failures do not count, and it may be busy.
      timer.execute(
          () -> backend.killExecutors(Option.apply(executorId).toList(), false, false, true));
    }
  }
}
