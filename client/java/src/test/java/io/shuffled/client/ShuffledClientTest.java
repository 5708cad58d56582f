package io.shuffled.client;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.shuffled.v1.App;
import io.shuffled.v1.ErrorCode;
import io.shuffled.v1.ErrorScope;
import io.shuffled.v1.GetStatusResponse;
import io.shuffled.v1.Output;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.io.RandomAccessFile;
import java.nio.channels.Channels;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CancellationException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@Timeout(120)
class ShuffledClientTest {
  private static final App APP = App.newBuilder().setName("etl").build();

  @TempDir Path work;
  private TestDaemon daemon;
  private ShuffledClient client;

  @BeforeEach
  void start() throws IOException {
    daemon = new TestDaemon(work.resolve("a"));
    client = ShuffledClient.connect(daemon.options().withWindowSize(1 << 20));
  }

  @AfterEach
  void stop() {
    client.close();
    daemon.close();
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void blocksOfEverySizeCrossBetweenDaemons(boolean usesWindow) throws IOException {
    byte[][] blocks = {noise(1), noise(0), noise(65_536), noise(65_537), noise(9_000_000)};
    try (TestDaemon other = new TestDaemon(work.resolve("b"));
        ShuffledClient peer =
            ShuffledClient.connect(
                usesWindow ? other.options() : other.options().withoutWindow())) {
      Output remote = publish(client, 7, blocks);
      Output local = publish(peer, 8, blocks);
      List<byte[]> read = readBlocks(peer.fetch(new Fetch(APP, 0, 0, 5).add(remote).add(local)));

      byte[][] notEmpty = {blocks[0], blocks[2], blocks[3], blocks[4]};
      assertArrayEquals(notEmpty, read.subList(0, 4).toArray());
      assertArrayEquals(notEmpty, read.subList(4, read.size()).toArray());
      GetStatusResponse.Traffic traffic = peer.status().getTraffic();
      assertEquals(remote.getSize(), traffic.getFetchedRemoteBytes());
      assertEquals(usesWindow, traffic.getWindowBytes() > traffic.getInlineBytes());
    }
  }

  @Test
  void aFetchResumesAtTheExactByteAfterARestart() throws IOException {
    byte[] block = noise(20_000_000);
    ByteArrayOutputStream read = new ByteArrayOutputStream();
    try (Fetcher fetcher = client.fetch(new Fetch(APP, 0, 0, 1).add(publish(client, 0, block)))) {
      for (int chunk = 0; fetcher.next(); chunk++) {
        if (chunk == 2) {
          daemon.restart();
        }
        Channels.newChannel(read).write(fetcher.data());
      }
    }
    assertArrayEquals(block, read.toByteArray());
    assertTrue(client.status().getTraffic().getFetchedLocalBytes() > 0);
  }

  @Test
  void aPublishStartsAgainAfterARestart() throws IOException {
    byte[] half = noise(3_000_000);
    AtomicInteger attempts = new AtomicInteger();
    Publisher.Content content =
        publisher -> {
          publisher.write(0, half);
          if (attempts.incrementAndGet() == 1) {
            daemon.restart();
          }
          publisher.write(1, half);
        };
    Output output = client.publish(APP, 0, 0, 2, content);
    assertEquals(2, attempts.get());
    assertArrayEquals(
        new byte[][] {half, half},
        readBlocks(client.fetch(new Fetch(APP, 0, 0, 2).add(output))).toArray());
  }

  @Test
  void theFirstCommitWinsAndAnUncommittedOutputIsDiscarded() throws IOException {
    try (Publisher abandoned = client.startPublish(APP, 0, 0, 1)) {
      abandoned.write(0, noise(1_000_000));
    }
    Output first = publish(client, 0, noise(10));
    ShuffledException second =
        assertThrows(ShuffledException.class, () -> publish(client, 0, noise(20)));
    assertEquals(ErrorCode.ERROR_CODE_ALREADY_EXISTS, second.code());
    assertEquals(first, second.error().getWinner());
    assertEquals(10, client.removeApp(APP, List.of()).getBytesRemoved());
  }

  @Test
  void aFlippedBitIsBlamedOnItsMap() throws IOException {
    Output output = publish(client, 42, noise(1000));
    flipStoredBit(0);
    ShuffledException failure =
        assertThrows(
            ShuffledException.class,
            () -> readBlocks(client.fetch(new Fetch(APP, 0, 0, 1).add(output))));
    assertEquals(ErrorCode.ERROR_CODE_DATA_LOSS, failure.code());
    assertEquals(ErrorScope.ERROR_SCOPE_OUTPUT, failure.scope());
    assertEquals(42, failure.error().getMapId());
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void damageIsLoggedByBothDaemonsUnderOneId(boolean usesWindow) throws Exception {
    Output output = publish(client, 42, noise(1000));
    flipStoredBit(0);
    try (TestDaemon other = new TestDaemon(work.resolve("b"));
        ShuffledClient peer =
            ShuffledClient.connect(
                usesWindow ? other.options() : other.options().withoutWindow())) {
      ShuffledException failure =
          assertThrows(
              ShuffledException.class,
              () -> readBlocks(peer.fetch(new Fetch(APP, 0, 0, 1).add(output))));
      assertEquals(ErrorCode.ERROR_CODE_DATA_LOSS, failure.code());
      assertFalse(failure.id().isEmpty());
      for (TestDaemon each : List.of(other, daemon)) {
        // The source is told in the background.
        for (int tries = 0; tries < 200 && !each.log().contains(failure.id()); tries++) {
          Thread.sleep(50);
        }
        assertTrue(each.log().contains(failure.id()), each.log());
      }
    }
  }

  @Test
  void aMismatchThatPassesCostsNoBytesAndRepeatsNone() throws IOException {
    byte[][] rest = {noise(2000), noise(3_000_000)};
    Output output = publishInOrder(noise(1000), rest[0], rest[1]);
    flipStoredBit(1000);
    try (Fetcher fetcher = client.fetch(new Fetch(APP, 0, 0, 3).add(output))) {
      assertTrue(fetcher.next());
      // The damaged copy is in the window by now, in the batch of the first block.
      flipStoredBit(1000);
      assertArrayEquals(rest, readBlocks(fetcher).toArray());
    }
  }

  @Test
  void aMismatchDoesNotJoinTwoAttempts() throws IOException {
    Output output = publishInOrder(noise(1000), noise(2000));
    flipStoredBit(1000);
    try (Fetcher fetcher = client.fetch(new Fetch(APP, 0, 0, 2).add(output.getLocation(), 0))) {
      assertTrue(fetcher.next());
      client.removeApp(APP, List.of());
      publishInOrder(noise(1001), noise(2001));
      ShuffledException failure = assertThrows(ShuffledException.class, fetcher::next);
      assertEquals(ErrorCode.ERROR_CODE_DATA_LOSS, failure.code());
    }
  }

  @Test
  void anOutputNamesOneCommit() throws IOException {
    Output neighbour = publish(client, 1, noise(5));
    Output removed = client.publish(APP, 1, 0, 1, publisher -> publisher.write(0, noise(10)));
    publish(client, 0, noise(20));
    Fetch mixed = new Fetch(APP, 0, 0, 1).add(neighbour.getLocation(), 1).add(removed);
    ShuffledException failure =
        assertThrows(ShuffledException.class, () -> readBlocks(client.fetch(mixed)));
    assertEquals(ErrorCode.ERROR_CODE_NOT_FOUND, failure.code());
    assertEquals(ErrorScope.ERROR_SCOPE_OUTPUT, failure.scope());
    assertEquals(0, failure.error().getMapId());
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void aRetryDoesNotBringARemovedShuffleBack(boolean restarts) throws IOException {
    AtomicInteger attempts = new AtomicInteger();
    Publisher.Content content =
        publisher -> {
          publisher.write(0, noise(3_000_000));
          if (attempts.incrementAndGet() == 1) {
            if (restarts) {
              daemon.restart();
            }
            client.removeShuffle(APP, 0, List.of());
          }
        };
    assertRemoved(() -> client.publish(APP, 0, 0, 1, content));
  }

  @Test
  void onlyWorkThatBeganAfterARemovalMayWriteTheShuffleAgain() throws IOException {
    Instant began = Instant.now();
    Publisher.Content content = publisher -> publisher.write(0, noise(10));
    client.publish(APP, 0, 0, 1, began, content);
    client.removeShuffle(APP, 0, List.of());
    assertRemoved(() -> client.publish(APP, 0, 1, 1, began, content));
    Output again = client.publish(APP, 0, 1, 1, Instant.now(), content);
    assertArrayEquals(
        new byte[][] {noise(10)},
        readBlocks(client.fetch(new Fetch(APP, 0, 0, 1).add(again))).toArray());
  }

  @Test
  void anAttachmentKeepsItsAppAcrossARestartUntilItIsClosed() throws Exception {
    try (Attachment attachment = client.attach(APP, Duration.ofSeconds(2))) {
      assertEquals(Duration.ofSeconds(2), attachment.idleTimeout());
      Output output = publish(client, 0, noise(10));
      daemon.close();
      while (attachment.isAttached()) {
        Thread.sleep(10);
      }
      daemon.start();
      Thread.sleep(4000);
      assertTrue(attachment.isAttached());
      assertArrayEquals(
          new byte[][] {noise(10)},
          readBlocks(client.fetch(new Fetch(APP, 0, 0, 1).add(output))).toArray());
    }
    while (client.status().getStored().getApps() > 0) {
      Thread.sleep(50);
    }
  }

  @Test
  void aSourceIsWaitedForWhileItIsPausedAndBlamedWhenItStaysAway() throws IOException {
    try (TestDaemon source = new TestDaemon(work.resolve("b"));
        ShuffledClient writer = ShuffledClient.connect(source.options())) {
      Fetch fetch = new Fetch(APP, 0, 0, 1).add(publish(writer, 0, noise(100)));
      source.freeze();
      source.thawAfter(3);
      ShuffledException failure =
          assertThrows(
              ShuffledException.class,
              () -> readBlocks(client.retryingFor(Duration.ZERO).fetch(fetch)));
      assertEquals(ErrorCode.ERROR_CODE_UNAVAILABLE, failure.code());
      assertEquals(ErrorScope.ERROR_SCOPE_LOCATION, failure.scope());
      assertArrayEquals(new byte[][] {noise(100)}, readBlocks(client.fetch(fetch)).toArray());
    }
  }

  @Test
  void aMissingDaemonIsNamed() {
    ClientOptions nowhere = daemon.options().withSocket(work.resolve("nowhere"));
    ShuffledException failure =
        assertThrows(ShuffledException.class, () -> ShuffledClient.connect(nowhere));
    assertEquals(ErrorCode.ERROR_CODE_UNAVAILABLE, failure.code());
    assertTrue(
        failure.getMessage().contains("nowhere: there is no such socket"), failure.toString());
  }

  @Test
  void aWaitEndsOnAnInterruptOrACancellation() throws IOException {
    daemon.close();
    Thread.currentThread().interrupt();
    assertThrows(InterruptedIOException.class, client::status);
    assertTrue(Thread.interrupted());

    Runnable cancel =
        () -> {
          throw new CancellationException();
        };
    try (ShuffledClient cancelled =
        ShuffledClient.create(daemon.options().withCancellationCheck(cancel))) {
      assertThrows(CancellationException.class, cancelled::status);
    }
  }

  private void assertRemoved(Executable publishing) throws IOException {
    ShuffledException failure = assertThrows(ShuffledException.class, publishing);
    assertEquals(ErrorCode.ERROR_CODE_ABORTED, failure.code());
    assertEquals(ErrorScope.ERROR_SCOPE_REQUEST, failure.scope());
    assertEquals(0, client.status().getStored().getOutputs());
  }

  // The offset counts from the first byte that was published.
  private void flipStoredBit(int offset) throws IOException {
    try (Stream<Path> segments = Files.list(daemon.segments());
        RandomAccessFile file = new RandomAccessFile(segments.findAny().get().toFile(), "rw")) {
      file.seek(65_536 + offset);
      int stored = file.read();
      file.seek(65_536 + offset);
      file.write(stored ^ 1);
    }
  }

  private Output publishInOrder(byte[]... blocks) throws IOException {
    Publisher.Content content =
        publisher -> {
          for (int partition = 0; partition < blocks.length; partition++) {
            publisher.write(partition, blocks[partition]);
          }
        };
    return client.publish(APP, 0, 0, blocks.length, content);
  }

  private static Output publish(ShuffledClient client, long mapId, byte[]... blocks)
      throws IOException {
    Publisher.Content backwards =
        publisher -> {
          for (int partition = blocks.length - 1; partition >= 0; partition--) {
            publisher.write(partition, blocks[partition]);
          }
        };
    return client.publish(APP, 0, mapId, blocks.length, backwards);
  }

  private static List<byte[]> readBlocks(Fetcher fetcher) throws IOException {
    List<byte[]> blocks = new ArrayList<>();
    ByteArrayOutputStream block = new ByteArrayOutputStream();
    try (fetcher) {
      while (fetcher.next()) {
        Channels.newChannel(block).write(fetcher.data());
        if (fetcher.endsBlock()) {
          blocks.add(block.toByteArray());
          block.reset();
        }
      }
    }
    return blocks;
  }

  private static byte[] noise(int length) {
    byte[] bytes = new byte[length];
    new Random(length).nextBytes(bytes);
    return bytes;
  }
}
