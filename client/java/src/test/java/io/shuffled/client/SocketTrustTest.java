package io.shuffled.client;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.shuffled.v1.App;
import io.shuffled.v1.ErrorCode;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.LinkOption;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

@Timeout(120)
class SocketTrustTest {
  private static final App APP = App.newBuilder().setName("etl").build();
  private static final int OTHER_UID = 54_321;
  // The capability lets that user load the program from root's own checkout and cache.
  private static final String AS_OTHER =
      "setpriv --reuid="
          + OTHER_UID
          + " --regid="
          + OTHER_UID
          + " --clear-groups --inh-caps=+dac_read_search --ambient-caps=+dac_read_search";

  @TempDir Path work;

  @Test
  void anotherUsersDaemonIsTrustedOnlyWhereNobodyElseCouldHavePlantedIt() throws Exception {
    assumeTrue(TestDaemon.shell(AS_OTHER + " true").waitFor() == 0, "it takes root");
    setMode(work, 0755);
    Path home = Files.createDirectory(work.resolve("home"));
    Files.setAttribute(home, "unix:uid", OTHER_UID);
    List<String> program = new ArrayList<>(List.of(AS_OTHER.split(" ")));
    program.add(TestDaemon.binary().toString());
    try (TestDaemon daemon = new TestDaemon(program, home);
        ShuffledClient trusting = ShuffledClient.connect(daemon.options())) {
      Path socket = daemon.options().socket();
      Path shared = Files.createDirectory(work.resolve("shared"));
      setMode(shared, 01777);
      Path link = Files.createSymbolicLink(shared.resolve("link"), socket);
      Path linkToLink = Files.createSymbolicLink(work.resolve("link"), link);
      ShuffledClient.connect(daemon.options().withSocket(linkToLink)).close();

      Files.setAttribute(link, "unix:uid", OTHER_UID, LinkOption.NOFOLLOW_LINKS);
      assertRefused(link);
      assertRefused(linkToLink);
      setMode(work, 01777);
      assertRefused(socket);

      // Its connection is older than the change, but the window's is not.
      ShuffledException failure =
          assertThrows(
              ShuffledException.class,
              () -> trusting.publish(APP, 0, 0, 1, out -> out.write(0, new byte[1 << 20])));
      assertTrue(failure.getMessage().contains(socket + ".window"), failure.toString());
      assertEquals(0, trusting.status().getStored().getApps());
    }
  }

  private static void assertRefused(Path socket) throws IOException {
    try (ShuffledClient client =
        ShuffledClient.create(ClientOptions.defaults().withSocket(socket))) {
      ShuffledException failure =
          assertThrows(
              ShuffledException.class,
              () -> client.publish(APP, 0, 0, 1, out -> out.write(0, new byte[1])));
      assertEquals(ErrorCode.ERROR_CODE_PERMISSION_DENIED, failure.code());
      assertTrue(
          failure.getMessage().contains(socket + " is served by uid " + OTHER_UID),
          failure.toString());
    }
  }

  private static void setMode(Path path, int mode) throws IOException {
    Files.setAttribute(path, "unix:mode", mode);
  }
}
