package org.apache.spark.shuffle.shuffled;

import io.shuffled.client.Lease;
import io.shuffled.client.LeaseRequest;
import io.shuffled.client.ShuffledClient;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.util.TaskCompletionListener;
import org.apache.spark.util.ThreadUtils;

/**
 * Limits how many tasks on a node do something at once, across executors and apps. Call it on a
 * task's thread. It needs the jar and a daemon, but not the shuffle manager.
 */
public final class TaskPermits {
  private static final Map<TaskContext, TaskPermits> BY_TASK = new ConcurrentHashMap<>();
  private static final Map<String, ShuffledClient> CLIENTS = new ConcurrentHashMap<>();
  private static final ScheduledExecutorService RETRIES =
      ThreadUtils.newDaemonSingleThreadScheduledExecutor("shuffled-permits");

  private final List<Lease> leases = new ArrayList<>();
  private boolean hasEnded;

  private TaskPermits() {}

  /**
   * Waits until the task has {@code count} more of these permits, or is killed. They are returned
   * when the task ends, however it ends.
   */
  public static void acquire(String name, int count) throws IOException {
    TaskContext task = currentTask();
    TaskPermits made = new TaskPermits();
    TaskPermits known = BY_TASK.putIfAbsent(task, made);
    if (known == null) {
      task.addTaskCompletionListener((TaskCompletionListener) ended -> BY_TASK.remove(task).end());
    }
    String label =
        "task " + task.taskAttemptId() + " of " + SparkEnv.get().conf().get("spark.app.id", "");
    Lease lease = client().acquire(new LeaseRequest().want(name, count).waitForever().label(label));
    (known == null ? made : known).add(lease);
  }

  /** Returns all that the task holds of these permits. */
  public static void release(String name) {
    TaskPermits permits = BY_TASK.get(currentTask());
    if (permits != null) {
      permits.take(name).forEach(TaskPermits::giveBack);
    }
  }

  private void add(Lease lease) {
    synchronized (this) {
      leases.add(lease);
      if (!hasEnded) {
        return;
      }
    }
    end();
  }

  private void end() {
    synchronized (this) {
      hasEnded = true;
    }
    take(null).forEach(TaskPermits::giveBack);
  }

  /** With null, all of them. */
  private synchronized List<Lease> take(String name) {
    List<Lease> taken = new ArrayList<>(leases);
    taken.removeIf(
        lease ->
            name != null
                && lease.devices().stream().noneMatch(one -> one.getResource().equals(name)));
    leases.removeAll(taken);
    return taken;
  }

  // The lease follows the executor, so one that the daemon missed would stay for the whole app.
  private static void giveBack(Lease lease) {
    try {
      lease.close();
    } catch (IOException away) {
      RETRIES.schedule(() -> giveBack(lease), 1, TimeUnit.SECONDS);
    }
  }

  private static TaskContext currentTask() {
    TaskContext task = TaskContext.get();
    if (task == null) {
      throw new IllegalStateException("shuffled: only a running task can hold permits");
    }
    return task;
  }

  private static ShuffledClient client() {
    SparkEnv env = SparkEnv.get();
    return CLIENTS.computeIfAbsent(
        env.conf().get("spark.shuffled.socket", ""),
        socket -> {
          try {
            return ShuffledClient.create(new Settings(env.conf()).client);
          } catch (IOException failure) {
            throw Unchecked.raise(failure);
          }
        });
  }
}
