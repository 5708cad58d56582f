package org.apache.spark.shuffle.shuffled;

import java.io.OutputStream;
import java.util.Objects;
import org.apache.spark.serializer.SerializationStream;
import org.apache.spark.serializer.Serializer;
import org.apache.spark.serializer.SerializerInstance;
import org.apache.spark.sql.catalyst.expressions.UnsafeRow;
import org.apache.spark.unsafe.Platform;
import scala.reflect.ClassTag;

/** Serializes records into their partitions' buffers, in the cheapest way that a serializer has. */
abstract class RecordSink {
  private static final ClassTag<Object> ANY = scala.reflect.ClassTag$.MODULE$.AnyRef();

  /** The record may be reused once this returns. */
  abstract void write(int partition, Object key, Object value);

  /** No more comes at all. */
  void end() {}

  /** No more comes for this partition. */
  void endPartition(int partition) {}

  void close() {}

  static RecordSink of(Serializer serializer, PartitionBuffers buffers, int partitions) {
    if (RowFormat.isOf(serializer)) {
      return new Rows(new RowFormat(serializer), buffers);
    }
    return serializer.supportsRelocationOfSerializedObjects()
        ? new OneStream(serializer.newInstance(), buffers)
        : new StreamPerPartition(serializer.newInstance(), buffers, partitions);
  }

  /** Spark SQL's rows are bytes already. Their key is the partition, and is not stored. */
  private static final class Rows extends RecordSink {
    private final RowFormat format;
    private final PartitionBuffers buffers;
    private long dataBytes;

    Rows(RowFormat format, PartitionBuffers buffers) {
      this.format = format;
      this.buffers = buffers;
    }

    @Override
    void write(int partition, Object key, Object value) {
      UnsafeRow row = (UnsafeRow) value;
      buffers.appendSized(
          partition, row.getBaseObject(), row.getBaseOffset(), row.getSizeInBytes());
      dataBytes += row.getSizeInBytes();
    }

    @Override
    void end() {
      format.addDataSize(dataBytes);
    }
  }

  /** The key and the value are byte arrays. Either may be null. */
  static final class Bytes extends RecordSink {
    private final PartitionBuffers buffers;

    Bytes(PartitionBuffers buffers) {
      this.buffers = buffers;
    }

    @Override
    void write(int partition, Object key, Object value) {
      buffers.appendSized(partition, (byte[]) key);
      buffers.appendSized(partition, (byte[]) value);
    }
  }

  /** For serializers whose records can be read in any order. */
  private static final class OneStream extends RecordSink {
    private final Target target;
    private final SerializationStream stream;

    OneStream(SerializerInstance serializer, PartitionBuffers buffers) {
      target = new Target(buffers, Target.NOWHERE);
      stream = serializer.serializeStream(target);
    }

    @Override
    void write(int partition, Object key, Object value) {
      target.partition = partition;
      stream.writeKey(key, ANY).writeValue(value, ANY);
      stream.flush();
    }

    @Override
    void close() {
      target.partition = Target.NOWHERE;
      stream.close();
    }
  }

  /** For the others. Each block is one whole stream. */
  private static final class StreamPerPartition extends RecordSink {
    private final SerializerInstance serializer;
    private final PartitionBuffers buffers;
    private final SerializationStream[] streams;

    StreamPerPartition(SerializerInstance serializer, PartitionBuffers buffers, int partitions) {
      this.serializer = serializer;
      this.buffers = buffers;
      this.streams = new SerializationStream[partitions];
    }

    @Override
    void write(int partition, Object key, Object value) {
      if (streams[partition] == null) {
        streams[partition] = serializer.serializeStream(new Target(buffers, partition));
      }
      streams[partition].writeKey(key, ANY).writeValue(value, ANY);
    }

    @Override
    void end() {
      for (int partition = 0; partition < streams.length; partition++) {
        endPartition(partition);
      }
    }

    @Override
    void endPartition(int partition) {
      if (streams[partition] != null) {
        streams[partition].close();
        streams[partition] = null;
      }
    }
  }

  private static final class Target extends OutputStream {
    static final int NOWHERE = -1;

    private final PartitionBuffers buffers;
    int partition;

    Target(PartitionBuffers buffers, int partition) {
      this.buffers = buffers;
      this.partition = partition;
    }

    @Override
    public void write(int value) {
      if (partition != NOWHERE) {
        buffers.appendByte(partition, value);
      }
    }

    @Override
    public void write(byte[] bytes, int offset, int length) {
      Objects.checkFromIndexSize(offset, length, bytes.length);
      if (partition != NOWHERE) {
        buffers.append(partition, bytes, (long) Platform.BYTE_ARRAY_OFFSET + offset, length);
      }
    }
  }
}
