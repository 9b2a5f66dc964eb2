package cacheguard.internal;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.lettuce.core.RedisChannelHandler;
import io.lettuce.core.RedisConnectionException;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.cluster.SlotHash;
import io.lettuce.core.cluster.api.StatefulRedisClusterConnection;
import io.lettuce.core.cluster.models.partitions.RedisClusterNode;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;

/** One connection, opened when first needed, and again whenever Lettuce will not reopen it. */
public final class Link {
  private final Supplier<StatefulConnection<byte[], byte[]>> opener;
  private final Threads threads;
  private volatile StatefulConnection<byte[], byte[]> current;
  private CompletableFuture<StatefulConnection<byte[], byte[]>> opening;
  private boolean closed;

  Link(Supplier<StatefulConnection<byte[], byte[]>> opener, Threads threads) {
    this.opener = opener;
    this.threads = threads;
  }

  Call send(Request request) {
    Call call = new Call(request);
    StatefulConnection<byte[], byte[]> connection = current;
    if (connection != null && connection.isOpen()) {
      return call.sendOn(connection);
    }
    connection()
        .whenComplete(
            (opened, error) -> {
              if (error == null) {
                call.sendOn(opened);
              } else {
                call.completeExceptionally(Errors.unwrap(error));
              }
            });
    return call;
  }

  /** Whether Lettuce would only queue a command. A cluster's other nodes may be well. */
  boolean isReconnecting() {
    StatefulConnection<?, ?> connection = current;
    return connection != null
        && !connection.isOpen()
        && isUsable(connection)
        && !(connection instanceof StatefulRedisClusterConnection);
  }

  /** The connection, or null if there is none yet. */
  StatefulConnection<byte[], byte[]> current() {
    return current;
  }

  CompletableFuture<StatefulConnection<byte[], byte[]>> connection() {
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
    disconnect();
    threads.block(() -> open(started));
    return started;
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

  static RedisClusterNode primary(StatefulRedisClusterConnection<?, ?> cluster, byte[] key) {
    return cluster.getPartitions().getMasterBySlot(SlotHash.getSlot(key));
  }

  /** By address, which gives the connection that Lettuce itself uses for the node's slots. */
  static CompletableFuture<StatefulConnection<byte[], byte[]>> connectionTo(
      StatefulRedisClusterConnection<byte[], byte[]> cluster, RedisClusterNode node) {
    return cluster
        .getConnectionAsync(node.getUri().getHost(), node.getUri().getPort())
        .thenApply(connection -> connection);
  }

  /** How long a command may wait in the server, and still be answered within its timeout. */
  static Duration longestWait(StatefulConnection<?, ?> connection, Request request, Duration most) {
    var options = connection.getOptions().getTimeoutOptions();
    Duration timeout =
        options.isTimeoutCommands() && !options.isApplyConnectionTimeout()
            ? Duration.of(
                options.getSource().getTimeout(new Call(request)),
                options.getSource().getTimeUnit().toChronoUnit())
            : connection.getTimeout();
    Duration half = timeout.dividedBy(2);
    return half.toMillis() > 0 && half.compareTo(most) < 0 ? half : most;
  }

  /** Closes the connection. The next command opens another. */
  public CompletableFuture<Void> disconnect() {
    StatefulConnection<byte[], byte[]> old;
    synchronized (this) {
      old = current;
      current = null;
    }
    return old == null || isClosed(old) ? completedFuture(null) : old.closeAsync();
  }

  public CompletableFuture<Void> close() {
    synchronized (this) {
      closed = true;
    }
    return disconnect();
  }

  private void open(CompletableFuture<StatefulConnection<byte[], byte[]>> started) {
    StatefulConnection<byte[], byte[]> connection = null;
    RuntimeException error = null;
    try {
      connection = opener.get();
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
      disconnect();
    }
    if (error == null) {
      started.complete(connection);
    } else {
      started.completeExceptionally(error);
    }
  }

  private static boolean isUsable(StatefulConnection<?, ?> connection) {
    return connection.isOpen()
        || !isClosed(connection) && connection.getOptions().isAutoReconnect();
  }

  static boolean isClosed(StatefulConnection<?, ?> connection) {
    return connection instanceof RedisChannelHandler<?, ?> handler && handler.isClosed();
  }
}
