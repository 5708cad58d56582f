package io.shuffled.client;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.shuffled.v1.App;
import io.shuffled.v1.ErrorCode;
import io.shuffled.v1.ErrorScope;
import io.shuffled.v1.Location;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/** How long calls wait for their own daemon. */
@Timeout(120)
class PatienceTest {
  private static final App APP = App.newBuilder().setName("etl").build();

  @TempDir Path work;
  private TestDaemon daemon;

  @BeforeEach
  void start() throws IOException {
    daemon = new TestDaemon(work, "--permits", "slots=1");
  }

  @AfterEach
  void stop() {
    daemon.close();
  }

  @Test
  void aFrozenDaemonGetsTheRetryTimeOnce() throws Exception {
    assertAllFail(
        daemon.options().withRetryFor(Duration.ofSeconds(3)),
        ErrorCode.ERROR_CODE_UNAVAILABLE,
        Duration.ofSeconds(3),
        Duration.ofSeconds(6));
  }

  @Test
  void theTimeoutHoldsInEveryCall() throws Exception {
    assertAllFail(
        daemon.options().withTimeout(Duration.ofSeconds(2)),
        ErrorCode.ERROR_CODE_DEADLINE_EXCEEDED,
        Duration.ofSeconds(2),
        Duration.ofSeconds(4));
  }

  @Test
  void aDaemonThatAnswersIsWaitedForBeyondTheRetryTime() throws Exception {
    try (ShuffledClient client =
        ShuffledClient.connect(daemon.options().withRetryFor(Duration.ZERO))) {
      client.acquire(slot().timeLimit(Duration.ofSeconds(3)));
      try (Lease second = client.acquire(slot().waitForever())) {
        assertEquals(second.id(), client.leases().getLeases(0).getLeaseId());
      }
    }
  }

  @Test
  void aPauseOfThisProcessIsNotTheDaemonsSilence() throws IOException {
    try (ShuffledClient client =
        ShuffledClient.connect(daemon.options().withRetryFor(Duration.ZERO))) {
      Location location = client.status().getLocation();
      daemon.freeze();
      long self = ProcessHandle.current().pid();
      TestDaemon.shell(
          String.format(
              "sleep 0.2; kill -STOP %d; sleep 2.5; kill -CONT %d; sleep 0.3; kill -CONT %d",
              self, self, daemon.pid()));
      assertEquals(location, client.status().getLocation());
    }
  }

  private void assertAllFail(ClientOptions options, ErrorCode code, Duration least, Duration most)
      throws Exception {
    try (ShuffledClient used = ShuffledClient.connect(options);
        ShuffledClient fresh = ShuffledClient.create(options);
        ShuffledClient windowless = ShuffledClient.connect(options.withoutWindow())) {
      Map<String, FutureTask<?>> running = new LinkedHashMap<>();
      Map<String, Callable<?>> calls = calls(options, used, fresh, windowless);
      daemon.freeze();
      long started = System.nanoTime();
      calls.forEach((name, call) -> running.put(name, new FutureTask<>(call)));
      running.values().forEach(task -> new Thread(task).start());
      Thread.sleep(least.toMillis() - 500);
      running.forEach((name, task) -> assertFalse(task.isDone(), name));
      for (Map.Entry<String, FutureTask<?>> call : running.entrySet()) {
        long left = started + most.toNanos() - System.nanoTime();
        Throwable thrown =
            assertThrows(
                ExecutionException.class,
                () -> call.getValue().get(left, TimeUnit.NANOSECONDS),
                call.getKey());
        ShuffledException failure = assertInstanceOf(ShuffledException.class, thrown.getCause());
        assertEquals(code, failure.code(), call.getKey());
        assertEquals(ErrorScope.ERROR_SCOPE_LOCAL_DAEMON, failure.scope(), call.getKey());
      }
    }
  }

  private static Map<String, Callable<?>> calls(
      ClientOptions options, ShuffledClient used, ShuffledClient fresh, ShuffledClient windowless)
      throws IOException {
    Publisher.Content large = publisher -> publisher.write(0, new byte[1 << 20]);
    Fetch fetch = new Fetch(APP, 0, 0, 1).add(used.publish(APP, 0, 0, 1, large));
    Lease lease = used.acquire(slot());
    Map<String, Callable<?>> calls = new LinkedHashMap<>();
    calls.put("connect", () -> ShuffledClient.connect(options));
    calls.put("attach", () -> used.attach(APP, Duration.ZERO));
    calls.put("remove", () -> used.removeApp(APP, List.of()));
    calls.put("small publish", () -> used.publish(APP, 0, 1, 1, publisher -> {}));
    calls.put("large publish", () -> used.publish(APP, 0, 2, 1, large));
    calls.put("fetch", () -> used.fetch(fetch).next());
    calls.put("window", () -> fresh.publish(APP, 0, 3, 1, large));
    calls.put("window of another thread", () -> fresh.fetch(fetch).next());
    Publisher inline = windowless.startPublish(APP, 0, 4, 1);
    calls.put(
        "publish that fills the socket",
        () -> {
          inline.write(0, new byte[32 << 20]);
          return inline.commit();
        });
    calls.put("acquire", () -> used.acquire(slot()));
    calls.put(
        "release",
        () -> {
          lease.close();
          return null;
        });
    return calls;
  }

  private static LeaseRequest slot() {
    return new LeaseRequest().want("slots", 1);
  }
}
