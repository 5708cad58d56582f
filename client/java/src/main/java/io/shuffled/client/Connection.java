package io.shuffled.client;

import com.google.protobuf.Empty;
import com.google.protobuf.MessageLite;
import io.grpc.CallOptions;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.MethodDescriptor;
import io.grpc.netty.shaded.io.grpc.netty.NettyChannelBuilder;
import io.grpc.netty.shaded.io.netty.channel.Channel;
import io.grpc.netty.shaded.io.netty.channel.ChannelException;
import io.grpc.netty.shaded.io.netty.channel.ChannelOption;
import io.grpc.netty.shaded.io.netty.channel.EventLoopGroup;
import io.grpc.netty.shaded.io.netty.channel.epoll.EpollDomainSocketChannel;
import io.grpc.netty.shaded.io.netty.channel.unix.DomainSocketAddress;
import io.grpc.protobuf.ProtoUtils;
import java.io.IOException;
import java.nio.file.Path;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;

/**
 * One socket to the daemon. It never reconnects, because a window means nothing on any connection
 * but its own.
 */
final class Connection implements AutoCloseable {
  // The standard health check, whose request may be empty and whose answer does not matter here.
  private static final MethodDescriptor<Empty, Empty> PING =
      MethodDescriptor.newBuilder(
              ProtoUtils.marshaller(Empty.getDefaultInstance()),
              ProtoUtils.marshaller(Empty.getDefaultInstance()))
          .setType(MethodDescriptor.MethodType.UNARY)
          .setFullMethodName("grpc.health.v1.Health/Check")
          .build();

  private final Path socket;
  private final ManagedChannel channel;
  private final AtomicBoolean hasDialled = new AtomicBoolean();
  private final AtomicBoolean isPinging = new AtomicBoolean();
  private final AtomicLong timesHeard = new AtomicLong();
  private volatile boolean isBroken;
  private volatile ShuffledException distrust;

  Connection(Path socket, EventLoopGroup loop) {
    this.socket = socket;
    DomainSocketAddress address = new DomainSocketAddress(socket.toString());
    channel =
        NettyChannelBuilder.forAddress(address, InsecureChannelCredentials.create())
            .channelFactory(this::onlySocket, DomainSocketAddress.class)
            .withOption(ChannelOption.SO_KEEPALIVE, null)
            .eventLoopGroup(loop)
            .overrideAuthority("shuffled")
            // The listeners only hand over, so another thread would add a wake-up and nothing else.
            .directExecutor()
            .disableRetry()
            // From 30 days on, gRPC never drops an idle connection.
            .idleTimeout(30, TimeUnit.DAYS)
            // A fixed size also turns off the pings that measure the link.
            .flowControlWindow(4 << 20)
            // A listing is as long as it needs to be.
            .maxInboundMessageSize(Integer.MAX_VALUE)
            .build();
  }

  <Q extends MessageLite, R> Call<Q, R> start(MethodDescriptor<Q, R> method) {
    return new Call<>(this, channel.newCall(method, CallOptions.DEFAULT), method);
  }

  <Q extends MessageLite, R> R ask(MethodDescriptor<Q, R> method, Q request, Patience patience)
      throws IOException {
    try (Call<Q, R> call = start(method)) {
      call.sendOnly(request);
      return call.receive(patience);
    }
  }

  /** Has a daemon that is only busy say something. Does not wait. */
  void ping() throws ShuffledException {
    if (!isPinging.getAndSet(true)) {
      Call<Empty, Empty> call = start(PING);
      call.whenEnded(() -> isPinging.set(false));
      call.sendOnly(Empty.getDefaultInstance());
    }
  }

  void noteHeard() {
    timesHeard.incrementAndGet();
  }

  /** It rises whenever the daemon says anything, on any call. */
  long timesHeard() {
    return timesHeard.get();
  }

  Path socket() {
    return socket;
  }

  /** Why the socket was closed before anything was sent, or null. */
  ShuffledException distrust() {
    return distrust;
  }

  boolean isBroken() {
    return isBroken;
  }

  @Override
  public void close() {
    isBroken = true;
    channel.shutdownNow();
  }

  private Channel onlySocket() {
    if (hasDialled.getAndSet(true)) {
      isBroken = true;
      throw new ChannelException("the connection was closed");
    }
    Channel only = new EpollDomainSocketChannel();
    only.pipeline().addFirst(new SocketTrust(socket, refusal -> distrust = refusal));
    only.closeFuture().addListener(closed -> isBroken = true);
    return only;
  }
}
