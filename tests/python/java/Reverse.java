import io.shuffled.client.ClientOptions;
import io.shuffled.client.Fetch;
import io.shuffled.client.Fetcher;
import io.shuffled.client.Publisher;
import io.shuffled.client.ShuffledClient;
import io.shuffled.v1.App;
import io.shuffled.v1.Location;
import io.shuffled.v1.Output;
import java.io.IOException;

/** Reads map 0 from the address given, and publishes its blocks in reverse order as map 1. */
public final class Reverse {
  private Reverse() {}

  public static void main(String[] words) throws IOException {
    App app = App.newBuilder().setName("etl").build();
    Output source =
        Output.newBuilder().setLocation(Location.newBuilder().setAddress(words[0])).build();
    int partitions = Integer.parseInt(words[1]);
    try (ShuffledClient client = ShuffledClient.connect(ClientOptions.defaults());
        Fetcher fetcher = client.fetch(new Fetch(app, 0, 0, partitions).add(source));
        Publisher publisher = client.startPublish(app, 0, 1, partitions)) {
      while (fetcher.next()) {
        byte[] bytes = new byte[fetcher.data().remaining()];
        fetcher.data().get(bytes);
        publisher.write(partitions - 1 - fetcher.partition(), bytes);
      }
      publisher.commit();
    }
  }
}
