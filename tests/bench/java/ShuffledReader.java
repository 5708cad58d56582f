import io.shuffled.client.ClientOptions;
import io.shuffled.client.Fetch;
import io.shuffled.client.Fetcher;
import io.shuffled.client.Publisher;
import io.shuffled.client.ShuffledClient;
import io.shuffled.v1.App;
import io.shuffled.v1.Location;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.function.IntSupplier;

/** Takes the sockets of the source's daemon and of the reader's. The client checks every piece. */
public final class ShuffledReader extends Reader {
  private static final App APP = App.newBuilder().setName("bench").build();

  private final ExecutorService threads = Executors.newCachedThreadPool();
  private final ShuffledClient writer;
  private final ShuffledClient reader;
  private final Location source;

  private ShuffledReader(String sourceSocket, String readerSocket) throws IOException {
    writer = ShuffledClient.connect(ClientOptions.defaults().withSocket(Path.of(sourceSocket)));
    reader = ShuffledClient.connect(ClientOptions.defaults().withSocket(Path.of(readerSocket)));
    source = writer.status().getLocation();
  }

  public static void main(String[] words) throws Exception {
    new ShuffledReader(words[0], words[1]).serve();
  }

  @Override
  void store(Shape shape) throws IOException {
    for (int map = 0; map < shape.maps; map++) {
      try (Publisher output = writer.startPublish(APP, shape.shuffle, map, shape.partitions)) {
        for (int partition = 0; partition < shape.partitions; partition++) {
          output.write(partition, shape.block(map, partition));
        }
        output.commit();
      }
    }
  }

  @Override
  long fetch(Shape shape, int width, IntSupplier next) throws Exception {
    Callable<Long> reducer =
        () -> {
          long bytes = 0;
          for (int partition = next.getAsInt(); partition >= 0; partition = next.getAsInt()) {
            bytes += read(shape, partition);
          }
          return bytes;
        };
    List<Future<Long>> results = threads.invokeAll(Collections.nCopies(width, reducer));
    long bytes = 0;
    for (Future<Long> result : results) {
      bytes += result.get();
    }
    return bytes;
  }

  private long read(Shape shape, int partition) throws IOException {
    Fetch fetch = new Fetch(APP, shape.shuffle, partition, partition + 1);
    for (int map = 0; map < shape.maps; map++) {
      fetch.add(source, map);
    }
    long bytes = 0;
    try (Fetcher blocks = reader.fetch(fetch)) {
      while (blocks.next()) {
        if (bytes % shape.blockBytes == 0
            && blocks.data().getLong(blocks.data().position())
                != Shape.stamp(bytes / shape.blockBytes, partition)) {
          throw new IOException("a block of map " + blocks.mapId() + " is not the one asked for");
        }
        bytes += blocks.data().remaining();
      }
    }
    if (bytes != (long) shape.maps * shape.blockBytes) {
      throw new IOException("partition " + partition + " has " + bytes + " bytes");
    }
    return bytes;
  }
}
