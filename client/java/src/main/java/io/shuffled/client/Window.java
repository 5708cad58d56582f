package io.shuffled.client;

import com.google.protobuf.ByteString;
import io.grpc.netty.shaded.io.netty.bootstrap.Bootstrap;
import io.grpc.netty.shaded.io.netty.buffer.Unpooled;
import io.grpc.netty.shaded.io.netty.channel.Channel;
import io.grpc.netty.shaded.io.netty.channel.ChannelFactory;
import io.grpc.netty.shaded.io.netty.channel.ChannelFuture;
import io.grpc.netty.shaded.io.netty.channel.ChannelHandlerContext;
import io.grpc.netty.shaded.io.netty.channel.ChannelInboundHandlerAdapter;
import io.grpc.netty.shaded.io.netty.channel.EventLoopGroup;
import io.grpc.netty.shaded.io.netty.channel.epoll.EpollChannelOption;
import io.grpc.netty.shaded.io.netty.channel.epoll.EpollDomainSocketChannel;
import io.grpc.netty.shaded.io.netty.channel.unix.DomainSocketAddress;
import io.grpc.netty.shaded.io.netty.channel.unix.DomainSocketReadMode;
import io.grpc.netty.shaded.io.netty.channel.unix.FileDescriptor;
import io.grpc.netty.shaded.io.netty.util.concurrent.Promise;
import io.shuffled.v1.ErrorCode;
import io.shuffled.v1.FetchRequest;
import io.shuffled.v1.FetchResponse;
import io.shuffled.v1.OpenWindowRequest;
import io.shuffled.v1.OpenWindowResponse;
import io.shuffled.v1.PublishRequest;
import io.shuffled.v1.PublishResponse;
import io.shuffled.v1.Region;
import io.shuffled.v1.ShuffleServiceGrpc;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.util.concurrent.TimeUnit;

/**
 * Memory that one connection shares with the daemon. The garbage collector unmaps it, so a view
 * that outlives its call holds stale bytes but cannot crash the process.
 */
final class Window {
  /** A call between two outputs, and the region that it keeps, or null. */
  static final class IdlePublish {
    final Call<PublishRequest, PublishResponse> call;
    final ByteBuffer keptRegion;

    IdlePublish(Call<PublishRequest, PublishResponse> call, ByteBuffer keptRegion) {
      this.call = call;
      this.keptRegion = keptRegion;
    }
  }

  final IdleCalls<Call<FetchRequest, FetchResponse>> idleFetches = new IdleCalls<>(Call::close);
  final IdleCalls<IdlePublish> idlePublishes = new IdleCalls<>(idle -> idle.call.close());

  private final long id;
  private final ByteBuffer memory;

  private Window(long id, ByteBuffer memory) {
    this.id = id;
    this.memory = memory;
  }

  static Window open(Connection connection, EventLoopGroup loop, long size, Patience patience)
      throws IOException {
    // The call stays open for as long as the connection, since the window ends with it.
    Call<OpenWindowRequest, OpenWindowResponse> call =
        connection.start(ShuffleServiceGrpc.getOpenWindowMethod());
    Window window = null;
    try {
      call.send(OpenWindowRequest.newBuilder().setSize(size).build());
      OpenWindowResponse granted = call.receive(patience);
      window = new Window(granted.getWindowId(), collect(granted, connection, loop, patience));
      return window;
    } finally {
      if (window == null) {
        call.close();
      }
    }
  }

  long id() {
    return id;
  }

  ByteBuffer view(Region region) throws ShuffledException {
    long offset = region.getOffset();
    long length = region.getLength();
    if (offset < 0 || length < 0 || length > memory.capacity() - offset) {
      throw ShuffledException.ofDaemon(
          ErrorCode.ERROR_CODE_INTERNAL, "the daemon named a region outside the window");
    }
    return memory.duplicate().position((int) offset).limit((int) (offset + length)).slice();
  }

  private static ByteBuffer collect(
      OpenWindowResponse granted, Connection connection, EventLoopGroup loop, Patience patience)
      throws IOException {
    String path = SocketPaths.windowSocketOf(connection.socket());
    Promise<ByteBuffer> mapped = loop.next().newPromise();
    Channel socket = new EpollDomainSocketChannel();
    socket.pipeline().addFirst(new SocketTrust(Path.of(path), mapped::tryFailure));
    ChannelFuture connecting =
        new Bootstrap()
            .group(loop)
            .channelFactory((ChannelFactory<Channel>) () -> socket)
            .option(
                EpollChannelOption.DOMAIN_SOCKET_READ_MODE, DomainSocketReadMode.FILE_DESCRIPTORS)
            .handler(new Collector(granted.getTicket(), granted.getSize(), mapped))
            .connect(new DomainSocketAddress(path));
    connecting.addListener(
        connected -> {
          if (!connected.isSuccess()) {
            mapped.tryFailure(connected.cause());
          }
        });
    try {
      patience.await(nanos -> mapped.await(nanos, TimeUnit.NANOSECONDS), connection);
    } finally {
      connecting.channel().close();
    }
    if (mapped.cause() instanceof ShuffledException) {
      throw (ShuffledException) mapped.cause();
    }
    if (!mapped.isSuccess()) {
      throw ShuffledException.ofDaemon(
          ErrorCode.ERROR_CODE_FAILED_PRECONDITION,
          "cannot get a window from " + path + ": " + mapped.cause());
    }
    return mapped.getNow();
  }

  /**
   * Trades the ticket for a descriptor and maps it, on the event loop, where nothing interrupts.
   */
  private static final class Collector extends ChannelInboundHandlerAdapter {
    private final ByteString ticket;
    private final long size;
    private final Promise<ByteBuffer> mapped;

    Collector(ByteString ticket, long size, Promise<ByteBuffer> mapped) {
      this.ticket = ticket;
      this.size = size;
      this.mapped = mapped;
    }

    @Override
    public void channelActive(ChannelHandlerContext context) {
      context.writeAndFlush(Unpooled.wrappedBuffer(ticket.toByteArray()));
    }

    @Override
    public void channelRead(ChannelHandlerContext context, Object message) throws IOException {
      FileDescriptor descriptor = (FileDescriptor) message;
      // Java cannot adopt a descriptor, but it can open the same file again.
      try (RandomAccessFile file =
          new RandomAccessFile("/proc/self/fd/" + descriptor.intValue(), "rw")) {
        mapped.trySuccess(file.getChannel().map(FileChannel.MapMode.READ_WRITE, 0, size));
      } finally {
        descriptor.close();
      }
    }

    @Override
    public void channelInactive(ChannelHandlerContext context) {
      mapped.tryFailure(new IOException("the daemon refused the ticket"));
    }

    @Override
    public void exceptionCaught(ChannelHandlerContext context, Throwable cause) {
      mapped.tryFailure(cause);
    }
  }
}
