package org.apache.spark.shuffle.shuffled;

import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.List;
import java.util.zip.CRC32C;
import java.util.zip.CheckedOutputStream;

/**
 * What a map could not keep in memory, as runs of {@link Frames} in partition order. A block is its
 * share of each run, one after another, so the runs are joined without being decoded.
 */
final class SpillFile implements AutoCloseable {
  private static final int BUFFER_BYTES = 64 << 10;

  private final FileChannel file;
  private final List<Run> runs = new ArrayList<>();
  private final ByteBuffer buffer = ByteBuffer.allocate(BUFFER_BYTES);
  private long size;

  private static final class Run {
    // Where each partition starts in the file, and where the last ends.
    final long[] offsets;
    final CRC32C written = new CRC32C();
    final CRC32C read = new CRC32C();

    Run(int partitions) {
      offsets = new long[partitions + 1];
    }
  }

  /** The file loses its name at once, so a killed executor leaves nothing behind. */
  static SpillFile create(Path path) throws IOException {
    return new SpillFile(
        FileChannel.open(
            path,
            StandardOpenOption.CREATE_NEW,
            StandardOpenOption.READ,
            StandardOpenOption.WRITE,
            StandardOpenOption.DELETE_ON_CLOSE));
  }

  SpillFile(FileChannel file) {
    this.file = file;
  }

  /** Returns the bytes written. A run that fails counts for nothing, and the next overwrites it. */
  long addRun(PartitionBuffers buffers, Frames frames) throws IOException {
    Run run = new Run(buffers.partitions());
    OutputStream out =
        new BufferedOutputStream(
            new CheckedOutputStream(Channels.newOutputStream(file.position(size)), run.written),
            BUFFER_BYTES);
    FrameOutput output =
        new FrameOutput(frames, (partition, bytes, at, length) -> out.write(bytes, at, length));
    run.offsets[0] = size;
    for (int partition = 0; partition < buffers.partitions(); partition++) {
      run.offsets[partition + 1] = run.offsets[partition] + output.writeBlock(buffers, partition);
    }
    out.flush();
    runs.add(run);
    size = run.offsets[buffers.partitions()];
    return size - run.offsets[0];
  }

  /**
   * Returns the bytes copied. Call it for every partition in order, as many times over as needed.
   * The call for the last one fails if any of the bytes were not those written.
   */
  long copyBlock(int partition, FrameOutput.Sink sink) throws IOException {
    long copied = 0;
    for (Run run : runs) {
      if (partition == 0) {
        run.read.reset();
      }
      long end = run.offsets[partition + 1];
      for (long at = run.offsets[partition]; at < end; at += buffer.position()) {
        buffer.clear().limit((int) Math.min(end - at, BUFFER_BYTES));
        if (file.read(buffer, at) < 0) {
          throw damaged();
        }
        run.read.update(buffer.array(), 0, buffer.position());
        sink.write(partition, buffer.array(), 0, buffer.position());
      }
      copied += end - run.offsets[partition];
      if (partition + 2 == run.offsets.length && run.read.getValue() != run.written.getValue()) {
        throw damaged();
      }
    }
    return copied;
  }

  @Override
  public void close() throws IOException {
    file.close();
  }

  private static IOException damaged() {
    return new IOException("shuffled: the map's spill file in Spark's local directory is damaged");
  }
}
