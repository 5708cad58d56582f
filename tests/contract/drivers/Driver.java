import static java.lang.Integer.parseInt;
import static java.lang.Long.parseLong;
import static java.lang.Long.parseUnsignedLong;
import static java.lang.Long.toUnsignedString;

import io.shuffled.client.ClientOptions;
import io.shuffled.client.Fetch;
import io.shuffled.client.Fetcher;
import io.shuffled.client.LeaseRequest;
import io.shuffled.client.Publisher;
import io.shuffled.client.ShuffledClient;
import io.shuffled.client.ShuffledException;
import io.shuffled.v1.App;
import io.shuffled.v1.Error;
import io.shuffled.v1.Location;
import io.shuffled.v1.Output;
import java.io.BufferedOutputStream;
import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** Makes the Java client's calls for the scenarios. ../driver.py has the protocol. */
public final class Driver {
  private static final Map<String, AutoCloseable> MADE = new ConcurrentHashMap<>();

  private Driver() {}

  public static void main(String[] unused) {
    new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))
        .lines()
        .forEach(line -> new Thread(() -> answer(List.of(line.split(" ")))).start());
    System.exit(0);
  }

  private static void answer(List<String> words) {
    String said;
    try {
      said = call(words.get(0), words.get(1), words.get(2), words.subList(3, words.size()));
    } catch (ShuffledException failure) {
      said = textOf(failure.error());
    } catch (Exception bug) {
      said = "bug " + bug;
    }
    System.out.println(words.get(0) + " " + said);
  }

  private static String call(String name, String verb, String target, List<String> words)
      throws Exception {
    AutoCloseable handle = MADE.get(target);
    switch (verb) {
      case "connect" -> MADE.put(name, connect(target, words));
      case "close" -> {
        if (MADE.remove(target) != null) {
          handle.close();
        }
      }
      case "status" -> ((ShuffledClient) handle).status();
      case "write" -> write((Publisher) handle, words);
      case "commit" -> {
        return "ok " + textOf(((Publisher) handle).commit());
      }
      case "read" -> read((Fetcher) handle, parseInt(words.get(0)), words.get(1));
      case "acquire" -> {
        LeaseRequest request = new LeaseRequest().want(words.get(0), 1);
        MADE.put(name, ((ShuffledClient) handle).acquire(request.waitFor(millis(words.get(1)))));
      }
      default -> {
        App app = App.newBuilder().setName(words.get(0)).build();
        return callForApp(name, verb, (ShuffledClient) handle, app, words.subList(1, words.size()));
      }
    }
    return "ok";
  }

  private static String callForApp(
      String name, String verb, ShuffledClient client, App app, List<String> words)
      throws IOException {
    List<Error> failures = List.of();
    switch (verb) {
      case "start" ->
          MADE.put(
              name,
              client.startPublish(app, 0, parseUnsignedLong(words.get(0)), parseInt(words.get(1))));
      case "publish" -> {
        Publisher.Content content = publisher -> write(publisher, words.subList(2, words.size()));
        long mapId = parseUnsignedLong(words.get(0));
        return "ok " + textOf(client.publish(app, 0, mapId, parseInt(words.get(1)), content));
      }
      case "fetch" -> {
        Fetch fetch = new Fetch(app, 0, parseInt(words.get(0)), parseInt(words.get(1)));
        Map<String, Output> parsed = new HashMap<>();
        for (String line : Files.readAllLines(Path.of(words.get(3)))) {
          fetch.add(parsed.computeIfAbsent(line, Driver::outputOf));
        }
        if (words.get(4).equals("any")) {
          fetch.inAnyOrder();
        }
        MADE.put(name, client.fetch(fetch.timeout(millis(words.get(2)))));
      }
      case "remove" ->
          failures = client.removeShuffle(app, 0, locationsOf(words)).getFailuresList();
      case "renew" -> failures = client.renew(app, locationsOf(words));
      case "attach" -> MADE.put(name, client.attach(app, millis(words.get(0))));
      default -> throw new IllegalArgumentException(verb);
    }
    return failures.isEmpty() ? "ok" : textOf(failures.get(0));
  }

  private static ShuffledClient connect(String socket, List<String> words) throws IOException {
    long window = parseLong(words.get(0));
    Duration timeout = millis(words.get(1));
    ClientOptions options =
        ClientOptions.defaults().withSocket(Path.of(socket)).withRetryFor(millis(words.get(2)));
    options = window == 0 ? options.withoutWindow() : options.withWindowSize(window);
    return ShuffledClient.connect(timeout.isZero() ? options : options.withTimeout(timeout));
  }

  private static void write(Publisher publisher, List<String> words) throws IOException {
    for (int i = 0; i < words.size(); i += 2) {
      // The file may be a pipe, which has no size to ask for.
      ByteArrayOutputStream bytes = new ByteArrayOutputStream();
      try (InputStream file = new FileInputStream(words.get(i + 1))) {
        file.transferTo(bytes);
      }
      publisher.write(parseInt(words.get(i)), bytes.toByteArray());
    }
  }

  private static void read(Fetcher fetcher, int chunks, String path) throws IOException {
    try (OutputStream file = new BufferedOutputStream(new FileOutputStream(path))) {
      for (int i = 0; i < chunks && fetcher.next(); i++) {
        byte[] data = new byte[fetcher.data().remaining()];
        fetcher.data().get(data);
        String block = toUnsignedString(fetcher.mapId()) + " " + fetcher.partition();
        String line = block + (fetcher.endsBlock() ? " 1 " : " 0 ") + data.length + "\n";
        file.write(line.getBytes(StandardCharsets.UTF_8));
        file.write(data);
      }
    }
  }

  private static Duration millis(String word) {
    return Duration.ofMillis(parseLong(word));
  }

  private static List<Location> locationsOf(List<String> outputs) {
    return outputs.stream().map(text -> outputOf(text).getLocation()).toList();
  }

  private static Output outputOf(String text) {
    String[] fields = text.split(",");
    Location.Builder location = Location.newBuilder().setAddress(fields[0]).setNodeId(fields[1]);
    return Output.newBuilder()
        .setLocation(location.setGeneration(parseUnsignedLong(fields[2])))
        .setMapId(parseUnsignedLong(fields[3]))
        .setCommitId(parseUnsignedLong(fields[6]))
        .build();
  }

  private static String textOf(Output output) {
    return String.join(
        ",",
        output.getLocation().getAddress(),
        output.getLocation().getNodeId(),
        toUnsignedString(output.getLocation().getGeneration()),
        toUnsignedString(output.getMapId()),
        Integer.toString(output.getPartitionCount()),
        toUnsignedString(output.getSize()),
        toUnsignedString(output.getCommitId()));
  }

  private static String textOf(Error error) {
    return String.join(
        " ",
        "error " + error.getCodeValue() + " " + error.getScopeValue(),
        error.getLocation().getAddress().isEmpty() ? "-" : error.getLocation().getAddress(),
        error.hasMapId() ? toUnsignedString(error.getMapId()) : "-",
        error.getId().isEmpty() ? "-" : error.getId(),
        error.hasWinner() ? textOf(error.getWinner()) : "-",
        error.getMessage());
  }
}
