package org.apache.spark.shuffle.shuffled;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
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

  /** Writes them as one part of a map. */
  void write(byte[]... contents) throws IOException {
    PartitionBuffers buffers = new PartitionBuffers(contents.length);
    for (int at = 0; at < contents.length; at++) {
      buffers.append(at, contents[at], Platform.BYTE_ARRAY_OFFSET, contents[at].length);
    }
    write(buffers, contents.length);
  }

  void write(PartitionBuffers buffers, int partitions) throws IOException {
    ByteArrayOutputStream[] stored = new ByteArrayOutputStream[partitions];
    Arrays.setAll(stored, partition -> new ByteArrayOutputStream());
    Frames frames = frames();
    FrameOutput output =
        new FrameOutput(frames, (to, bytes, at, length) -> stored[to].write(bytes, at, length));
    for (int partition = 0; partition < partitions; partition++) {
      if (!buffers.isEmpty(partition)) {
        assertEquals(output.writeBlock(buffers, partition), stored[partition].size());
        blocks.add(stored[partition].toByteArray());
      }
    }
    frames.recycle();
    buffers.clear();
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

  private Frames frames() {
    return new Frames(Codec.of(conf), encryption);
  }
}
