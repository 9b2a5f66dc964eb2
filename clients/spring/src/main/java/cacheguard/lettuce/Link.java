package cacheguard.lettuce;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import cacheguard.base.Futures;
import cacheguard.base.Threads;
import cacheguard.base.Throttle;
import cacheguard.redis.Connection;
import cacheguard.redis.Request;
import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisChannelHandler;
import io.lettuce.core.RedisCommandExecutionException;
import io.lettuce.core.RedisConnectionException;
import io.lettuce.core.RedisConnectionStateListener;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.SlotHash;
import io.lettuce.core.cluster.api.StatefulRedisClusterConnection;
import io.lettuce.core.cluster.models.partitions.RedisClusterNode;
import io.lettuce.core.masterreplica.StatefulRedisMasterReplicaConnection;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.Supplier;

/** One connection, opened when first needed, and again whenever Lettuce will not reopen it. */
final class Link implements Connection {
  private final Supplier<AbstractRedisClient> client;
  private final Supplier<StatefulConnection<byte[], byte[]>> opener;
  private final Threads threads;
  private final Throttle refreshes = new Throttle(Duration.ofSeconds(1));
  private volatile StatefulConnection<byte[], byte[]> current;
  private volatile Batcher batcher;

  /** The client's timeout, which parking changes on the connection. */
  private volatile Duration timeout;

  private CompletableFuture<StatefulConnection<byte[], byte[]>> opening;
  private boolean closed;

  Link(
      Supplier<AbstractRedisClient> client,
      Supplier<StatefulConnection<byte[], byte[]>> opener,
      Threads threads) {
    this.client = client;
    this.opener = opener;
    this.threads = threads;
  }

  @Override
  public CompletableFuture<Object> send(Request request) {
    Batcher open = batcher;
    Call call = new Call(request);
    CompletableFuture<Object> result = new CompletableFuture<>();
    call.whenComplete(
        (reply, error) -> {
          if (error == null && open != null) {
            open.noteEventLoop();
          }
          if (call.wasRedirected()) {
            refreshTopology();
          }
          Futures.complete(result, reply, error == null ? null : noteFailure(error));
        });
    if (open != null && open.connection == current && isUsable(open.connection)) {
      open.send(call);
    } else {
      connection().thenApply(call::sendOn).whenComplete((sent, error) -> fail(call, error));
    }
    return result;
  }

  private static void fail(Call call, Throwable error) {
    if (error != null) {
      call.completeExceptionally(Futures.unwrap(error));
    }
  }

  @Override
  public CompletableFuture<Object> park(Request request, Duration wait) {
    return connectionFor(request.key)
        .thenCompose(node -> park(node, request, wait))
        .exceptionally(
            error -> {
              RuntimeException fault = noteFailure(error);
              if (!(fault instanceof RedisCommandExecutionException)) {
                close(false); // The read may still be parked, and could win a lock.
              }
              refreshTopology();
              throw fault;
            });
  }

  private Call park(StatefulConnection<byte[], byte[]> node, Request read, Duration wait) {
    // A wait that is cut into pieces loses its place in line, so the timeout is made to start at
    // its end. MasterReplica does not pass a new timeout on to its nodes' connections.
    if (!timeout.isZero() && !(node instanceof StatefulRedisMasterReplicaConnection)) {
      node.setTimeout(wait.multipliedBy(2).plus(timeout));
    }
    Call call = new Call(read.add("WAIT", longestWait(node, read, wait)));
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

  /** How long a command may wait in the server, and still be answered within its timeout. */
  private static Duration longestWait(StatefulConnection<?, ?> on, Request request, Duration most) {
    Duration half = new Call(request).timeoutOn(on).dividedBy(2);
    return half.toMillis() > 0 && half.compareTo(most) < 0 ? half : most;
  }

  @Override
  public CompletableFuture<List<Function<Request, CompletableFuture<Object>>>> primaries() {
    return connection()
        .thenCompose(
            connection ->
                connection instanceof StatefulRedisClusterConnection<byte[], byte[]> cluster
                    // A list from before a failover or a resharding would leave keys out.
                    ? ((RedisClusterClient) client.get())
                        .refreshPartitionsAsync()
                        .thenApply(refreshed -> primariesOf(cluster))
                    : completedFuture(List.of(this::send)));
  }

  private List<Function<Request, CompletableFuture<Object>>> primariesOf(
      StatefulRedisClusterConnection<byte[], byte[]> cluster) {
    List<Function<Request, CompletableFuture<Object>>> senders = new ArrayList<>();
    for (RedisClusterNode node : cluster.getPartitions()) {
      if (!node.hasNoSlots()) {
        senders.add(
            request ->
                connectionTo(cluster, node)
                    .thenCompose(new Call(request)::sendOn)
                    .exceptionallyCompose(error -> failedFuture(noteFailure(error))));
      }
    }
    return senders;
  }

  @Override
  public String nodeOf(byte[] key) {
    RedisClusterNode node =
        current instanceof StatefulRedisClusterConnection<?, ?> cluster
            ? primary(cluster, key)
            : null;
    return node == null ? "" : node.getNodeId();
  }

  /** A cluster's other nodes may be well. */
  @Override
  public boolean isReconnecting() {
    StatefulConnection<?, ?> connection = current;
    return connection != null
        && !connection.isOpen()
        && isUsable(connection)
        && !(connection instanceof StatefulRedisClusterConnection);
  }

  @Override
  public CompletableFuture<Void> close(boolean forGood) {
    StatefulConnection<byte[], byte[]> old;
    synchronized (this) {
      closed |= forGood;
      old = current;
      current = null;
    }
    return old == null || isClosed(old) ? completedFuture(null) : old.closeAsync();
  }

  /** Lettuce keeps its first map of a cluster for good, unless the application says otherwise. */
  void refreshTopology() {
    if (current instanceof StatefulRedisClusterConnection<?, ?> open
        && !isClosed(open)
        && refreshes.allows()) {
      threads.block(() -> ((RedisClusterClient) client.get()).refreshPartitionsAsync());
    }
  }

  private RuntimeException noteFailure(Throwable error) {
    RuntimeException fault = Call.fault(error);
    if (!(fault instanceof RedisCommandExecutionException)) {
      refreshTopology();
    } else if (String.valueOf(fault.getMessage()).startsWith("READONLY")
        && !(current instanceof StatefulRedisClusterConnection)
        && refreshes.allows()) {
      close(false); // A new connection asks the sentinels, or DNS, for the new primary.
    }
    return fault;
  }

  /** The connection to the primary that has this key. */
  CompletableFuture<? extends StatefulConnection<byte[], byte[]>> connectionFor(byte[] key) {
    return connection()
        .thenCompose(
            connection -> {
              if (!(connection instanceof StatefulRedisClusterConnection<byte[], byte[]> cluster)) {
                return completedFuture(connection);
              }
              RedisClusterNode node = primary(cluster, key);
              return node == null
                  ? failedFuture(new RedisConnectionException("No primary has the key's slot"))
                  : connectionTo(cluster, node);
            });
  }

  private static RedisClusterNode primary(StatefulRedisClusterConnection<?, ?> of, byte[] key) {
    return of.getPartitions().getMasterBySlot(SlotHash.getSlot(key));
  }

  /** By address, which gives the connection that Lettuce itself uses for the node's slots. */
  private static CompletableFuture<StatefulConnection<byte[], byte[]>> connectionTo(
      StatefulRedisClusterConnection<byte[], byte[]> cluster, RedisClusterNode node) {
    return cluster
        .getConnectionAsync(node.getUri().getHost(), node.getUri().getPort())
        .thenApply(connection -> connection);
  }

  private CompletableFuture<StatefulConnection<byte[], byte[]>> connection() {
    CompletableFuture<StatefulConnection<byte[], byte[]>> started;
    synchronized (this) {
      if (closed) {
        return failedFuture(new IllegalStateException("Cacheguard is closed"));
      }
      if (current != null && isUsable(current)) {
        return completedFuture(current);
      }
      if (opening != null) {
        return opening;
      }
      started = opening = new CompletableFuture<>();
    }
    close(false);
    threads.block(() -> open(started));
    return started;
  }

  private void open(CompletableFuture<StatefulConnection<byte[], byte[]>> started) {
    StatefulConnection<byte[], byte[]> connection = null;
    RuntimeException error = null;
    try {
      connection = opener.get();
      timeout = connection.getTimeout();
      batcher = new Batcher(connection);
    } catch (RuntimeException e) {
      error = e;
    }
    boolean unwanted;
    synchronized (this) {
      opening = null;
      current = connection;
      unwanted = closed;
    }
    if (unwanted) {
      close(true);
    }
    Futures.complete(started, connection, error);
  }

  private static boolean isUsable(StatefulConnection<?, ?> connection) {
    return connection.isOpen()
        || !isClosed(connection) && connection.getOptions().isAutoReconnect();
  }

  static boolean isClosed(StatefulConnection<?, ?> connection) {
    return connection instanceof RedisChannelHandler<?, ?> handler && handler.isClosed();
  }
}
