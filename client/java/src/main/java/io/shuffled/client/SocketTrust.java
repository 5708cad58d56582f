package io.shuffled.client;

import io.grpc.netty.shaded.io.netty.channel.ChannelHandlerContext;
import io.grpc.netty.shaded.io.netty.channel.ChannelInboundHandlerAdapter;
import io.grpc.netty.shaded.io.netty.channel.epoll.EpollDomainSocketChannel;
import io.shuffled.v1.ErrorCode;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.LinkOption;
import java.nio.file.Path;
import java.util.function.Consumer;

/**
 * Closes a socket that another ordinary user could have planted. It is the first handler, so the
 * others never learn of the connection, and send nothing.
 */
final class SocketTrust extends ChannelInboundHandlerAdapter {
  private static final int WRITABLE_BY_ALL = 02;
  private static final int STICKY = 01000;
  // Linux's own limit.
  private static final int MAX_LINKS = 40;

  private final Path socket;
  private final Consumer<ShuffledException> onRefusal;
  private int links;

  SocketTrust(Path socket, Consumer<ShuffledException> onRefusal) {
    this.socket = socket;
    this.onRefusal = onRefusal;
  }

  @Override
  public void channelActive(ChannelHandlerContext context) {
    String who = "another user";
    try {
      int uid = ((EpollDomainSocketChannel) context.channel()).peerCredentials().uid();
      if (!isTrusted(uid)) {
        who = "uid " + Integer.toUnsignedString(uid);
        resolveGuarded(socket.toAbsolutePath());
      }
    } catch (IOException doubt) {
      onRefusal.accept(
          ShuffledException.ofDaemon(
              ErrorCode.ERROR_CODE_PERMISSION_DENIED,
              socket + " is served by " + who + ", and is not trusted: " + doubt.getMessage()));
      context.close();
      return;
    }
    context.fireChannelActive();
    context.pipeline().remove(this);
  }

  /** Follows links step by step, and throws at a name that anyone could have made. */
  private Path resolveGuarded(Path path) throws IOException {
    Path reached = path.getRoot();
    for (Path name : path) {
      Path next = reached.resolve(name).normalize();
      if (reached.equals(next.getParent())) {
        requireGuarded(next);
      }
      if (!Files.isSymbolicLink(next)) {
        reached = next;
      } else if (++links > MAX_LINKS) {
        throw new IOException("its path has too many links");
      } else {
        reached = resolveGuarded(reached.resolve(Files.readSymbolicLink(next)));
      }
    }
    return reached;
  }

  private static void requireGuarded(Path entry) throws IOException {
    int mode = (Integer) Files.getAttribute(entry.getParent(), "unix:mode");
    int owner = (Integer) Files.getAttribute(entry, "unix:uid", LinkOption.NOFOLLOW_LINKS);
    if ((mode & WRITABLE_BY_ALL) != 0 && ((mode & STICKY) == 0 || !isTrusted(owner))) {
      throw new IOException("anyone could have made " + entry);
    }
  }

  private static boolean isTrusted(int uid) {
    return uid == 0 || uid == SocketPaths.ownUid();
  }
}
