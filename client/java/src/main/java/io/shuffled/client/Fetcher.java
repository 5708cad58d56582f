package io.shuffled.client;

import io.shuffled.v1.Batch;
import io.shuffled.v1.Cursor;
import io.shuffled.v1.Error;
import io.shuffled.v1.ErrorCode;
import io.shuffled.v1.ErrorScope;
import io.shuffled.v1.FetchRequest.Source;
import io.shuffled.v1.FetchRequest.Start;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Collectors;
import java.util.zip.CRC32C;

/**
 * Steps through the blocks of a {@link Fetch} in chunks, from one thread at a time: map by map,
 * unless any order will do, and partitions rising. A block is one or more chunks in a row, an empty
 * block too. Each chunk has been checked against its checksums. Closing it early is fine.
 */
public final class Fetcher implements AutoCloseable {
  private final Start start;
  private final BatchStream batches;
  private final long[] mapIds;
  private final List<Source> sources;
  private final int[] sourceEnds;
  // Where each source goes on when its turn comes.
  private final int[] nextMaps;
  private final int[] nextPartitions;
  private final CRC32C checksum = new CRC32C();
  private IOException failure;

  private Batch batch = Batch.getDefaultInstance();
  private ByteBuffer data;
  private int piece;
  private int pieceOffset;
  private int source;
  private int endMap;
  // Of the last chunk. Before the first, the block before the first has ended.
  private int mapIndex;
  private int partition;
  private boolean endsBlock = true;

  Fetcher(Connector connector, ClientOptions options, List<Start> requests) throws IOException {
    start = requests.isEmpty() ? Start.getDefaultInstance() : requests.get(0);
    partition = start.getPartitionBegin() - 1;
    sources =
        requests.stream()
            .flatMap(one -> one.getSourcesList().stream())
            .collect(Collectors.toList());
    sourceEnds = BatchStream.endsOf(sources);
    nextMaps = new int[sources.size()];
    nextPartitions = new int[sources.size()];
    Arrays.fill(nextPartitions, start.getPartitionBegin());
    mapIds = new long[sources.isEmpty() ? 0 : sourceEnds[sources.size() - 1]];
    int index = 0;
    for (int at = 0; at < sources.size(); at++) {
      nextMaps[at] = index;
      for (int i = 0; i < sources.get(at).getMapIdsCount(); i++) {
        mapIds[index++] = sources.get(at).getMapIds(i);
      }
    }
    endMap = sources.isEmpty() ? 0 : sourceEnds[0];
    batches = new BatchStream(connector, options, requests);
  }

  /** Moves to the next chunk, or returns false after the last. A failure is final. */
  public boolean next() throws IOException {
    if (failure != null) {
      throw failure;
    }
    try {
      if (endsBlock && mapIndex < endMap && ++partition == start.getPartitionEnd()) {
        mapIndex++;
        partition = start.getPartitionBegin();
      }
      while (!takeChunk()) {
        Batch following = batches.next();
        if (following == null) {
          return false;
        }
        turnTo(batches.source());
        batch = following;
        piece = 0;
        pieceOffset = 0;
      }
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
    return endsBlock;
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

  private void turnTo(int other) throws ShuffledException {
    if (other == source) {
      return;
    }
    if (!endsBlock || (!start.getAnyOrder() && (other != source + 1 || mapIndex != endMap))) {
      throw BatchStream.misfit();
    }
    nextMaps[source] = mapIndex;
    nextPartitions[source] = partition;
    source = other;
    mapIndex = nextMaps[source];
    partition = nextPartitions[source];
    endMap = sourceEnds[source];
  }

  // Above 0 if the block is after the present one.
  private int placeOf(int batchMap, int batchPartition) {
    int map = batches.firstMap() + batchMap;
    return map == mapIndex ? batchPartition - partition : map - mapIndex;
  }

  // A block's pieces lie back to back, so those in one batch make one chunk. The blocks that a
  // batch passes over are empty. Returns false if it takes another batch.
  private boolean takeChunk() throws IOException {
    int pieces = batch.getLengthsCount();
    Cursor end = batch.getNext();
    int place =
        piece < pieces
            ? placeOf(batch.getMapIndexes(piece), batch.getPartitions(piece))
            : placeOf(end.getMapIndex(), end.getPartition());
    if (piece == pieces && (place <= 0 || mapIndex == endMap)) {
      return false;
    }
    if (place < 0 || mapIndex == endMap || (place > 0 && !endsBlock)) {
      throw BatchStream.misfit();
    }
    data = batches.data();
    int firstPiece = piece;
    int chunkOffset = pieceOffset;
    for (;
        piece < pieces && placeOf(batch.getMapIndexes(piece), batch.getPartitions(piece)) == 0;
        piece++) {
      int length = batch.getLengths(piece);
      if (length < 0 || length > data.capacity() - pieceOffset) {
        throw BatchStream.misfit();
      }
      checksum.reset();
      checksum.update(data.limit(pieceOffset + length).position(pieceOffset));
      if ((int) checksum.getValue() != batch.getChecksums(piece)) {
        // No daemon knows of a mismatch that is found here. One that finds it logs it, under an id.
        if (!batches.repeatVerified(batch.getChecksumsList().subList(0, firstPiece))) {
          throw damaged();
        }
        return false;
      }
      pieceOffset += length;
    }
    data.limit(pieceOffset).position(chunkOffset);
    endsBlock = place > 0 || piece < pieces || end.getOffset() == 0;
    return true;
  }

  private ShuffledException damaged() {
    return new ShuffledException(
        Error.newBuilder()
            .setCode(ErrorCode.ERROR_CODE_DATA_LOSS)
            .setScope(ErrorScope.ERROR_SCOPE_OUTPUT)
            .setLocation(sources.get(source).getLocation())
            .setMapId(mapId())
            .setMessage(
                String.format(
                    "partition %d of map %d of shuffle %d does not match its checksum",
                    partition, mapId(), start.getShuffleId()))
            .build());
  }
}
