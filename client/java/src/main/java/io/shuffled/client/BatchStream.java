package io.shuffled.client;

import io.shuffled.v1.Batch;
import io.shuffled.v1.Cursor;
import io.shuffled.v1.ErrorCode;
import io.shuffled.v1.FetchRequest;
import io.shuffled.v1.FetchRequest.Source;
import io.shuffled.v1.FetchRequest.Start;
import io.shuffled.v1.FetchResponse;
import io.shuffled.v1.ShuffleServiceGrpc;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Iterator;
import java.util.List;

/** The batches of one fetch. It returns regions to the daemon, and resumes after a restart. */
final class BatchStream implements AutoCloseable {
  private final Connector connector;
  private final ClientOptions options;
  private final Patience patience;
  private final Iterator<Start> requests;

  // Null after the last. It asks for the last batch again until the next one is wanted.
  private Start.Builder start;
  private int firstMap;
  private int firstSource;
  // For each of the request's sources, where its maps end among the request's.
  private int[] sourceEnds = {};
  private int sourcesLeft;
  private int source;
  private Window window;
  private Call<FetchRequest, FetchResponse> call;
  private FetchResponse response;
  private int nextBatch;
  private final FetchRequest.Builder releases = FetchRequest.newBuilder();
  private Cursor lastBatchEnd;
  private ByteBuffer data;
  private long waitedNanos;

  BatchStream(Connector connector, ClientOptions options, List<Start> requests) throws IOException {
    this.connector = connector;
    this.options = options;
    this.patience = new Patience(options, true);
    this.requests = requests.iterator();
    openNextRequest();
  }

  static ShuffledException misfit() {
    return ShuffledException.ofDaemon(
        ErrorCode.ERROR_CODE_INTERNAL, "the daemon sent a batch that does not fit the request");
  }

  /** For each source, the number of maps up to its last. */
  static int[] endsOf(List<Source> sources) {
    int[] ends = new int[sources.size()];
    for (int i = 0; i < ends.length; i++) {
      ends[i] = (i == 0 ? 0 : ends[i - 1]) + sources.get(i).getMapIdsCount();
    }
    return ends;
  }

  /** Gives up the batch before, and returns null after the last. */
  Batch next() throws IOException {
    long started = System.nanoTime();
    patience.noteProgress(true);
    if (lastBatchEnd != null) {
      passLastBatch();
    }
    try {
      while (start != null) {
        try {
          if (awaitBatch()) {
            return take(response.getBatches(nextBatch++));
          }
        } catch (ShuffledException failure) {
          close();
          patience.pause(
              failure, ErrorCode.ERROR_CODE_UNAVAILABLE, ErrorCode.ERROR_CODE_RESOURCE_EXHAUSTED);
          open();
          continue;
        }
        finishRequest();
      }
      return null;
    } finally {
      waitedNanos += System.nanoTime() - started;
    }
  }

  /**
   * Asks for the last batch again, less the pieces that were read, with the daemon checking too.
   * False if it does so already.
   */
  boolean repeatVerified(List<Integer> readChecksums) throws IOException {
    if (!start.getClientVerifies()) {
      return false;
    }
    close();
    start.setClientVerifies(false).addAllSkippedChecksums(readChecksums).setSkippedSource(source);
    lastBatchEnd = null;
    open();
    return true;
  }

  /** The position among all maps of the one that the last batch counts from. */
  int firstMap() {
    return firstMap;
  }

  /** The position among all sources of the last batch's. */
  int source() {
    return firstSource + source;
  }

  /** The bytes of the last batch. */
  ByteBuffer data() {
    return data;
  }

  long waitedNanos() {
    return waitedNanos;
  }

  @Override
  public void close() {
    if (call != null) {
      call.close();
      call = null;
    }
  }

  private void passLastBatch() {
    if (start.getAnyOrder()) {
      start.getSourcesBuilder(source).setResumeAt(lastBatchEnd);
    }
    // All before this one has been read.
    if (source == 0 || start.getResumeAt().getMapIndex() >= sourceEnds[source - 1]) {
      start.setResumeAt(lastBatchEnd);
    }
    start.clearSkippedChecksums();
    if (lastBatchEnd.getMapIndex() == sourceEnds[source]) {
      sourcesLeft--;
    }
    lastBatchEnd = null;
  }

  private void openNextRequest() throws IOException {
    start = requests.hasNext() ? requests.next().toBuilder() : null;
    if (start != null) {
      firstMap += sourceEnds.length == 0 ? 0 : sourceEnds[sourceEnds.length - 1];
      firstSource += sourceEnds.length;
      sourceEnds = endsOf(start.getSourcesList());
      sourcesLeft = sourceEnds.length;
      start.setTimeoutMs(options.timeoutMillis());
      start.setRetryForMs(ClientOptions.millisIn(options.retryFor()));
      open();
    }
  }

  // Asks for whatever has not been read yet.
  private void open() throws IOException {
    Connector.Session session = patience.retry(() -> connector.session(patience));
    window = session.window;
    call = window == null ? null : window.idleFetches.take();
    if (call == null) {
      call = session.connection.start(ShuffleServiceGrpc.getFetchMethod());
    }
    response = FetchResponse.getDefaultInstance();
    nextBatch = 0;
    releases.clear();
    try {
      call.send(FetchRequest.newBuilder().setStart(start.setWindowId(session.windowId())).build());
    } catch (ShuffledException tooLarge) {
      close();
      throw tooLarge;
    }
  }

  // False once the request is complete.
  private boolean awaitBatch() throws IOException {
    while (nextBatch == response.getBatchesCount()) {
      if (response.hasError()) {
        throw new ShuffledException(response.getError());
      }
      releaseRegions();
      if (response.getComplete()) {
        return false;
      }
      response = call.receive(patience);
      nextBatch = 0;
    }
    return true;
  }

  private Batch take(Batch batch) throws ShuffledException {
    int pieces = batch.getLengthsCount();
    if (batch.getMapIndexesCount() != pieces
        || batch.getPartitionsCount() != pieces
        || batch.getChecksumsCount() != pieces
        || (batch.hasRegion() && window == null)) {
      throw misfit();
    }
    source = sourceBefore(batch.getNext());
    if (batch.hasRegion()) {
      data = window.view(batch.getRegion());
      releases.addReleasedOffsets(batch.getRegion().getOffset());
    } else {
      data = ByteBuffer.wrap(batch.getData().toByteArray());
    }
    lastBatchEnd = batch.getNext();
    return batch;
  }

  private int sourceBefore(Cursor end) throws ShuffledException {
    boolean isInMap = end.getPartition() != start.getPartitionBegin() || end.getOffset() != 0;
    int found = Arrays.binarySearch(sourceEnds, end.getMapIndex() + (isInMap ? 1 : 0));
    int index = found >= 0 ? found : -found - 1;
    if (index == sourceEnds.length) {
      throw misfit();
    }
    return index;
  }

  private void releaseRegions() throws IOException {
    if (releases.getReleasedOffsetsCount() > 0) {
      call.send(releases.build());
      releases.clear();
    }
  }

  private void finishRequest() throws IOException {
    if (sourcesLeft != 0) {
      throw ShuffledException.ofDaemon(
          ErrorCode.ERROR_CODE_INTERNAL, "the daemon ended the fetch before its last block");
    }
    if (window != null) {
      window.idleFetches.put(call);
      call = null;
    }
    close();
    openNextRequest();
  }
}
