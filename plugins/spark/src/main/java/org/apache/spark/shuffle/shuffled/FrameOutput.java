package org.apache.spark.shuffle.shuffled;

import java.io.IOException;
import java.io.OutputStream;

/** Cuts blocks into {@link Frames} and hands them on. */
final class FrameOutput extends OutputStream {
  // Below this, starting the codec costs more than the bytes that it could save.
  private static final int MIN_COMPRESSED_BYTES = 512;
  private static final int MAX_FRAMES_SKIPPED = 64;

  /** Where frames go. Those of one block come in a row. */
  interface Sink {
    void write(int partition, byte[] bytes, int offset, int length) throws IOException;
  }

  private final Frames frames;
  private final Sink sink;
  private int partition;
  private int filled;
  private long blockBytes;

  // Each frame that does not shrink doubles how many are stored without trying.
  private int framesToSkip;
  private int nextSkip = 1;

  FrameOutput(Frames frames, Sink sink) {
    this.frames = frames;
    this.sink = sink;
  }

  /** Returns the block's length as stored. */
  long writeBlock(PartitionBuffers buffers, int partition) throws IOException {
    this.partition = partition;
    blockBytes = 0;
    buffers.copyTo(partition, this);
    if (filled > 0) {
      endFrame();
    }
    return blockBytes;
  }

  @Override
  public void write(int value) throws IOException {
    write(new byte[] {(byte) value}, 0, 1);
  }

  @Override
  public void write(byte[] bytes, int offset, int length) throws IOException {
    int done = 0;
    while (done < length) {
      int part = Math.min(length - done, Frames.MAX_RAW_BYTES - filled);
      System.arraycopy(bytes, offset + done, frames.raw, Frames.HEADER_BYTES + filled, part);
      filled += part;
      done += part;
      if (filled == Frames.MAX_RAW_BYTES) {
        endFrame();
      }
    }
  }

  private void endFrame() throws IOException {
    int compressed = compress();
    byte[] frame = compressed < 0 ? frames.raw : frames.stored;
    int length = frames.encrypt(frame, Frames.HEADER_BYTES, compressed < 0 ? filled : compressed);
    int header = length << 1 | (compressed < 0 ? 0 : 1);
    frame[0] = (byte) (header >>> 16);
    frame[1] = (byte) (header >>> 8);
    frame[2] = (byte) header;
    sink.write(partition, frame, 0, Frames.HEADER_BYTES + length);
    blockBytes += Frames.HEADER_BYTES + length;
    filled = 0;
  }

  /** Returns -1 unless that saves an eighth. */
  private int compress() throws IOException {
    if (frames.codec == null || filled < MIN_COMPRESSED_BYTES) {
      return -1;
    }
    if (framesToSkip > 0) {
      framesToSkip--;
      return -1;
    }
    int length =
        frames.codec.compress(
            frames.raw, Frames.HEADER_BYTES, filled, frames.stored, Frames.HEADER_BYTES);
    if (length >= 0 && length <= filled - filled / 8) {
      nextSkip = 1;
      return length;
    }
    framesToSkip = nextSkip;
    nextSkip = Math.min(2 * nextSkip, MAX_FRAMES_SKIPPED);
    return -1;
  }
}
