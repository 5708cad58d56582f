import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.IntSupplier;

/**
 * The reducers' side of one service. It answers each line of its input with one line.
 *
 * <pre>
 *   store BLOCK_BYTES MAPS PARTITIONS        prints the new shuffle's id
 *   fetch SHUFFLE WIDTH MILLISECONDS         prints the bytes and the seconds
 *   pass SHUFFLE WIDTH MILLISECONDS          likewise, but ends early at the last partition
 * </pre>
 *
 * <p>A request takes one partition of every map.
 */
abstract class Reader {
  abstract void store(Shape shape) throws Exception;

  /**
   * Fetches partitions until {@code next} gives -1, checks every byte, and returns how many there
   * were. {@code width} is the number of threads or connections.
   */
  abstract long fetch(Shape shape, int width, IntSupplier next) throws Exception;

  final void serve() throws Exception {
    List<Shape> shapes = new ArrayList<>();
    // It goes on from run to run, so that no run finds its blocks in the processor's cache.
    AtomicInteger turn = new AtomicInteger();
    BufferedReader in =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = in.readLine(); line != null; line = in.readLine()) {
      int[] numbers = Arrays.stream(line.split(" ")).skip(1).mapToInt(Integer::parseInt).toArray();
      if (line.startsWith("store")) {
        Shape shape = new Shape(shapes.size(), numbers[0], numbers[1], numbers[2]);
        shapes.add(shape);
        store(shape);
        System.out.println(shape.shuffle);
        continue;
      }
      Shape shape = shapes.get(numbers[0]);
      long started = System.nanoTime();
      long end = started + numbers[2] * 1_000_000L;
      AtomicInteger once = new AtomicInteger();
      IntSupplier order =
          line.startsWith("pass")
              ? () -> below(once.getAndIncrement(), shape.partitions)
              : () -> turn.getAndIncrement() % shape.partitions;
      IntSupplier next = () -> System.nanoTime() < end ? order.getAsInt() : -1;
      long bytes = fetch(shape, numbers[1], next);
      System.out.println(bytes + " " + (System.nanoTime() - started) / 1e9);
    }
    System.exit(0);
  }

  private static int below(int number, int limit) {
    return number < limit ? number : -1;
  }
}
