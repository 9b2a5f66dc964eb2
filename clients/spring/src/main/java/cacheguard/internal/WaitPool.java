package cacheguard.internal;

import io.lettuce.core.RedisChannelHandler;
import io.lettuce.core.RedisConnectionException;
import io.lettuce.core.RedisConnectionStateListener;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.masterreplica.StatefulRedisMasterReplicaConnection;
import java.time.Duration;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.stream.Stream;

/** The few connections on which reads are parked with {@code WAIT}, one read on each. */
public final class WaitPool {
  private final Server server;
  private final List<Link> all;
  private final Deque<Link> idle;

  public WaitPool(Server server, int size) {
    this.server = server;
    this.all = Stream.generate(server::newLink).limit(size).toList();
    this.idle = new ConcurrentLinkedDeque<>(all);
  }

  /** Sends a read with {@code WAIT} added. Returns null if every connection is taken. */
  public CompletableFuture<Object> park(Request read, Duration wait) {
    // The latest to be used comes first, so that no more are opened than are needed at once.
    Link link = idle.pollFirst();
    if (link == null) {
      return null;
    }
    return link.connectionFor(read.key)
        .thenCompose(node -> park(node, read, wait))
        .whenComplete(
            (reply, error) -> {
              if (error != null && !Errors.isReply(error, "")) {
                link.disconnect(); // The read may still be parked, and could win a lock.
              }
              if (Errors.isReply(error, "MOVED ")) {
                server.refreshTopology();
              }
              idle.addFirst(link);
            });
  }

  private Call park(StatefulConnection<byte[], byte[]> node, Request read, Duration wait) {
    // A wait that is cut into pieces loses its place in line, so the timeout is made to start at
    // its end. MasterReplica does not pass a new timeout on to its nodes' connections.
    Duration timeout = server.timeout();
    if (!timeout.isZero() && !(node instanceof StatefulRedisMasterReplicaConnection)) {
      node.setTimeout(wait.multipliedBy(2).plus(timeout));
    }
    Call call = new Call(read.add("WAIT", Link.longestWait(node, read, wait)));
    RedisConnectionStateListener listener =
        new RedisConnectionStateListener() {
          @Override
          public void onRedisDisconnected(RedisChannelHandler<?, ?> connection) {
            call.completeExceptionally(new RedisConnectionException("Disconnected while waiting"));
          }
        };
    node.addListener(listener);
    call.whenComplete((reply, error) -> node.removeListener(listener));
    if (!timeout.isZero()) {
      call.expireAfter(wait.plus(timeout), node);
    }
    return call.sendOn(node);
  }

  public List<Link> links() {
    return all;
  }
}
