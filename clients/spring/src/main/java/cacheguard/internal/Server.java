package cacheguard.internal;

import static java.util.concurrent.CompletableFuture.failedFuture;

import io.lettuce.core.RedisURI;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.SlotHash;
import io.lettuce.core.cluster.api.StatefulRedisClusterConnection;
import io.lettuce.core.cluster.models.partitions.RedisClusterNode;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.Predicate;

/** The primaries, reached over the one connection that all commands share but those that wait. */
public final class Server {
  private final Connector connector;
  private final Threads threads;
  private final Link link;
  private final Throttle refreshes = new Throttle(Duration.ofSeconds(1));

  public Server(Connector connector, Threads threads) {
    this.connector = connector;
    this.threads = threads;
    this.link = newLink();
  }

  public Link newLink() {
    return new Link(connector::connect, threads);
  }

  /** Completes on Lettuce's event loop, where nothing may block. */
  public CompletableFuture<Object> send(Request request) {
    return send(link, request);
  }

  private CompletableFuture<Object> send(Link on, Request request) {
    Call call = on.send(request);
    CompletableFuture<Object> result = new CompletableFuture<>();
    call.whenComplete(
        (reply, error) -> {
          if (error != null) {
            result.completeExceptionally(noteFailure(on, error));
            return;
          }
          result.complete(reply);
          if (call.wasRedirected()) {
            refreshTopology();
          }
        });
    return result;
  }

  /** Sends a command with {@code WAIT} added, on a connection of the caller's. */
  public CompletableFuture<Object> sendWaiting(Link on, Request request, Duration wait) {
    return on.connection()
        .thenCompose(open -> send(on, request.add("WAIT", Link.longestWait(open, request, wait))));
  }

  /** Sends a command that is safe to repeat, and repeats it for a time while Redis fails. */
  public CompletableFuture<Object> sendRetrying(Request request, Duration time) {
    return sendRetrying(request, time, Errors::isRedisFailure);
  }

  public CompletableFuture<Object> sendRetrying(
      Request request, Duration time, Predicate<Throwable> after) {
    return retry(request, System.nanoTime() + time.toNanos(), after, 0);
  }

  private CompletableFuture<Object> retry(
      Request request, long deadline, Predicate<Throwable> after, int attempt) {
    return send(request)
        .exceptionallyCompose(
            error ->
                after.test(error) && System.nanoTime() - deadline < 0
                    ? Threads.backoff(attempt)
                        .thenCompose(paused -> retry(request, deadline, after, attempt + 1))
                    : failedFuture(error));
  }

  /** Runs a job for each primary, which is given the means to send to that one. */
  public <T> CompletableFuture<List<T>> onEachPrimary(
      Function<Function<Request, CompletableFuture<Object>>, CompletableFuture<T>> job) {
    return link.connection()
        .thenCompose(
            connection -> {
              if (!(connection instanceof StatefulRedisClusterConnection<byte[], byte[]> cluster)) {
                return job.apply(this::send).thenApply(List::of);
              }
              // A list of primaries from before a failover or a resharding would leave keys out.
              return ((RedisClusterClient) connector.client())
                  .refreshPartitionsAsync()
                  .thenApply(refreshed -> cluster.getPartitions().stream())
                  .thenApply(nodes -> nodes.filter(node -> !node.hasNoSlots()))
                  .thenApply(nodes -> nodes.map(node -> job.apply(sender(cluster, node))))
                  .thenCompose(jobs -> Futures.all(jobs.toList()));
            });
  }

  private static Function<Request, CompletableFuture<Object>> sender(
      StatefulRedisClusterConnection<byte[], byte[]> cluster, RedisClusterNode node) {
    return request -> Link.connectionTo(cluster, node).thenCompose(new Call(request)::sendOn);
  }

  /** Whether one command may name both keys. */
  public boolean canCombine(byte[] key, byte[] other) {
    return !isCluster() || SlotHash.getSlot(key) == SlotHash.getSlot(other);
  }

  public boolean isCluster() {
    return connector.isCluster();
  }

  /** Names the primary that has this key, as far as is known. */
  public String nodeOf(byte[] key) {
    RedisClusterNode node =
        link.current() instanceof StatefulRedisClusterConnection<?, ?> cluster
            ? Link.primary(cluster, key)
            : null;
    return node == null ? "" : node.getNodeId();
  }

  /** The client's timeout for a command. */
  Duration timeout() {
    StatefulConnection<?, ?> connection = link.current();
    return connection == null ? RedisURI.DEFAULT_TIMEOUT_DURATION : connection.getTimeout();
  }

  /** Lettuce keeps its first map of a cluster for good, unless the application says otherwise. */
  void refreshTopology() {
    if (link.current() instanceof StatefulRedisClusterConnection<?, ?> open
        && !Link.isClosed(open)
        && refreshes.allows()) {
      threads.block(() -> ((RedisClusterClient) connector.client()).refreshPartitionsAsync());
    }
  }

  private Throwable noteFailure(Link on, Throwable error) {
    if (Errors.isReply(error, "READONLY")
        && !(on.current() instanceof StatefulRedisClusterConnection)
        && refreshes.allows()) {
      on.disconnect(); // A new connection asks the sentinels, or DNS, for the new primary.
    } else if (!Errors.isReply(error, "")) {
      refreshTopology();
    }
    // Being closed, or a connection factory that has not been started, is no fault of Redis.
    return error.getClass() == IllegalStateException.class ? error : Errors.ofRedis(error);
  }

  public Link link() {
    return link;
  }
}
