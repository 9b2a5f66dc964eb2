package cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import cacheguard.base.Bytes;
import cacheguard.base.Futures;
import cacheguard.redis.Connection;
import cacheguard.redis.Request;
import cacheguard.redis.Server;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;

/**
 * Writes that go to Redis at once, and to the database when a worker flushes them. In a cluster the
 * queue and its keys need the same hash tag. No write is sent twice: after a timeout or a broken
 * connection it throws, and may or may not have been made.
 */
public final class WriteBehind<K, V> {
  private static final int MOST_SEEDS = 10;

  /** Stopping waits this long at most, since a claim that is cut off would delay its keys. */
  private static final Duration WAIT = Duration.ofMillis(500);

  private static final Duration AFTER_ERROR = Duration.ofMillis(500);
  private static final Duration AFTER_NOTHING = Duration.ofMillis(10);

  /**
   * A dirty key, by its name in Redis without the library's key prefix. The value is null for a
   * deleted row. The database must refuse a sequence that is lower than the row's.
   */
  public record Write<V>(String key, V value, long sequence) {}

  /** Commits writes to the database. If it throws, they are delivered again. */
  @FunctionalInterface
  public interface Flusher<V> {
    void flush(List<Write<V>> writes) throws Exception;
  }

  private final Store<K, V> store;
  private final Options options;
  private final Engine engine;
  private final Bytes queue;

  /** The same keys as plain counters. An old value or a direct load would be no safe start. */
  private final Plan<Bytes, Long> seeds;

  WriteBehind(Store<K, V> store, Options options, String queue) {
    this.store = store;
    this.options = options;
    this.engine = store.engine;
    this.queue = engine.name(queue);
    this.seeds =
        new Plan<>(
            new Store<Bytes, Long>(
                engine,
                store.name,
                Codec.integer(),
                name -> unprefixed(name.array()),
                Store.Limits.NONE),
            options.stale(Duration.ZERO).early(Duration.ZERO).lag(Duration.ZERO));
  }

  private byte[] unprefixed(byte[] name) {
    return Arrays.copyOfRange(name, engine.prefix.length, name.length);
  }

  public void set(K key, V value) {
    Futures.await(setAsync(key, value));
  }

  public CompletableFuture<Void> setAsync(K key, V value) {
    byte[] bytes = store.encode(requireNonNull(value, "A row is removed with delete"));
    return send("CACHE.WBSET", store.key(key), bytes).thenApply(reply -> null);
  }

  public void delete(K key) {
    Futures.await(deleteAsync(key));
  }

  public CompletableFuture<Void> deleteAsync(K key) {
    return send("CACHE.WBDEL", store.key(key), null).thenApply(reply -> null);
  }

  /**
   * Adds to a counter, and gives the sum.
   *
   * @param seed reads the counter from the primary database, if Redis has none. Null counts as 0.
   */
  public long increment(K key, long by, Loader<? super K, Long> seed) {
    Bytes name = store.key(key);
    Loader.WithContext<Bytes, LoadContext, CompletionStage<Long>> orZero =
        (same, context) -> completedFuture(requireNonNullElse(seed.load(key), 0L));
    for (int attempt = 0; attempt < MOST_SEEDS; attempt++) {
      if (Futures.await(send("CACHE.WBINCRBY", name, by)) instanceof Long sum) {
        return sum;
      }
      Futures.await(removeIfMarker(name, Fetch.ofOne(seeds, null, name, orZero).await()));
    }
    throw neverSeeded();
  }

  public CompletableFuture<Long> incrementAsync(
      K key, long by, Loader<? super K, ? extends CompletionStage<Long>> seed) {
    Loader<Bytes, CompletionStage<Long>> orZero =
        name -> seed.load(key).thenApply(count -> requireNonNullElse(count, 0L));
    return incrementAsync(store.key(key), by, orZero, MOST_SEEDS);
  }

  private CompletableFuture<Long> incrementAsync(
      Bytes name, long by, Loader<Bytes, CompletionStage<Long>> seed, int attempts) {
    if (attempts == 0) {
      return failedFuture(neverSeeded());
    }
    return send("CACHE.WBINCRBY", name, by)
        .thenCompose(
            reply ->
                reply instanceof Long sum
                    ? completedFuture(sum)
                    : Fetch.ofOne(seeds, null, name, (same, context) -> seed.load(same))
                        .async()
                        .thenCompose(seeded -> removeIfMarker(name, seeded))
                        .thenCompose(ready -> incrementAsync(name, by, seed, attempts - 1)));
  }

  /** A null marker has nothing to add to, and is never locked. */
  private CompletableFuture<Object> removeIfMarker(Bytes name, Long seeded) {
    return seeded != null
        ? completedFuture(null)
        : engine.server.send(new Request("CACHE.INVALIDATE", name));
  }

  private IllegalStateException neverSeeded() {
    return new IllegalStateException(
        "A counter of cache '" + store.name + "' is evicted faster than it can be loaded");
  }

  /** Starts a worker that flushes up to 100 keys at a time, each claimed for 30 s. */
  public Job startWorker(Flusher<V> flusher) {
    return startWorker(100, Duration.ofSeconds(30), flusher);
  }

  /**
   * Starts a worker. Any number may share a queue. Flushed keys get the cache's ttl.
   *
   * @param claim how long a flush may take before its keys are delivered again
   */
  public Job startWorker(int count, Duration claim, Flusher<V> flusher) {
    Options.require(count > 0, "A worker's count must be positive, not " + count);
    Options.check("claim", claim, Options.SHORTEST, Options.HOUR);
    requireNonNull(flusher);
    Connection own = engine.connector.connection(engine.threads);
    return engine.startJob(
        job -> {
          try {
            // An ordinary command follows a queue that has moved, and explains any other error.
            CompletableFuture<Object> claiming =
                own.park(new Request("CACHE.WBCLAIM", queue).add(count).add(claim), WAIT)
                    .exceptionallyCompose(
                        error ->
                            engine.server.send(
                                new Request("CACHE.WBCLAIM", queue).add(count).add(claim)));
            flush(job, (List<?>) job.await(claiming), flusher);
          } catch (Exception | Error e) {
            store.events.error("could not flush its queue, and will try again", e);
            job.pause(AFTER_ERROR);
          }
        },
        () -> own.close(true).join());
  }

  private void flush(Job job, List<?> claimed, Flusher<V> flusher) throws Exception {
    List<Write<V>> writes = new ArrayList<>();
    Request ack = new Request("CACHE.WBACK", queue);
    ack.add(Options.NEVER.equals(options.ttl) ? "never" : options.ttl);
    for (Object each : claimed) {
      List<?> fields = (List<?>) each;
      try {
        V value = fields.get(1) instanceof byte[] bytes ? store.codec.decode(bytes) : null;
        String key = new String(unprefixed((byte[]) fields.get(0)), UTF_8);
        writes.add(new Write<>(key, value, (Long) fields.get(2)));
        ack.add(fields.get(0)).add(fields.get(2));
      } catch (Exception e) {
        store.events.error("cannot decode a pending write, which stays in its queue", e);
      }
    }
    if (writes.isEmpty()) {
      job.pause(AFTER_NOTHING); // A server that is short of memory does not wait.
    } else {
      flusher.flush(writes);
      job.await(engine.server.sendRetrying(ack, options.retryFor));
    }
  }

  private CompletableFuture<Object> send(String verb, Bytes name, Object argument) {
    Server server = engine.server;
    Options.require(
        server.canCombine(queue, name),
        "In a cluster a queue and its keys must share a slot: give them the same hash tag");
    Request request = new Request(verb, queue).add(name).add(argument).once();
    // While their slot moves, the server refuses a command whose two keys are on different nodes.
    return Server.retry(
            () -> server.send(request), options.retryFor, e -> server.faults.isReply(e, "TRYAGAIN"))
        .whenComplete((reply, error) -> engine.dropCopies(name))
        .whenComplete(store.events::ifFailed);
  }
}
