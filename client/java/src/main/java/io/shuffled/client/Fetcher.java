package io.shuffled.client;

import io.shuffled.v1.Batch;
import io.shuffled.v1.Cursor;
import io.shuffled.v1.Error;
import io.shuffled.v1.ErrorCode;
import io.shuffled.v1.ErrorScope;
import io.shuffled.v1.FetchRequest;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.zip.CRC32C;

/**
 * Steps through the blocks of a {@link Fetch} in chunks, from one thread at a time: map by map, and
 * partitions rising. A block is one or more chunks in a row, and an empty block has none. Each
 * chunk has been checked against its checksums. Closing it early is fine.
 */
public final class Fetcher implements AutoCloseable {
  private final FetchRequest.Start start;
  private final BatchStream batches;
  private final long[] mapIds;
  private final CRC32C checksum = new CRC32C();
  private IOException failure;

  private Batch batch = Batch.getDefaultInstance();
  private ByteBuffer data;
  private int piece;
  private int pieceOffset;
  private int mapIndex;
  private int partition;

  // The batch with the first mismatch. Its first pieces were handed out, and are sent again.
  private Batch mismatched;
  private int handedOut;
  private int skipped;

  Fetcher(Connector connector, ClientOptions options, FetchRequest.Start start) throws IOException {
    this.start = start;
    this.mapIds =
        new long
            [start.getSourcesList().stream().mapToInt(FetchRequest.Source::getMapIdsCount).sum()];
    int index = 0;
    for (FetchRequest.Source source : start.getSourcesList()) {
      for (int i = 0; i < source.getMapIdsCount(); i++) {
        mapIds[index++] = source.getMapIds(i);
      }
    }
    this.batches = new BatchStream(connector, options, start, mapIds.length);
  }

  /** Moves to the next chunk, or returns false after the last. A failure is final. */
  public boolean next() throws IOException {
    if (failure != null) {
      throw failure;
    }
    try {
      do {
        while (piece == batch.getLengthsCount()) {
          if (!nextBatch()) {
            return false;
          }
        }
      } while (!takeChunk());
      return true;
    } catch (IOException failed) {
      close();
      failure = failed;
      throw failed;
    }
  }

  /** The chunk, from its position to its limit. It is valid until the next call to this object. */
  public ByteBuffer data() {
    return data;
  }

  /** The position of the chunk's map among those that were added to the {@link Fetch}. */
  public int mapIndex() {
    return mapIndex;
  }

  public long mapId() {
    return mapIds[mapIndex];
  }

  public int partition() {
    return partition;
  }

  public boolean endsBlock() {
    Cursor next = batch.getNext();
    return piece < batch.getLengthsCount()
        || next.getOffset() == 0
        || next.getMapIndex() != mapIndex
        || next.getPartition() != partition;
  }

  /** The time spent waiting for daemons so far. */
  public long waitedNanos() {
    return batches.waitedNanos();
  }

  @Override
  public void close() {
    batches.close();
    if (failure == null) {
      failure = ShuffledException.ofRequest(ErrorCode.ERROR_CODE_CANCELLED, "the fetch is closed");
    }
  }

  private boolean nextBatch() throws IOException {
    Batch following = batches.next();
    if (following == null) {
      if (skipped < handedOut) {
        throw damaged();
      }
      return false;
    }
    batch = following;
    data = batches.data();
    piece = 0;
    pieceOffset = 0;
    for (; skipped < handedOut && piece < batch.getLengthsCount(); skipped++, piece++) {
      // A damaged output may be published anew, and must not be joined to what was handed out.
      if (batch.getChecksums(piece) != mismatched.getChecksums(skipped)) {
        throw damaged();
      }
      pieceOffset += mismatched.getLengths(skipped);
    }
    return true;
  }

  // A block's pieces lie back to back, so those in one batch make one chunk. Returns false if the
  // chunk has to come again.
  private boolean takeChunk() throws IOException {
    int nextMap = batch.getMapIndexes(piece);
    int nextPartition = batch.getPartitions(piece);
    if (nextMap < mapIndex
        || nextMap >= mapIds.length
        || (nextMap == mapIndex && nextPartition < partition)) {
      throw BatchStream.misfit();
    }
    mapIndex = nextMap;
    partition = nextPartition;
    int firstPiece = piece;
    int chunkOffset = pieceOffset;
    do {
      int length = batch.getLengths(piece);
      if (length < 0 || length > data.capacity() - pieceOffset) {
        throw BatchStream.misfit();
      }
      checksum.reset();
      checksum.update(data.limit(pieceOffset + length).position(pieceOffset));
      if ((int) checksum.getValue() != batch.getChecksums(piece)) {
        askAgainFrom(firstPiece);
        return false;
      }
      pieceOffset += length;
      piece++;
    } while (piece < batch.getLengthsCount()
        && batch.getMapIndexes(piece) == mapIndex
        && batch.getPartitions(piece) == partition);
    data.position(chunkOffset);
    return true;
  }

  // No daemon knows of a mismatch that is found here. One that finds it logs it, under an id.
  private void askAgainFrom(int firstPiece) throws IOException {
    if (mismatched != null) {
      throw damaged();
    }
    mismatched = batch;
    handedOut = firstPiece;
    piece = batch.getLengthsCount();
    batches.repeatVerified();
  }

  private ShuffledException damaged() {
    int source = 0;
    for (int index = mapIndex; index >= start.getSources(source).getMapIdsCount(); source++) {
      index -= start.getSources(source).getMapIdsCount();
    }
    return new ShuffledException(
        Error.newBuilder()
            .setCode(ErrorCode.ERROR_CODE_DATA_LOSS)
            .setScope(ErrorScope.ERROR_SCOPE_OUTPUT)
            .setLocation(start.getSources(source).getLocation())
            .setMapId(mapId())
            .setMessage(
                String.format(
                    "partition %d of map %d of shuffle %d does not match its checksum",
                    partition, mapId(), start.getShuffleId()))
            .build());
  }
}
