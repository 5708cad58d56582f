package org.apache.spark.shuffle.shuffled;

import io.shuffled.client.Attachment;
import io.shuffled.client.ShuffledClient;
import io.shuffled.client.ShuffledException;
import io.shuffled.spark.v1.Chore;
import io.shuffled.spark.v1.Reply;
import io.shuffled.spark.v1.Report;
import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.util.Map;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.apache.spark.api.plugin.ExecutorPlugin;
import org.apache.spark.api.plugin.PluginContext;
import org.apache.spark.util.ThreadUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Keeps an executor attached, tells the driver when its daemon is gone, and does chores. */
final class ExecutorSide implements ExecutorPlugin {
  private static final Logger LOG = LoggerFactory.getLogger(ShuffledPlugin.class);
  private static final Duration START_PATIENCE = Duration.ofSeconds(5);
  private static final Duration POLL_INTERVAL = Duration.ofSeconds(10);
  private static final Duration FAREWELL_TIME = Duration.ofSeconds(10);

  // Spark gives the shuffle manager no way to its plugins. A JVM runs one app at a time.
  private static volatile ExecutorSide running;

  private LocalDaemon daemon;
  private ShuffledClient impatient;
  private ScheduledExecutorService timer;
  private Thread exitHook;
  private boolean hasLeft;
  private volatile boolean isPollWanted;

  // For the timer's thread.
  private Instant nextPoll = Instant.MIN;
  private Instant awaySince = Instant.MIN;
  private boolean hasWarnedOfWindow;

  static LocalDaemon daemon() {
    ExecutorSide side = running;
    if (side == null) {
      throw new IllegalStateException("shuffled: the plugin is not running on this executor");
    }
    return side.daemon;
  }

  static void askForChores() {
    ExecutorSide side = running;
    if (side != null) {
      side.isPollWanted = true;
    }
  }

  @Override
  public void init(PluginContext context, Map<String, String> fromDriver) {
    if (fromDriver.containsKey(DriverSide.FELL_BACK)) {
      return;
    }
    try {
      daemon = new LocalDaemon(new Settings(context.conf()), context);
      impatient = daemon.client().retryingFor(Duration.ZERO);
      awaitDaemon(context.executorID());
    } catch (IOException | InterruptedException failure) {
      if (daemon != null) {
        daemon.close();
      }
      throw Unchecked.raise(failure);
    }
    timer = ThreadUtils.newDaemonSingleThreadScheduledExecutor("shuffled-executor");
    timer.scheduleWithFixedDelay(this::tick, 0, 1, TimeUnit.SECONDS);
    // A worker signals its executors while they are stopping, and Spark's own hook does not wait.
    exitHook = new Thread(this::leave, "shuffled-exit");
    Runtime.getRuntime().addShutdownHook(exitHook);
    running = this;
  }

  @Override
  public void shutdown() {
    if (running != this) {
      return;
    }
    running = null;
    leave();
    try {
      Runtime.getRuntime().removeShutdownHook(exitHook);
    } catch (IllegalStateException exiting) {
      LOG.debug("the JVM is exiting already");
    }
  }

  /**
   * An executor gets no task until this returns. So one with no daemon stays here while others can
   * do the work. If none can, it goes on, and its tasks fail the job with the reason.
   */
  private void awaitDaemon(String executorId) throws IOException, InterruptedException {
    Instant giveUp = Instant.now().plus(START_PATIENCE);
    for (boolean isFirst = true; ; isFirst = false) {
      try {
        impatient.status();
        return;
      } catch (ShuffledException failure) {
        if (executorId.equals("driver")) {
          throw new IOException(daemon.advice("the app", failure), failure);
        }
        if (isFirst) {
          LOG.error(daemon.advice("executor " + executorId, failure));
        }
        Reply reply = daemon.report(Report.newBuilder());
        if (reply.getIsStopping()
            || (!reply.getOthersHaveDaemons() && Instant.now().isAfter(giveUp))) {
          return;
        }
        TimeUnit.SECONDS.sleep(1);
      }
    }
  }

  private void tick() {
    try {
      if (daemon.knowsApp()) {
        keepAttached();
      }
    } catch (IOException | RuntimeException failure) {
      LOG.debug("will try again", failure);
    }
  }

  private void keepAttached() throws IOException {
    Attachment attachment;
    try {
      attachment = daemon.attach(Duration.ZERO);
      awaySince = null;
    } catch (ShuffledException failure) {
      awaySince = awaySince == null ? Instant.now() : awaySince;
      if (Instant.now().isAfter(awaySince.plus(daemon.settings().client.retryFor()))) {
        daemon.report(Report.newBuilder().setDaemonProblem(failure.getMessage()));
      }
      return;
    }
    if (!hasWarnedOfWindow && impatient.windowProblem().isPresent()) {
      hasWarnedOfWindow = true;
      LOG.warn("shuffling without shared memory, which is slower: {}", impatient.windowProblem());
    }
    if (isPollWanted || Instant.now().isAfter(nextPoll)) {
      isPollWanted = false;
      nextPoll =
          Instant.now().plus(Chores.renewalInterval(attachment.idleTimeout(), POLL_INTERVAL));
      for (Chore chore : daemon.report(Report.newBuilder().setPoll(true)).getChoresList()) {
        Chores.perform(chore, impatient, daemon.app());
      }
    }
  }

  // On a thread of its own, so that neither a hung daemon nor a hung driver keeps the JVM alive.
  private synchronized void leave() {
    if (hasLeft) {
      return;
    }
    hasLeft = true;
    timer.shutdownNow();
    Thread farewell = new Thread(this::sayFarewell, "shuffled-farewell");
    farewell.setDaemon(true);
    farewell.start();
    try {
      farewell.join(FAREWELL_TIME.toMillis());
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
    }
    daemon.close();
  }

  // Nothing is removed unless the driver says that the app is over.
  private void sayFarewell() {
    try {
      daemon.detach();
      for (Chore chore : daemon.report(Report.newBuilder().setFarewell(true)).getChoresList()) {
        Chores.perform(chore, impatient, daemon.app());
        if (chore.getLocationsCount() > 0) {
          daemon.report(Report.newBuilder().setAppRemoved(true));
        }
      }
    } catch (IOException failure) {
      LOG.debug("leaving the app's data to the driver, or to expire", failure);
    }
  }
}
