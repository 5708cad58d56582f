package org.apache.spark.shuffle.shuffled;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import org.apache.spark.SparkConf;
import org.apache.spark.TaskContext$;
import org.apache.spark.executor.TempShuffleReadMetrics;
import org.apache.spark.serializer.JavaSerializer;
import org.apache.spark.serializer.KryoSerializer;
import org.apache.spark.serializer.Serializer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import scala.Product2;
import scala.Tuple2;

class RecordsTest {
  private final SparkConf conf = new SparkConf(false);
  private final StoredBlocks stored = new StoredBlocks("lz4", false);

  // Kryo's records can be read in any order, and Java's only as whole streams.
  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void recordsComeBackInOrderAcrossSpills(boolean usesKryo, @TempDir Path directory)
      throws IOException {
    Serializer serializer = usesKryo ? new KryoSerializer(conf) : new JavaSerializer(conf);
    int partitions = 3;
    PartitionBuffers buffers = new PartitionBuffers(partitions);
    RecordSink sink = RecordSink.of(serializer, buffers, partitions);
    Map<Integer, List<Tuple2<Object, Object>>> byBlock = new TreeMap<>();
    SpillFile spills = SpillFile.create(directory.resolve("spill"));
    for (int run = 0; run < 2; run++) {
      for (int key = 0; key < 300; key++) {
        String value = key == 5 ? null : ("é" + run).repeat(key == 7 ? 50_000 : key);
        sink.write(key % partitions, key, value);
        byBlock
            .computeIfAbsent(key % partitions, block -> new ArrayList<>())
            .add(new Tuple2<>(key, value));
      }
      if (run == 1) {
        sink.end();
      }
      spills.addRun(buffers, stored.frames());
      buffers.clear();
    }
    stored.write(spills, partitions);
    spills.close();
    assertEquals(partitions, stored.blocks.size());
    sink.close();
    assertEquals(0, buffers.bytes());

    TempShuffleReadMetrics metrics = new TempShuffleReadMetrics();
    FrameInput input = stored.read(1000, !serializer.supportsRelocationOfSerializedObjects());
    Records records = Records.of(serializer, input, TaskContext$.MODULE$.empty(), metrics);
    byBlock.values().forEach(block -> block.forEach(one -> assertEquals(one, records.next())));
    assertFalse(records.hasNext());
    assertEquals(600, metrics.recordsRead());
  }

  @Test
  void pairsOfBytesComeBackWhateverTheirLengths(@TempDir Path directory) throws IOException {
    List<byte[]> arrays = new ArrayList<>();
    for (int length = 0; length < 600; length++) {
      byte[] bytes = new byte[length == 77 ? 200_000 : length];
      new Random(length).nextBytes(bytes);
      arrays.add(length % 49 == 5 ? null : bytes);
    }
    PartitionBuffers buffers = new PartitionBuffers(1);
    RecordSink sink = new RecordSink.Bytes(buffers);
    for (int at = 0; at < arrays.size(); at += 2) {
      sink.write(0, arrays.get(at), arrays.get(at + 1));
    }
    try (SpillFile spills = SpillFile.create(directory.resolve("spill"))) {
      spills.addRun(buffers, stored.frames());
      stored.write(spills, 1);
    }

    Records records =
        new Records.Bytes(
            stored.read(1000, false), TaskContext$.MODULE$.empty(), new TempShuffleReadMetrics());
    for (int at = 0; at < arrays.size(); at += 2) {
      Product2<Object, Object> record = records.next();
      assertArrayEquals(arrays.get(at), (byte[]) record._1());
      assertArrayEquals(arrays.get(at + 1), (byte[]) record._2());
    }
    assertFalse(records.hasNext());
  }

  @Test
  void aReducerWithNoBlockHasNoRecord() {
    FrameInput input = stored.read(1000, true);
    TempShuffleReadMetrics metrics = new TempShuffleReadMetrics();
    assertFalse(
        Records.of(new JavaSerializer(conf), input, TaskContext$.MODULE$.empty(), metrics)
            .hasNext());
  }
}
