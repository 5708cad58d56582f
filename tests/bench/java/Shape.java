import java.nio.ByteBuffer;
import java.util.SplittableRandom;

/** One shuffle of equal blocks. Both services store the same bytes. */
final class Shape {
  final int shuffle;
  final int blockBytes;
  final int maps;
  final int partitions;
  private final byte[] filler;

  Shape(int shuffle, int blockBytes, int maps, int partitions) {
    this.shuffle = shuffle;
    this.blockBytes = blockBytes;
    this.maps = maps;
    this.partitions = partitions;
    filler = new byte[blockBytes];
    new SplittableRandom(shuffle).nextBytes(filler);
  }

  /** The first eight bytes of a block. */
  static long stamp(long map, int partition) {
    return map << Integer.SIZE | partition;
  }

  /** Valid until the next call. */
  byte[] block(int map, int partition) {
    ByteBuffer.wrap(filler).putLong(stamp(map, partition));
    return filler;
  }
}
