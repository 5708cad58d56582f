package org.apache.spark.shuffle.shuffled;

import java.io.IOException;
import java.util.NoSuchElementException;
import org.apache.spark.TaskContext;
import org.apache.spark.serializer.Serializer;
import org.apache.spark.serializer.SerializerInstance;
import org.apache.spark.shuffle.ShuffleReadMetricsReporter;
import org.apache.spark.sql.catalyst.expressions.UnsafeRow;
import org.apache.spark.unsafe.Platform;
import scala.Product2;
import scala.Tuple2;
import scala.collection.AbstractIterator;
import scala.collection.Iterator;

/** Reads back what a {@link RecordSink} wrote. */
abstract class Records extends AbstractIterator<Product2<Object, Object>> {
  final FrameInput input;
  private final TaskContext context;
  private final ShuffleReadMetricsReporter metrics;
  private boolean isFinished;

  private Records(FrameInput input, TaskContext context, ShuffleReadMetricsReporter metrics) {
    this.input = input;
    this.context = context;
    this.metrics = metrics;
  }

  static Records of(
      Serializer serializer,
      FrameInput input,
      TaskContext context,
      ShuffleReadMetricsReporter metrics) {
    return RowFormat.isOf(serializer)
        ? new Rows(new RowFormat(serializer), input, context, metrics)
        : new Streams(serializer.newInstance(), input, context, metrics);
  }

  /** Leaves the last record as it is, since callers look ahead while they use it. */
  abstract boolean hasRecord() throws IOException;

  abstract Product2<Object, Object> readRecord() throws IOException;

  @Override
  public final boolean hasNext() {
    try {
      if (!isFinished && !hasRecord()) {
        isFinished = true;
        context.taskMetrics().mergeShuffleReadMetrics();
      }
    } catch (IOException failure) {
      throw Unchecked.raise(failure);
    }
    return !isFinished;
  }

  @Override
  public final Product2<Object, Object> next() {
    if (!hasNext()) {
      throw new NoSuchElementException("there are no more records");
    }
    metrics.incRecordsRead(1);
    try {
      return readRecord();
    } catch (IOException failure) {
      throw Unchecked.raise(failure);
    }
  }

  private static final class Rows extends Records {
    private final UnsafeRow row;
    private final Tuple2<Object, Object> record;
    private byte[] bytes = new byte[1024];

    Rows(
        RowFormat format,
        FrameInput input,
        TaskContext context,
        ShuffleReadMetricsReporter metrics) {
      super(input, context, metrics);
      row = new UnsafeRow(format.fieldCount());
      record = new Tuple2<>(0, row);
    }

    @Override
    boolean hasRecord() throws IOException {
      return input.hasMore();
    }

    @Override
    Product2<Object, Object> readRecord() throws IOException {
      int length = input.readLength();
      if (length > bytes.length) {
        bytes = new byte[length];
      }
      input.readFully(bytes, length);
      row.pointTo(bytes, Platform.BYTE_ARRAY_OFFSET, length);
      return record;
    }
  }

  static final class Bytes extends Records {
    Bytes(FrameInput input, TaskContext context, ShuffleReadMetricsReporter metrics) {
      super(input, context, metrics);
    }

    @Override
    boolean hasRecord() throws IOException {
      return input.hasMore();
    }

    @Override
    Product2<Object, Object> readRecord() throws IOException {
      return new Tuple2<>(readArray(), readArray());
    }

    private byte[] readArray() throws IOException {
      int length = input.readLength();
      if (length == -1) {
        return null;
      }
      byte[] bytes = new byte[length];
      input.readFully(bytes, length);
      return bytes;
    }
  }

  private static final class Streams extends Records {
    private final SerializerInstance serializer;
    private Iterator<Tuple2<Object, Object>> stream;

    Streams(
        SerializerInstance serializer,
        FrameInput input,
        TaskContext context,
        ShuffleReadMetricsReporter metrics) {
      super(input, context, metrics);
      this.serializer = serializer;
    }

    @Override
    boolean hasRecord() throws IOException {
      while (stream == null || !stream.hasNext()) {
        if (stream != null && input.hasMore()) {
          throw FrameInput.malformed("the serializer stopped before their end");
        }
        if (!input.nextStream()) {
          return false;
        }
        stream = serializer.deserializeStream(input).asKeyValueIterator();
      }
      return true;
    }

    @Override
    Product2<Object, Object> readRecord() {
      return stream.next();
    }
  }
}
