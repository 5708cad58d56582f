package org.apache.spark.shuffle.shuffled;

import io.shuffled.client.Attachment;
import io.shuffled.client.ShuffledClient;
import io.shuffled.client.ShuffledException;
import io.shuffled.spark.v1.Reply;
import io.shuffled.spark.v1.Report;
import io.shuffled.v1.App;
import io.shuffled.v1.ErrorCode;
import io.shuffled.v1.ErrorScope;
import io.shuffled.v1.Location;
import java.io.IOException;
import java.time.Duration;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.spark.api.plugin.PluginContext;
import org.apache.spark.util.Utils;

/** An executor's ties to its daemon and to the driver, for all of its threads. */
final class LocalDaemon implements AutoCloseable {
  // A daemon that has never answered is missing rather than restarting.
  private static final Duration FIRST_CONTACT = Duration.ofSeconds(1);

  private final Settings settings;
  private final PluginContext plugin;
  private final ShuffledClient client;
  private final AtomicReference<Attachment> attachment = new AtomicReference<>();
  private volatile App app;

  LocalDaemon(Settings settings, PluginContext plugin) throws IOException {
    this.settings = settings;
    this.plugin = plugin;
    this.client = ShuffledClient.create(settings.client);
  }

  Settings settings() {
    return settings;
  }

  ShuffledClient client() {
    return client;
  }

  /** The driver hands it out, so that its secret is in no setting, log or web page. */
  App app() throws IOException {
    if (!knowsApp()) {
      throw new IOException("shuffled: the app has not finished starting");
    }
    return app;
  }

  boolean knowsApp() throws IOException {
    if (app == null) {
      report(Report.newBuilder());
    }
    return app != null;
  }

  /** Sees that the app is attached, and that the driver knows where to clean up after it. */
  Location attach() throws IOException {
    try {
      return attach(attachment.get() == null ? FIRST_CONTACT : settings.client.retryFor())
          .location();
    } catch (ShuffledException failure) {
      throw explain(failure);
    }
  }

  Attachment attach(Duration retryFor) throws IOException {
    Attachment known = attachment.get();
    if (known != null && known.isAttached()) {
      return known;
    }
    Attachment made = client.retryingFor(retryFor).attach(app(), settings.idleTimeout);
    boolean isKept = false;
    try {
      announce(made);
      isKept = attachment.compareAndSet(known, made);
      return made;
    } finally {
      if (!isKept) {
        made.close();
      }
    }
  }

  /** The failure for a task to throw. If the daemon is gone, the driver hears of it first. */
  IOException explain(ShuffledException failure) throws IOException {
    if (!isAway(failure)) {
      return new IOException("shuffled: " + failure.getMessage(), failure);
    }
    report(Report.newBuilder().setDaemonProblem(failure.getMessage()));
    return new IOException(advice("executor " + plugin.executorID(), failure), failure);
  }

  String advice(String who, IOException failure) {
    return String.format(
        "shuffled: %s on %s has no daemon: %s Start shuffled on that host, or set"
            + " spark.shuffled.socket to its socket. With spark.shuffled.fallback=true, an app"
            + " whose driver finds no daemon uses Spark's own shuffle.",
        who, Utils.localHostName(), failure.getMessage().replaceFirst("([^?.])$", "$1."));
  }

  Reply report(Report.Builder report) throws IOException {
    byte[] answer;
    try {
      answer = (byte[]) plugin.ask(report.setExecutorId(plugin.executorID()).build().toByteArray());
    } catch (Exception failure) {
      throw new IOException("shuffled: the driver did not answer", failure);
    }
    Reply reply = Reply.parseFrom(answer);
    if (reply.hasApp()) {
      app = reply.getApp();
    }
    return reply;
  }

  void detach() {
    Attachment known = attachment.get();
    if (known != null) {
      known.close();
    }
  }

  @Override
  public void close() {
    client.close();
  }

  private void announce(Attachment made) throws IOException {
    Report.Attached.Builder attached =
        Report.Attached.newBuilder()
            .setLocation(made.location())
            .setIdleTimeoutSeconds((int) made.idleTimeout().getSeconds());
    String refusal = report(Report.newBuilder().setAttached(attached)).getRefusal();
    if (!refusal.isEmpty()) {
      throw new IOException("shuffled: " + refusal);
    }
  }

  private static boolean isAway(ShuffledException failure) {
    return failure.scope() == ErrorScope.ERROR_SCOPE_LOCAL_DAEMON
        && (failure.code() == ErrorCode.ERROR_CODE_UNAVAILABLE
            || failure.code() == ErrorCode.ERROR_CODE_DEADLINE_EXCEEDED
            || failure.code() == ErrorCode.ERROR_CODE_PERMISSION_DENIED);
  }
}
