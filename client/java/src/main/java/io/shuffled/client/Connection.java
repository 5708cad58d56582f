package io.shuffled.client;

import com.google.protobuf.MessageLite;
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
import java.io.IOException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;

/**
 * One socket to the daemon. It never reconnects, because a window means nothing on any connection
 * but its own.
 */
final class Connection implements AutoCloseable {
  private final ManagedChannel channel;
  private final AtomicBoolean hasDialled = new AtomicBoolean();
  private volatile boolean isBroken;

  Connection(ClientOptions options, EventLoopGroup loop) {
    DomainSocketAddress address = new DomainSocketAddress(options.socket().toString());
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
            .build();
  }

  <Q extends MessageLite, R> Call<Q, R> start(
      MethodDescriptor<Q, R> method, ClientOptions options) {
    return new Call<>(channel, method, options);
  }

  <Q extends MessageLite, R> R ask(MethodDescriptor<Q, R> method, Q request, ClientOptions options)
      throws IOException {
    try (Call<Q, R> call = start(method, options)) {
      call.sendOnly(request);
      return call.receive();
    }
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
    Channel socket = new EpollDomainSocketChannel();
    socket.closeFuture().addListener(closed -> isBroken = true);
    return socket;
  }
}
