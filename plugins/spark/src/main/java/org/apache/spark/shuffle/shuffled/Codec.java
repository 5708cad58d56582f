package org.apache.spark.shuffle.shuffled;

import com.github.luben.zstd.ZstdCompressCtx;
import com.github.luben.zstd.ZstdDecompressCtx;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import net.jpountz.lz4.LZ4Factory;
import org.apache.spark.SparkConf;
import org.apache.spark.io.CompressionCodec;
import org.apache.spark.io.CompressionCodec$;
import org.apache.spark.io.LZ4CompressionCodec;
import org.apache.spark.io.ZStdCompressionCodec;

/** Compresses frames with the app's codec. One serves a whole task. */
interface Codec extends AutoCloseable {
  /** Returns the length written, or -1 if {@code to}, which holds twice the input, is too small. */
  int compress(byte[] from, int offset, int length, byte[] to, int toOffset) throws IOException;

  /** Returns the length written. */
  int decompress(byte[] from, int length, byte[] to) throws IOException;

  @Override
  default void close() {}

  /** Null when the app does not compress shuffles. */
  static Codec of(SparkConf conf) {
    if (!conf.getBoolean("spark.shuffle.compress", true)) {
      return null;
    }
    CompressionCodec chosen = CompressionCodec$.MODULE$.createCodec(conf);
    if (chosen.getClass() == LZ4CompressionCodec.class) {
      return new Lz4();
    }
    if (chosen.getClass() == ZStdCompressionCodec.class) {
      return new Zstd(conf.getInt("spark.io.compression.zstd.level", 1));
    }
    return new Streams(chosen);
  }

  final class Lz4 implements Codec {
    private static final LZ4Factory LZ4 = LZ4Factory.fastestInstance();

    @Override
    public int compress(byte[] from, int offset, int length, byte[] to, int toOffset) {
      return LZ4.fastCompressor().compress(from, offset, length, to, toOffset);
    }

    @Override
    public int decompress(byte[] from, int length, byte[] to) {
      return LZ4.safeDecompressor().decompress(from, 0, length, to, 0);
    }
  }

  final class Zstd implements Codec {
    private final ZstdCompressCtx compressor = new ZstdCompressCtx();
    private final ZstdDecompressCtx decompressor = new ZstdDecompressCtx();

    Zstd(int level) {
      compressor.setLevel(level);
    }

    @Override
    public int compress(byte[] from, int offset, int length, byte[] to, int toOffset) {
      return compressor.compressByteArray(to, toOffset, to.length - toOffset, from, offset, length);
    }

    @Override
    public int decompress(byte[] from, int length, byte[] to) {
      return decompressor.decompressByteArray(to, 0, to.length, from, 0, length);
    }

    @Override
    public void close() {
      compressor.close();
      decompressor.close();
    }
  }

  /** Any other codec, at the price of a stream for each frame. */
  final class Streams implements Codec {
    private final CompressionCodec codec;

    Streams(CompressionCodec codec) {
      this.codec = codec;
    }

    @Override
    public int compress(byte[] from, int offset, int length, byte[] to, int toOffset)
        throws IOException {
      ByteArrayOutputStream compressed = new ByteArrayOutputStream(length);
      try (OutputStream out = codec.compressedOutputStream(compressed)) {
        out.write(from, offset, length);
      }
      if (compressed.size() > to.length - toOffset) {
        return -1;
      }
      System.arraycopy(compressed.toByteArray(), 0, to, toOffset, compressed.size());
      return compressed.size();
    }

    @Override
    public int decompress(byte[] from, int length, byte[] to) throws IOException {
      try (InputStream in =
          codec.compressedInputStream(new ByteArrayInputStream(from, 0, length))) {
        return in.readNBytes(to, 0, to.length);
      }
    }
  }
}
