package org.apache.spark.shuffle.shuffled;

import com.google.protobuf.MessageLite;
import com.google.protobuf.Parser;
import java.io.IOException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.TimeUnit;
import org.apache.spark.SparkEnv;
import org.apache.spark.rpc.RpcCallContext;
import org.apache.spark.rpc.RpcEndpoint;
import org.apache.spark.rpc.RpcEndpointRef;
import org.apache.spark.rpc.RpcEnv;
import org.apache.spark.rpc.RpcTimeout;
import org.apache.spark.util.RpcUtils;
import org.apache.spark.util.ThreadUtils;
import scala.PartialFunction;
import scala.Tuple2;
import scala.concurrent.duration.FiniteDuration;
import scala.reflect.ClassTag$;
import scala.runtime.AbstractPartialFunction;
import scala.runtime.BoxedUnit;

/**
 * One end of the talk between driver and executors, over Spark's RPC. Spark's channel for plugins
 * would not do: the driver cannot ask through it, and one slow answer holds up all others.
 */
final class Endpoint implements RpcEndpoint, AutoCloseable {
  static final String DRIVER = "shuffled-driver";
  static final String EXECUTOR = "shuffled-executor";

  // An answer may wait for a daemon. A question fails anyway when Spark loses the other end.
  private static final RpcTimeout NO_LIMIT =
      new RpcTimeout(new FiniteDuration(365, TimeUnit.DAYS), "spark.shuffled.retryFor");

  /** Each request gets a thread of its own. */
  interface Handler {
    MessageLite answer(byte[] request, RpcEndpointRef sender) throws Exception;
  }

  private final SparkEnv spark = SparkEnv.get();
  private final ExecutorService threads;
  private final Handler handler;
  private final RpcEndpointRef address;

  Endpoint(String name, Handler handler) {
    this.threads = ThreadUtils.newDaemonCachedThreadPool(name + "-answer");
    this.handler = handler;
    this.address = spark.rpcEnv().setupEndpoint(name, this);
  }

  RpcEndpointRef findDriver() {
    return RpcUtils.makeDriverRef(DRIVER, spark.conf(), spark.rpcEnv());
  }

  // Only Spark's own classes travel, since its RPC cannot load those of a jar that came with the
  // app.
  <T> CompletableFuture<T> ask(RpcEndpointRef other, MessageLite request, Parser<T> parser) {
    CompletableFuture<T> answer = new CompletableFuture<>();
    other
        .<byte[]>ask(
            new Tuple2<>(request.toByteArray(), address),
            NO_LIMIT,
            ClassTag$.MODULE$.apply(byte[].class))
        .onComplete(
            done -> {
              try {
                return answer.complete(parser.parseFrom(done.get()));
              } catch (Throwable failure) {
                return answer.completeExceptionally(failure);
              }
            },
            ThreadUtils.sameThread());
    return answer;
  }

  @Override
  public RpcEnv rpcEnv() {
    return spark.rpcEnv();
  }

  @Override
  public PartialFunction<Object, BoxedUnit> receiveAndReply(RpcCallContext call) {
    return new AbstractPartialFunction<Object, BoxedUnit>() {
      @Override
      public boolean isDefinedAt(Object message) {
        return message instanceof Tuple2;
      }

      @Override
      public BoxedUnit apply(Object message) {
        threads.execute(() -> answer((Tuple2<?, ?>) message, call));
        return BoxedUnit.UNIT;
      }
    };
  }

  @Override
  public void close() {
    spark.rpcEnv().stop(address);
    threads.shutdownNow();
  }

  private void answer(Tuple2<?, ?> message, RpcCallContext call) {
    try {
      call.reply(
          handler.answer((byte[]) message._1(), (RpcEndpointRef) message._2()).toByteArray());
    } catch (Throwable failure) {
      call.sendFailure(new IOException(failure.toString()));
    }
  }
}
