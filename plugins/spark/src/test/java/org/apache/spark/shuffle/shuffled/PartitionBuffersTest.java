package org.apache.spark.shuffle.shuffled;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.ByteArrayOutputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.util.Arrays;
import java.util.Random;
import org.apache.spark.unsafe.Platform;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class PartitionBuffersTest {
  private static byte[] contentOf(PartitionBuffers buffers, int partition) throws IOException {
    ByteArrayOutputStream content = new ByteArrayOutputStream();
    buffers.copyTo(partition, content);
    return content.toByteArray();
  }

  // The second round gets the first one's pages back, with their old bytes.
  @ParameterizedTest
  @ValueSource(ints = {1, 7, 3000})
  void eachPartitionGivesBackWhatWasAppendedToIt(int partitions) throws IOException {
    Random random = new Random(partitions);
    PartitionBuffers buffers = new PartitionBuffers(partitions);
    for (int round = 0; round < 2; round++) {
      ByteArrayOutputStream[] model = new ByteArrayOutputStream[partitions];
      Arrays.setAll(model, partition -> new ByteArrayOutputStream());
      for (int step = 0; step < 5000; step++) {
        int partition = random.nextInt(partitions);
        appendToBoth(random, buffers, partition, new DataOutputStream(model[partition]));
      }
      for (int partition = 0; partition < partitions; partition++) {
        assertArrayEquals(model[partition].toByteArray(), contentOf(buffers, partition));
        assertEquals(model[partition].size(), buffers.size(partition));
      }
      buffers.clear();
      assertEquals(0, buffers.bytes());
    }
  }

  private static void appendToBoth(
      Random random, PartitionBuffers buffers, int partition, DataOutputStream model)
      throws IOException {
    int ordinary = random.nextBoolean() ? Long.BYTES * random.nextInt(70) : random.nextInt(100);
    byte[] bytes = new byte[random.nextInt(1000) == 0 ? 300_000 : ordinary];
    random.nextBytes(bytes);
    switch (random.nextInt(3)) {
      case 0:
        buffers.appendByte(partition, bytes.length);
        model.write(bytes.length);
        break;
      case 1:
        buffers.append(partition, bytes, Platform.BYTE_ARRAY_OFFSET, bytes.length);
        model.write(bytes);
        break;
      default:
        buffers.appendSized(partition, bytes, Platform.BYTE_ARRAY_OFFSET, bytes.length);
        int rest = bytes.length + 1;
        for (; rest >= 128; rest /= 128) {
          model.write(128 + rest % 128);
        }
        model.write(rest);
        model.write(bytes);
    }
  }

  @Test
  void memoryFollowsTheBytesAndNotThePartitions() {
    PartitionBuffers buffers = new PartitionBuffers(1_000_000);
    assertEquals(0, buffers.bytes());
    byte[] record = new byte[100];
    int records = 100_000;
    for (int i = 0; i < records; i++) {
      buffers.append(i % 500, record, Platform.BYTE_ARRAY_OFFSET, record.length);
    }
    long written = (long) records * record.length;
    assertTrue(
        buffers.bytes() >= written && buffers.bytes() < written * 8 / 5, "" + buffers.bytes());
  }
}
