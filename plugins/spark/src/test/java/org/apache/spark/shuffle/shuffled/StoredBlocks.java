package org.apache.spark.shuffle.shuffled;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import org.apache.spark.SparkConf;
import org.apache.spark.serializer.JavaSerializer;
import org.apache.spark.serializer.SerializerManager;
import org.apache.spark.unsafe.Platform;
import scala.Option;

/** Blocks in memory, written and read with the plugin's frames. */
final class StoredBlocks {
  final List<byte[]> blocks = new ArrayList<>();
  private final ByteArrayOutputStream block = new ByteArrayOutputStream();
  private final SparkConf conf = new SparkConf(false);
  private final SerializerManager encryption;

  /** The codec is one of Spark's, or "none". */
  StoredBlocks(String codec, boolean isEncrypted) {
    if (codec.equals("none")) {
      conf.set("spark.shuffle.compress", "false");
    } else {
      conf.set("spark.io.compression.codec", codec);
    }
    Option<byte[]> key = Option.apply(isEncrypted ? new byte[16] : null);
    encryption = new SerializerManager(new JavaSerializer(conf), conf, key);
  }

  /** Writes them as one map's output. */
  void write(byte[]... contents) throws IOException {
    PartitionBuffers buffers = new PartitionBuffers(contents.length);
    for (int at = 0; at < contents.length; at++) {
      buffers.append(at, contents[at], Platform.BYTE_ARRAY_OFFSET, contents[at].length);
    }
    Frames frames = frames();
    FrameOutput output = new FrameOutput(frames, this::append);
    for (int partition = 0; partition < contents.length; partition++) {
      assertEquals(output.writeBlock(buffers, partition), endBlock());
    }
    frames.recycle();
    buffers.clear();
  }

  void write(SpillFile spills, int partitions) throws IOException {
    for (int partition = 0; partition < partitions; partition++) {
      assertEquals(spills.copyBlock(partition, this::append), endBlock());
    }
  }

  private void append(int partition, byte[] bytes, int offset, int length) {
    block.write(bytes, offset, length);
  }

  private int endBlock() {
    int size = block.size();
    if (size > 0) {
      blocks.add(block.toByteArray());
    }
    block.reset();
    return size;
  }

  FrameInput read(int chunkBytes, boolean stopsAtBlocks) {
    FrameInput.Chunks chunks =
        new FrameInput.Chunks() {
          private final Deque<byte[]> unread = new ArrayDeque<>(blocks);
          private int offset;

          @Override
          public ByteBuffer next() {
            if (unread.isEmpty()) {
              return null;
            }
            byte[] block = unread.peek();
            ByteBuffer chunk =
                ByteBuffer.wrap(block, offset, Math.min(chunkBytes, block.length - offset));
            offset = chunk.limit() % block.length;
            if (endsBlock()) {
              unread.remove();
            }
            return chunk;
          }

          @Override
          public boolean endsBlock() {
            return offset == 0;
          }

          @Override
          public void close() {}
        };
    return new FrameInput(chunks, frames(), stopsAtBlocks);
  }

  Frames frames() {
    return frames(Codec.of(conf));
  }

  Frames frames(Codec codec) {
    return new Frames(codec, encryption);
  }
}
