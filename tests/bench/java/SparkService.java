import java.io.IOException;
import java.util.List;
import java.util.Map;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.server.TransportServer;
import org.apache.spark.network.shuffle.ExternalBlockHandler;
import org.apache.spark.network.util.MapConfigProvider;
import org.apache.spark.network.util.TransportConf;

/** Spark's external shuffle service, as it comes. It prints its port, and ends with its input. */
public final class SparkService {
  private SparkService() {}

  public static void main(String[] words) throws IOException {
    TransportConf conf = new TransportConf("shuffle", new MapConfigProvider(Map.of()));
    TransportContext context = new TransportContext(conf, new ExternalBlockHandler(conf, null));
    TransportServer server = context.createServer("127.0.0.1", 0, List.of());
    System.out.println(server.getPort());
    System.in.readAllBytes();
    System.exit(0);
  }
}
