package io.shuffled.client;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;

/** A real daemon on loopback, with all of its files in one directory. */
final class TestDaemon implements AutoCloseable {
  private final Path directory;
  private final List<String> flags;
  private final List<String> program;
  private String address = "127.0.0.1:0";
  private Process process;

  TestDaemon(Path directory, String... flags) throws IOException {
    this(List.of(binary().toString()), directory, flags);
  }

  /** {@code program} is a command that becomes the daemon. */
  TestDaemon(List<String> program, Path directory, String... flags) throws IOException {
    this.program = program;
    this.directory = Files.createDirectories(directory);
    this.flags = List.of(flags);
    start();
  }

  static Path binary() {
    return Path.of(System.getProperty("shuffled.bin"), "shuffled");
  }

  static Process shell(String script) throws IOException {
    return new ProcessBuilder("sh", "-c", script).start();
  }

  ClientOptions options() {
    return ClientOptions.defaults().withSocket(directory.resolve("socket"));
  }

  String log() throws IOException {
    return Files.readString(directory.resolve("log"));
  }

  void start() throws IOException {
    List<String> command = new ArrayList<>(flags);
    command.addAll(0, program);
    command.addAll(List.of("--socket", "socket", "--data-dir", "data", "--listen", address));
    process =
        new ProcessBuilder(command)
            .directory(directory.toFile())
            .redirectErrorStream(true)
            .redirectOutput(directory.resolve("log").toFile())
            .start();
    try (ShuffledClient client =
        ShuffledClient.create(options().withRetryFor(Duration.ofSeconds(30)))) {
      address = client.status().getLocation().getAddress();
    } catch (IOException failure) {
      close();
      throw new IOException(log(), failure);
    }
  }

  @Override
  public void close() {
    process.destroyForcibly().onExit().join();
  }
}
