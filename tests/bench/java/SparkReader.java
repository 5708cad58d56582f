import java.io.BufferedOutputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;
import java.util.function.IntSupplier;
import java.util.zip.CRC32C;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.shuffle.BlockFetchingListener;
import org.apache.spark.network.shuffle.ExecutorDiskUtils;
import org.apache.spark.network.shuffle.ExternalBlockStoreClient;
import org.apache.spark.network.shuffle.protocol.ExecutorShuffleInfo;
import org.apache.spark.network.util.MapConfigProvider;
import org.apache.spark.network.util.TransportConf;

/**
 * Takes the service's port and a directory for the files. Requests are cut as a Spark reducer cuts
 * them, but the next partition's start before the last one's have ended.
 */
public final class SparkReader extends Reader {
  private static final String HOST = "127.0.0.1";
  private static final String EXECUTOR = "0";
  // The defaults of spark.reducer.maxSizeInFlight and spark.diskStore.subDirectories.
  private static final int BYTES_IN_FLIGHT = 48 << 20;
  private static final int SUBDIRECTORIES = 64;
  private static final ThreadLocal<CRC32C> CHECKSUM = ThreadLocal.withInitial(CRC32C::new);

  private final int port;
  private final String[] directories;
  private final Map<Integer, ExternalBlockStoreClient> clients = new HashMap<>();
  // By shuffle, map and partition.
  private final Map<Integer, int[][]> checksums = new ConcurrentHashMap<>();
  private volatile Throwable failure;

  private SparkReader(int port, String directory) {
    this.port = port;
    this.directories = new String[] {directory};
  }

  public static void main(String[] words) throws Exception {
    new SparkReader(Integer.parseInt(words[0]), words[1]).serve();
  }

  @Override
  void store(Shape shape) throws IOException {
    int[][] sums = new int[shape.maps][shape.partitions];
    for (int map = 0; map < shape.maps; map++) {
      String name = "shuffle_" + shape.shuffle + "_" + map + "_0";
      try (OutputStream data = create(name + ".data");
          DataOutputStream index = new DataOutputStream(create(name + ".index"))) {
        index.writeLong(0);
        for (int partition = 0; partition < shape.partitions; partition++) {
          byte[] block = shape.block(map, partition);
          data.write(block);
          index.writeLong((partition + 1L) * block.length);
          sums[map][partition] = checksumOf(ByteBuffer.wrap(block));
        }
      }
    }
    checksums.put(shape.shuffle, sums);
  }

  @Override
  long fetch(Shape shape, int width, IntSupplier next) throws Exception {
    ExternalBlockStoreClient client = clientWith(width);
    int most = Math.max(1, BYTES_IN_FLIGHT / shape.blockBytes);
    int perRequest = Math.max(1, most / 5);
    Semaphore room = new Semaphore(most);
    long bytes = 0;
    for (int partition = next.getAsInt(); partition >= 0; partition = next.getAsInt()) {
      for (int first = 0; first < shape.maps; first += perRequest) {
        String[] ids = new String[Math.min(perRequest, shape.maps - first)];
        for (int i = 0; i < ids.length; i++) {
          ids[i] = "shuffle_" + shape.shuffle + "_" + (first + i) + "_" + partition;
        }
        room.acquire(ids.length);
        client.fetchBlocks(HOST, port, EXECUTOR, ids, new Checker(shape, partition, room), null);
        bytes += (long) ids.length * shape.blockBytes;
      }
    }
    room.acquire(most);
    if (failure != null) {
      throw new IOException(failure);
    }
    return bytes;
  }

  private OutputStream create(String name) throws IOException {
    Path path = Path.of(ExecutorDiskUtils.getFilePath(directories, SUBDIRECTORIES, name));
    Files.createDirectories(path.getParent());
    return new BufferedOutputStream(Files.newOutputStream(path), 1 << 20);
  }

  private ExternalBlockStoreClient clientWith(int connections) throws Exception {
    if (!clients.containsKey(connections)) {
      Map<String, String> settings =
          Map.of("spark.shuffle.io.numConnectionsPerPeer", String.valueOf(connections));
      TransportConf conf = new TransportConf("shuffle", new MapConfigProvider(settings));
      ExternalBlockStoreClient client = new ExternalBlockStoreClient(conf, null, false, 10_000);
      client.init("bench");
      String manager = "org.apache.spark.shuffle.sort.SortShuffleManager";
      client.registerWithShuffleServer(
          HOST, port, EXECUTOR, new ExecutorShuffleInfo(directories, SUBDIRECTORIES, manager));
      clients.put(connections, client);
    }
    return clients.get(connections);
  }

  private static int checksumOf(ByteBuffer... parts) {
    CRC32C checksum = CHECKSUM.get();
    checksum.reset();
    for (ByteBuffer part : parts) {
      checksum.update(part);
    }
    return (int) checksum.getValue();
  }

  private final class Checker implements BlockFetchingListener {
    private final int[][] expected;
    private final int partition;
    private final Semaphore room;

    Checker(Shape shape, int partition, Semaphore room) {
      this.expected = checksums.get(shape.shuffle);
      this.partition = partition;
      this.room = room;
    }

    @Override
    public void onBlockFetchSuccess(String id, ManagedBuffer block) {
      try {
        int end = id.lastIndexOf('_');
        int map = Integer.parseInt(id, id.lastIndexOf('_', end - 1) + 1, end, 10);
        // In Netty's own buffers. Asking for one ByteBuffer would copy a large block.
        io.netty.buffer.ByteBuf bytes = (io.netty.buffer.ByteBuf) block.convertToNetty();
        if (checksumOf(bytes.nioBuffers()) != expected[map][partition]) {
          failure = new IOException(id + " does not match its checksum");
        }
        bytes.release();
      } catch (IOException | RuntimeException unreadable) {
        failure = unreadable;
      }
      room.release();
    }

    @Override
    public void onBlockFetchFailure(String id, Throwable cause) {
      failure = cause;
      room.release();
    }
  }
}
