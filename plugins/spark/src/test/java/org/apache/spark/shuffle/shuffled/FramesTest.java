package org.apache.spark.shuffle.shuffled;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.ByteArrayOutputStream;
import java.io.EOFException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Random;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class FramesTest {
  private static final int FRAME = Frames.MAX_RAW_BYTES;
  private static final int PIECE = 64 << 10;

  private static byte[] noise(int length) {
    byte[] bytes = new byte[length];
    new Random(length).nextBytes(bytes);
    return bytes;
  }

  private static byte[] pattern(int length) {
    byte[] bytes = new byte[length];
    IntStream.range(0, length).forEach(at -> bytes[at] = (byte) (at % 23));
    return bytes;
  }

  private static void expectMalformed(Executable reading) {
    IOException failure = assertThrows(IOException.class, reading);
    assertFalse(failure instanceof EOFException, "a deserializer would take it for the end");
    assertTrue(failure.getMessage().contains("match their checksums"), failure.getMessage());
  }

  @ParameterizedTest
  @CsvSource({
    "none, false",
    "lz4, false",
    "zstd, false",
    "snappy, false",
    "none, true",
    "lz4, true"
  })
  void blocksComeBackWhereverTheyAreCut(String codec, boolean isEncrypted) throws IOException {
    byte[][] contents = {
      pattern(1),
      pattern(FRAME),
      pattern(FRAME + 1),
      noise(FRAME - 1),
      noise(3 * FRAME),
      pattern(600)
    };
    StoredBlocks stored = new StoredBlocks(codec, isEncrypted);
    stored.write(contents);
    for (int chunkBytes : new int[] {2, 4099, PIECE}) {
      FrameInput input = stored.read(chunkBytes, true);
      for (byte[] content : contents) {
        assertTrue(input.nextStream());
        assertArrayEquals(content, input.readAllBytes());
      }
      assertFalse(input.nextStream());
      assertEquals(Arrays.stream(contents).mapToLong(one -> one.length).sum(), input.bytesRead());
    }
  }

  @Test
  void aFrameIsItsDoubledLengthAndItsBytes() throws IOException {
    StoredBlocks stored = new StoredBlocks("lz4", false);
    stored.write(new byte[] {7, 8});
    assertArrayEquals(new byte[] {0, 0, 4, 7, 8}, stored.blocks.get(0));
  }

  @Test
  void onlyWhatIsLargeEnoughAndShrinksIsCompressed() throws IOException {
    StoredBlocks stored = new StoredBlocks("lz4", false);
    stored.write(pattern(511), pattern(512), noise(5000));
    assertEquals(Frames.HEADER_BYTES + 511, stored.blocks.get(0).length);
    assertTrue(stored.blocks.get(1).length < 100);
    assertEquals(Frames.HEADER_BYTES + 5000, stored.blocks.get(2).length);
  }

  @Test
  void compressionIsTriedAgainAfterALongRunOfNoise() throws IOException {
    StoredBlocks stored = new StoredBlocks("lz4", false);
    byte[][] contents = new byte[400][];
    Arrays.setAll(contents, at -> at < 300 ? noise(1000) : pattern(1000));
    stored.write(contents);
    assertTrue(stored.blocks.subList(300 + 64, 400).stream().allMatch(one -> one.length < 100));
  }

  @Test
  void anEncryptedFrameHidesItsBytesAndFitsOnePiece() throws IOException {
    StoredBlocks stored = new StoredBlocks("none", true);
    stored.write(new byte[FRAME]);
    byte[] block = stored.blocks.get(0);
    assertTrue(block.length <= PIECE);
    assertTrue(IntStream.range(0, block.length).filter(at -> block[at] == 0).count() < FRAME / 100);
  }

  @Test
  void aLengthAndItsRecordMayCrossFrames() throws IOException {
    byte[] content = noise(3 * FRAME);
    ByteBuffer.wrap(content).putInt(FRAME - 2, 0x85808001).put(3 * FRAME - 1, (byte) 0x80);
    StoredBlocks stored = new StoredBlocks("none", false);
    stored.write(content);
    FrameInput input = stored.read(PIECE, false);
    input.readFully(new byte[FRAME], FRAME - 2);
    assertEquals((1 << 21) + 4, input.readLength());
    byte[] record = new byte[2 * FRAME - 3];
    input.readFully(record, record.length);
    assertArrayEquals(Arrays.copyOfRange(content, FRAME + 2, 3 * FRAME - 1), record);
    expectMalformed(input::readLength);
  }

  @ParameterizedTest
  @CsvSource({
    // An empty frame, one that is too long, and blocks that end in a header and in a frame.
    "none, false, 0 0 0", "none, false, 127 0 0 1", "none, false, 0 0", "none, false, 0 0 6 1 2",
    // Frames that say that they are compressed, and are not.
    "none, false, 0 0 3 1", "lz4, false, 0 0 3 99", "zstd, false, 0 0 3 1",
        "snappy, false, 0 0 3 1",
    // A frame that decompresses to nothing, and one too short to have been encrypted.
    "lz4, false, 0 0 3 0", "none, true, 0 0 2 1"
  })
  void aMalformedBlockFailsTheReadAndNeverEndsIt(String codec, boolean isEncrypted, String bytes)
      throws IOException {
    ByteArrayOutputStream block = new ByteArrayOutputStream();
    Arrays.stream(bytes.split(" ")).mapToInt(Integer::parseInt).forEach(block::write);
    StoredBlocks stored = new StoredBlocks(codec, isEncrypted);
    stored.blocks.add(block.toByteArray());
    stored.write(noise(10));
    expectMalformed(stored.read(PIECE, false)::readAllBytes);
  }
}
