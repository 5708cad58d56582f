package org.apache.spark.shuffle.shuffled;

import static java.nio.file.StandardOpenOption.CREATE_NEW;
import static java.nio.file.StandardOpenOption.READ;
import static java.nio.file.StandardOpenOption.WRITE;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Random;
import org.apache.spark.unsafe.Platform;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class SpillFileTest {
  private static final int PARTITIONS = 4;

  private final StoredBlocks stored = new StoredBlocks("lz4", false);
  private final PartitionBuffers buffers = new PartitionBuffers(PARTITIONS);
  private final ByteArrayOutputStream[] expected = new ByteArrayOutputStream[PARTITIONS];
  private final Random random = new Random(1);
  private FileChannel file;
  private SpillFile spills;

  @BeforeEach
  void open(@TempDir Path directory) throws IOException {
    file = FileChannel.open(directory.resolve("spill"), CREATE_NEW, READ, WRITE);
    spills = new SpillFile(file);
    Arrays.setAll(expected, partition -> new ByteArrayOutputStream());
  }

  private void buffer(int... lengths) {
    for (int partition = 0; partition < PARTITIONS; partition++) {
      byte[] bytes = new byte[lengths[partition]];
      random.nextBytes(bytes);
      buffers.append(partition, bytes, Platform.BYTE_ARRAY_OFFSET, bytes.length);
      expected[partition].writeBytes(bytes);
    }
  }

  private void spill(int... lengths) throws IOException {
    buffer(lengths);
    spills.addRun(buffers, stored.frames());
    buffers.clear();
  }

  private void assertBlocksAreWhole() throws IOException {
    stored.write(spills, PARTITIONS);
    FrameInput input = stored.read(1000, true);
    for (ByteArrayOutputStream block : expected) {
      if (block.size() > 0) {
        assertTrue(input.nextStream());
        assertArrayEquals(block.toByteArray(), input.readAllBytes());
      }
    }
    stored.blocks.clear();
  }

  @Test
  void runsJoinIntoOneBlockForEachPartitionAsOftenAsAPublishStartsAgain() throws IOException {
    spill(200_000, 0, 1, 0);
    spill(0, 0, 70_000, 5);
    spill(3, 0, 600, 0);
    assertBlocksAreWhole();
    assertTrue(spills.copyBlock(0, (partition, bytes, at, length) -> {}) > 200_000);
    assertBlocksAreWhole();
  }

  @Test
  void aRunThatFailsHalfWayLosesAndRepeatsNothing() throws IOException {
    spill(10, 20, 30, 40);
    long before = file.size();
    buffer(200_000, 100_000, 0, 1000);
    Codec failing =
        new Codec() {
          @Override
          public int compress(byte[] from, int offset, int length, byte[] to, int toOffset)
              throws IOException {
            if (file.size() > before) {
              throw new IOException("injected");
            }
            return -1;
          }

          @Override
          public int decompress(byte[] from, int length, byte[] to) {
            throw new UnsupportedOperationException();
          }
        };
    assertThrows(IOException.class, () -> spills.addRun(buffers, stored.frames(failing)));
    spill(1, 2, 3, 4);
    assertBlocksAreWhole();
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aChangedOrShortenedFileIsRefused(boolean isShortened) throws IOException {
    spill(100, 100, 0, 0);
    spill(100, 100, 0, 0);
    if (isShortened) {
      file.truncate(file.size() - 1);
    } else {
      file.write(ByteBuffer.allocate(8), 50);
    }
    IOException refusal = assertThrows(IOException.class, () -> stored.write(spills, PARTITIONS));
    assertEquals(
        "shuffled: the map's spill file in Spark's local directory is damaged",
        refusal.getMessage());
  }
}
