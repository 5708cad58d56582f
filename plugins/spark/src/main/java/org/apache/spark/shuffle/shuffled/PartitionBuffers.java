package org.apache.spark.shuffle.shuffled;

import java.io.IOException;
import java.io.OutputStream;
import java.lang.ref.SoftReference;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.ConcurrentLinkedDeque;
import org.apache.spark.unsafe.Platform;

/**
 * One growing buffer for each partition, as chains of chunks that are cut from pooled pages. A
 * partition costs no object, and an empty one no page.
 */
final class PartitionBuffers {
  // Under half of G1's smallest region, so that a page is never a humongous object.
  private static final int PAGE_BYTES = 256 << 10;
  private static final int MIN_CHUNK_BYTES = 256;
  // For all partitions together. It is half of the smallest write buffer.
  private static final int FIRST_CHUNKS_BYTES = 512 << 10;
  private static final int MAX_CHUNK_BYTES = 32 << 10;
  private static final int MAX_BYTES_BY_WORD = 512;
  // Softly held, since Spark does not account for pages that no task is using.
  private static final Deque<SoftReference<byte[]>> POOL = new ConcurrentLinkedDeque<>();

  // The fields of a chunk in `chunks`. A chunk is named by where its fields start, and 0 is none.
  private static final int PAGE = 0;
  private static final int START = 1;
  private static final int END = 2;
  private static final int NEXT = 3;
  private static final int FIELDS = 4;

  private final List<byte[]> pages = new ArrayList<>();
  private final int firstChunkBytes;
  private int pageUsed = PAGE_BYTES;
  private int[] chunks = new int[256 * FIELDS];
  private int chunksUsed = FIELDS;

  // By partition.
  private final int[] firstChunk;
  private final int[] lastChunk;
  private final byte[][] page;
  private final int[] position;
  private final int[] limit;

  PartitionBuffers(int partitions) {
    // An odd size keeps the partitions' ends from sharing a few sets of the processor's cache.
    firstChunkBytes = Math.max(MIN_CHUNK_BYTES, FIRST_CHUNKS_BYTES / (partitions + 127)) | 1;
    firstChunk = new int[partitions];
    lastChunk = new int[partitions];
    page = new byte[partitions][];
    position = new int[partitions];
    limit = new int[partitions];
  }

  /** The memory held. */
  long bytes() {
    return (long) pages.size() * PAGE_BYTES;
  }

  int partitions() {
    return firstChunk.length;
  }

  /** Appends memory that is addressed as {@link Platform} does. */
  void append(int partition, Object base, long offset, int length) {
    int done = 0;
    while (done < length) {
      if (position[partition] == limit[partition]) {
        addChunk(partition);
      }
      int at = position[partition];
      int part = Math.min(length - done, limit[partition] - at);
      Platform.copyMemory(
          base, offset + done, page[partition], Platform.BYTE_ARRAY_OFFSET + at, part);
      position[partition] = at + part;
      done += part;
    }
  }

  /** Appends a number that is not negative: seven bits in each byte, the lowest first. */
  private void appendNumber(int partition, int number) {
    int rest = number;
    for (; rest > 0x7f; rest >>>= 7) {
      appendByte(partition, rest | 0x80);
    }
    appendByte(partition, rest);
  }

  /** Appends the length plus 1, which leaves 0 to stand for null, and then the memory. */
  void appendSized(int partition, Object base, long offset, int length) {
    appendNumber(partition, length + 1);
    int at = position[partition];
    if (length > limit[partition] - at) {
      append(partition, base, offset, length);
      return;
    }
    byte[] to = page[partition];
    long start = Platform.BYTE_ARRAY_OFFSET + at;
    if (length <= MAX_BYTES_BY_WORD && (length & (Long.BYTES - 1)) == 0) {
      // A row was just written word by word. A wider load would wait for those stores, and so for
      // the cache misses of the last row's copy.
      for (int done = 0; done < length; done += Long.BYTES) {
        Platform.putLong(to, start + done, Platform.getLong(base, offset + done));
      }
    } else {
      Platform.copyMemory(base, offset, to, start, length);
    }
    position[partition] = at + length;
  }

  /** The same for an array, which may be null. */
  void appendSized(int partition, byte[] bytes) {
    int at = position[partition];
    if (bytes == null) {
      appendNumber(partition, 0);
    } else if (bytes.length >= Math.min(0x7f, limit[partition] - at)) {
      appendSized(partition, bytes, Platform.BYTE_ARRAY_OFFSET, bytes.length);
    } else {
      byte[] to = page[partition];
      to[at] = (byte) (bytes.length + 1);
      System.arraycopy(bytes, 0, to, at + 1, bytes.length);
      position[partition] = at + 1 + bytes.length;
    }
  }

  void appendByte(int partition, int value) {
    if (position[partition] == limit[partition]) {
      addChunk(partition);
    }
    page[partition][position[partition]++] = (byte) value;
  }

  long size(int partition) {
    long size = 0;
    for (int chunk = firstChunk[partition]; chunk != 0; chunk = chunks[chunk + NEXT]) {
      size += length(partition, chunk);
    }
    return size;
  }

  void copyTo(int partition, OutputStream out) throws IOException {
    for (int chunk = firstChunk[partition]; chunk != 0; chunk = chunks[chunk + NEXT]) {
      out.write(pages.get(chunks[chunk + PAGE]), chunks[chunk + START], length(partition, chunk));
    }
  }

  private int length(int partition, int chunk) {
    int end = chunk == lastChunk[partition] ? position[partition] : chunks[chunk + END];
    return end - chunks[chunk + START];
  }

  /** Empties every buffer, and returns the pages to the pool. */
  void clear() {
    if (pages.isEmpty()) {
      return;
    }
    Arrays.fill(firstChunk, 0);
    Arrays.fill(lastChunk, 0);
    Arrays.fill(page, null);
    Arrays.fill(position, 0);
    Arrays.fill(limit, 0);
    pages.forEach(used -> POOL.push(new SoftReference<>(used)));
    pages.clear();
    pageUsed = PAGE_BYTES;
    chunksUsed = FIELDS;
  }

  private void addChunk(int partition) {
    if (pageUsed == PAGE_BYTES) {
      pages.add(takePage());
      pageUsed = 0;
    }
    if (chunksUsed == chunks.length) {
      chunks = Arrays.copyOf(chunks, 2 * chunks.length);
    }
    int chunk = chunksUsed;
    chunksUsed += FIELDS;
    int last = lastChunk[partition];
    int size = firstChunkBytes;
    if (last == 0) {
      firstChunk[partition] = chunk;
    } else {
      chunks[last + NEXT] = chunk;
      // Growing by half keeps the unused end of the last chunk under a third of the buffer.
      int grown = (chunks[last + END] - chunks[last + START]) * 3 / 2;
      size = Math.max(size, Math.min(grown, MAX_CHUNK_BYTES));
    }
    lastChunk[partition] = chunk;
    page[partition] = pages.get(pages.size() - 1);
    position[partition] = pageUsed;
    pageUsed = Math.min(pageUsed + size, PAGE_BYTES);
    limit[partition] = pageUsed;
    chunks[chunk + PAGE] = pages.size() - 1;
    chunks[chunk + START] = position[partition];
    chunks[chunk + END] = pageUsed;
    chunks[chunk + NEXT] = 0;
  }

  private static byte[] takePage() {
    for (SoftReference<byte[]> pooled = POOL.poll(); pooled != null; pooled = POOL.poll()) {
      byte[] kept = pooled.get();
      if (kept != null) {
        return kept;
      }
    }
    return new byte[PAGE_BYTES];
  }
}
