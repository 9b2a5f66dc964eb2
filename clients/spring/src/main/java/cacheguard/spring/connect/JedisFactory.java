package cacheguard.spring.connect;

import static java.nio.charset.StandardCharsets.US_ASCII;

import cacheguard.base.Threads;
import cacheguard.base.Throttle;
import cacheguard.redis.Connector;
import cacheguard.redis.Request;
import cacheguard.spring.reflect.Internals;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.springframework.data.redis.RedisConnectionFailureException;
import org.springframework.data.redis.connection.RedisConnection;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import redis.clients.jedis.Connection;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.Protocol;
import redis.clients.jedis.exceptions.JedisAskDataException;
import redis.clients.jedis.exceptions.JedisConnectionException;
import redis.clients.jedis.exceptions.JedisRedirectionException;
import redis.clients.jedis.providers.ClusterConnectionProvider;
import redis.clients.jedis.providers.ConnectionProvider;

/**
 * Jedis blocks, so a few threads send what has been queued, outside a cluster as one pipeline. They
 * use its connections directly, since its cluster client resends a command after a timeout.
 */
final class JedisFactory extends PooledFactory {
  private static final int SENDERS = 4;
  private static final int LONGEST_PIPELINE = 1000;

  private record Queued(Request request, CompletableFuture<Object> reply, long since) {}

  private final JedisConnectionFactory factory;
  private final Throttle refreshes = new Throttle(Duration.ofSeconds(1));

  private JedisFactory(JedisConnectionFactory factory) {
    this.factory = factory;
  }

  static Connector of(Object factory) {
    return new JedisFactory((JedisConnectionFactory) factory);
  }

  @Override
  public boolean isCluster() {
    return factory.isRedisClusterAware();
  }

  @Override
  Duration timeout() {
    return factory.getClientConfiguration().getReadTimeout();
  }

  /** Waiters must leave the pool to the application, and to the fills that they wait for. */
  @Override
  public int mostWaits(int wanted) {
    int size = factory.getPoolConfig() == null ? 8 : factory.getPoolConfig().getMaxTotal();
    return size < 0 ? wanted : Math.min(wanted, size / 4);
  }

  @Override
  public cacheguard.redis.Connection connection(Threads threads) {
    return new Borrower() {
      private final BlockingQueue<Queued> queue = new LinkedBlockingQueue<>();
      private final Semaphore senders = new Semaphore(SENDERS);

      @Override
      CompletableFuture<Object> borrowFor(Request request) {
        Queued command = new Queued(request, new CompletableFuture<>(), System.nanoTime());
        if (request.isAwaited()) {
          sendAll(List.of(command));
        } else {
          queue.add(command);
          startSender();
        }
        return command.reply;
      }

      private void startSender() {
        if (!queue.isEmpty() && senders.tryAcquire()) {
          threads.block(
              () -> {
                List<Queued> batch = new ArrayList<>();
                while (queue.drainTo(batch, isCluster() ? 1 : LONGEST_PIPELINE) > 0) {
                  batch.removeIf(JedisFactory.this::hasExpired);
                  if (!batch.isEmpty()) {
                    sendAll(batch);
                  }
                  batch.clear();
                }
                senders.release();
                startSender();
              });
        }
      }

      @Override
      public CompletableFuture<List<Function<Request, CompletableFuture<Object>>>> primaries() {
        return isCluster()
            ? onThread(() -> primariesOfCluster(threads), threads)
            : CompletableFuture.completedFuture(List.of(this::send));
      }
    };
  }

  private boolean hasExpired(Queued command) {
    return !timeout().isZero()
        && System.nanoTime() - command.since > timeout().toNanos()
        && command.reply.completeExceptionally(
            new RedisConnectionFailureException("No connection came free within the timeout"));
  }

  private void sendAll(List<Queued> batch) {
    List<Request> requests = batch.stream().map(Queued::request).toList();
    List<?> replies;
    try {
      replies = isCluster() ? route(cluster(), requests.get(0)) : pipeline(requests);
    } catch (RuntimeException e) {
      replies = requests.stream().map(request -> e).toList();
    }
    for (int i = 0; i < batch.size(); i++) {
      if (replies.get(i) instanceof RuntimeException error) {
        batch.get(i).reply.completeExceptionally(fault(error));
      } else {
        batch.get(i).reply.complete(plain(replies.get(i)));
      }
    }
  }

  /**
   * Spring has a {@code Jedis} for each connection, or in later releases one client for them all.
   */
  private List<Object> pipeline(List<Request> requests) {
    try (RedisConnection borrowed = factory.getConnection()) {
      Object client = borrowed.getNativeConnection();
      if (client instanceof Jedis jedis) {
        return pipeline(jedis.getConnection(), requests);
      }
      try (Connection own =
          ((ConnectionProvider) Internals.connectionsOf(client)).getConnection()) {
        return pipeline(own, requests);
      }
    }
  }

  private ClusterConnectionProvider cluster() {
    try (RedisConnection borrowed = factory.getConnection()) {
      return (ClusterConnectionProvider) Internals.connectionsOf(borrowed.getNativeConnection());
    }
  }

  /** An error reply is an exception in its place. */
  private static List<Object> pipeline(Connection connection, List<Request> requests) {
    for (Request request : requests) {
      connection.sendCommand(() -> request.verb.getBytes(US_ASCII), arguments(request));
    }
    List<Object> replies = connection.getMany(requests.size());
    for (Object reply : replies) {
      if (reply instanceof Exception e && String.valueOf(e.getMessage()).startsWith("UNBLOCKED")) {
        connection.setBroken(); // A demoted server hangs up on its waiters.
      }
    }
    return replies;
  }

  private List<Object> route(ClusterConnectionProvider cluster, Request request) {
    List<Object> reply;
    int slot = request.key == null ? 0 : slotOf(request.key);
    try (Connection node = cluster.getConnectionFromSlot(slot)) {
      reply = pipeline(node, List.of(request));
    } catch (JedisConnectionException e) {
      if (refreshes.allows()) {
        cluster.renewSlotCache();
      }
      throw e;
    }
    if (!(reply.get(0) instanceof JedisRedirectionException redirect)) {
      return reply;
    }
    try (Connection node = cluster.getConnection(redirect.getTargetNode())) {
      if (redirect instanceof JedisAskDataException) {
        node.executeCommand(Protocol.Command.ASKING);
      } else {
        cluster.renewSlotCache(node);
      }
      return pipeline(node, List.of(request));
    }
  }

  private List<Function<Request, CompletableFuture<Object>>> primariesOfCluster(Threads threads) {
    ClusterConnectionProvider cluster = cluster();
    cluster.renewSlotCache();
    return IntStream.range(0, Protocol.CLUSTER_HASHSLOTS)
        .mapToObj(cluster::getNode)
        .filter(Objects::nonNull)
        .distinct()
        .<Function<Request, CompletableFuture<Object>>>map(
            node -> request -> onThread(() -> sendTo(cluster, node, request), threads))
        .toList();
  }

  private static Object sendTo(ClusterConnectionProvider cluster, HostAndPort at, Request request) {
    try (Connection node = cluster.getConnection(at)) {
      Object reply = pipeline(node, List.of(request)).get(0);
      if (reply instanceof RuntimeException error) {
        throw error;
      }
      return plain(reply);
    }
  }

  private static <T> CompletableFuture<T> onThread(Supplier<T> work, Threads threads) {
    return CompletableFuture.supplyAsync(work, threads::block)
        .exceptionallyCompose(error -> CompletableFuture.failedFuture(fault(error)));
  }
}
