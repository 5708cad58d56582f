package io.shuffled.client;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.LinkOption;
import java.nio.file.Path;
import java.util.stream.Stream;

/** Where the daemon's sockets are. The rules are those of the C++ client. */
final class SocketPaths {
  private static final Path SYSTEM_SOCKET = Path.of("/run/shuffled/shuffled.sock");

  private SocketPaths() {}

  static Path defaultSocket() {
    String chosen = System.getenv("SHUFFLED_SOCKET");
    if (chosen != null && !chosen.isEmpty()) {
      return Path.of(chosen);
    }
    int uid = ownUid();
    if (uid <= 0) {
      return SYSTEM_SOCKET;
    }
    String runtime = System.getenv("XDG_RUNTIME_DIR");
    Path own =
        runtime != null && ownerOf(Path.of(runtime)) == uid
            ? Path.of(runtime, "shuffled", "shuffled.sock")
            : Path.of("/tmp/shuffled-" + uid, "shuffled.sock");
    // Anyone can make a directory in /tmp, so only the user's own is trusted.
    return ownerOf(own.getParent()) == uid && Files.exists(own) ? own : SYSTEM_SOCKET;
  }

  /** The window socket is beside the real socket, not beside a link to it. */
  static String windowSocketOf(Path socket) throws IOException {
    return (Files.isSymbolicLink(socket) ? socket.toRealPath() : socket) + ".window";
  }

  /** The effective uid, or -1 if it cannot be told. */
  static int ownUid() {
    try (Stream<String> lines = Files.lines(Path.of("/proc/self/status"), ISO_8859_1)) {
      return lines
          .filter(line -> line.startsWith("Uid:"))
          .mapToInt(line -> Integer.parseUnsignedInt(line.split("\t")[2]))
          .findAny()
          .orElse(-1);
    } catch (IOException noProc) {
      return -1;
    }
  }

  private static int ownerOf(Path path) {
    try {
      return (Integer) Files.getAttribute(path, "unix:uid", LinkOption.NOFOLLOW_LINKS);
    } catch (IOException | UnsupportedOperationException absent) {
      return -1;
    }
  }
}
