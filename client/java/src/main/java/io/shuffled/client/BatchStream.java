package io.shuffled.client;

import io.shuffled.v1.Batch;
import io.shuffled.v1.Cursor;
import io.shuffled.v1.ErrorCode;
import io.shuffled.v1.FetchRequest;
import io.shuffled.v1.FetchResponse;
import io.shuffled.v1.ShuffleServiceGrpc;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;

/** The batches of one fetch. It returns regions to the daemon, and resumes after a restart. */
final class BatchStream implements AutoCloseable {
  private final Connector connector;
  private final int mapCount;
  private final Patience patience;

  private FetchRequest.Start start;
  private Window window;
  private Call<FetchRequest, FetchResponse> call;
  private FetchResponse response;
  private int nextBatch;
  private final FetchRequest.Builder releases = FetchRequest.newBuilder();
  private Cursor position;
  private Cursor lastBatchStart;
  private ByteBuffer data;
  private boolean isFinished;
  private long waitedNanos;

  BatchStream(Connector connector, ClientOptions options, FetchRequest.Start start, int mapCount)
      throws IOException {
    this.connector = connector;
    this.start = start.toBuilder().setRetryForMs(options.retryForMillis()).build();
    this.mapCount = mapCount;
    // The daemon enforces a fetch's timeout, and knows whom to blame, so it gets a little longer.
    Duration limit = Duration.ofMillis(start.getTimeoutMs()).plusSeconds(1);
    this.patience = new Patience(start.getTimeoutMs() > 0 ? options.within(limit) : options);
    this.position = Cursor.newBuilder().setPartition(start.getPartitionBegin()).build();
    open();
  }

  static ShuffledException misfit() {
    return ShuffledException.ofDaemon(
        ErrorCode.ERROR_CODE_INTERNAL, "the daemon sent a batch that does not fit the request");
  }

  /** Gives up the batch before, and returns null after the last. */
  Batch next() throws IOException {
    long started = System.nanoTime();
    patience.restart();
    try {
      while (!isFinished) {
        try {
          return read();
        } catch (ShuffledException failure) {
          close();
          patience.pauseIfPassing(failure);
          open();
        }
      }
      return null;
    } finally {
      waitedNanos += System.nanoTime() - started;
    }
  }

  /**
   * Goes back to the start of the last batch, and has the daemon check each piece from there on.
   */
  void repeatVerified() throws IOException {
    close();
    start = start.toBuilder().setClientVerifies(false).build();
    position = lastBatchStart;
    patience.restart();
    open();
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
      call.send(
          FetchRequest.newBuilder()
              .setStart(start.toBuilder().setWindowId(session.windowId()).setResumeAt(position))
              .build());
    } catch (ShuffledException tooLarge) {
      close();
      throw tooLarge;
    }
  }

  private Batch read() throws IOException {
    while (nextBatch == response.getBatchesCount()) {
      if (response.hasError()) {
        throw new ShuffledException(response.getError());
      }
      releaseRegions();
      if (response.getComplete()) {
        finish();
        return null;
      }
      response = call.receive(patience);
      nextBatch = 0;
    }
    Batch batch = response.getBatches(nextBatch++);
    int pieces = batch.getLengthsCount();
    if (batch.getMapIndexesCount() != pieces
        || batch.getPartitionsCount() != pieces
        || batch.getChecksumsCount() != pieces
        || (batch.hasRegion() && window == null)) {
      throw misfit();
    }
    if (batch.hasRegion()) {
      data = window.view(batch.getRegion());
      releases.addReleasedOffsets(batch.getRegion().getOffset());
    } else {
      data = ByteBuffer.wrap(batch.getData().toByteArray());
    }
    lastBatchStart = position;
    position = batch.getNext();
    return batch;
  }

  private void releaseRegions() throws IOException {
    if (releases.getReleasedOffsetsCount() > 0) {
      call.send(releases.build());
      releases.clear();
    }
  }

  private void finish() throws IOException {
    if (position.getMapIndex() != mapCount
        && start.getPartitionBegin() != start.getPartitionEnd()) {
      throw ShuffledException.ofDaemon(
          ErrorCode.ERROR_CODE_INTERNAL, "the daemon ended the fetch before its last block");
    }
    if (window != null) {
      window.idleFetches.put(call);
      call = null;
    }
    close();
    isFinished = true;
  }
}
