package cacheguard;

import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import cacheguard.internal.Errors;
import cacheguard.internal.Futures;
import cacheguard.internal.Request;
import cacheguard.internal.Verb;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;

/**
 * Writes that go to Redis at once, and to the database when a worker flushes them. In a cluster the
 * queue and its keys need the same hash tag.
 */
public final class WriteBehind<K, V> {
  private static final int MOST_SEEDS = 10;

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

  private final GuardedCache<K, V> cache;
  private final Cacheguard guard;
  private final byte[] queue;

  /** The same keys as plain counters. An old value or a direct load would be no safe start. */
  private final GuardedCache<byte[], Long> seeds;

  WriteBehind(GuardedCache<K, V> cache, String queue) {
    this.cache = cache;
    this.guard = cache.store.guard;
    this.queue = guard.commands.name(queue);
    this.seeds =
        guard
            .<byte[], Long>cache(cache.name(), Codec.integer())
            .binaryKeys(name -> Arrays.copyOfRange(name, guard.prefix.length, name.length))
            .options(defaults -> cache.options.stale(Duration.ZERO).early(Duration.ZERO))
            .build();
  }

  public void set(K key, V value) {
    Futures.await(setAsync(key, value));
  }

  public CompletableFuture<Void> setAsync(K key, V value) {
    byte[] bytes = cache.store.encode(requireNonNull(value, "A row is removed with delete"));
    return send(Verb.WBSET, cache.store.key(key), bytes).thenApply(reply -> null);
  }

  public void delete(K key) {
    Futures.await(deleteAsync(key));
  }

  public CompletableFuture<Void> deleteAsync(K key) {
    return send(Verb.WBDEL, cache.store.key(key), null).thenApply(reply -> null);
  }

  /**
   * Adds to a counter, and gives the sum. It is never sent twice: after a timeout or a broken
   * connection it throws, and may or may not have counted.
   *
   * @param seed reads the counter from the primary database, if Redis has none. Null counts as 0.
   */
  public long increment(K key, long by, Loader<? super K, Long> seed) {
    byte[] name = cache.store.key(key);
    for (int attempt = 0; attempt < MOST_SEEDS; attempt++) {
      if (Futures.await(send(Verb.WBINCRBY, name, by)) instanceof Long sum) {
        return sum;
      }
      if (seeds.get(name, same -> requireNonNullElse(seed.load(key), 0L)) == null) {
        seeds.evict(name); // A null marker has nothing to add to, and is never locked.
      }
    }
    throw neverSeeded();
  }

  public CompletableFuture<Long> incrementAsync(
      K key, long by, Loader<? super K, ? extends CompletionStage<Long>> seed) {
    Loader<byte[], CompletionStage<Long>> orZero =
        name -> seed.load(key).thenApply(count -> requireNonNullElse(count, 0L));
    return incrementAsync(cache.store.key(key), by, orZero, MOST_SEEDS);
  }

  private CompletableFuture<Long> incrementAsync(
      byte[] name, long by, Loader<byte[], CompletionStage<Long>> seed, int attempts) {
    if (attempts == 0) {
      return failedFuture(neverSeeded());
    }
    return send(Verb.WBINCRBY, name, by)
        .thenCompose(
            reply ->
                reply instanceof Long sum
                    ? completedFuture(sum)
                    : seeds
                        .getAsync(name, seed)
                        .thenCompose(
                            n -> n == null ? seeds.evictAsync(name) : completedFuture(true))
                        .thenCompose(seeded -> incrementAsync(name, by, seed, attempts - 1)));
  }

  private IllegalStateException neverSeeded() {
    return new IllegalStateException(
        "A counter of cache '" + cache.name() + "' is evicted faster than it can be loaded");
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
    return new Worker<>(cache, queue, count, claim, requireNonNull(flusher)).start();
  }

  private CompletableFuture<Object> send(Verb verb, byte[] name, Object argument) {
    Options.require(
        guard.server.canCombine(queue, name),
        "In a cluster a queue and its keys must share a slot: give them the same hash tag");
    // While their slot moves, the server refuses a command whose two keys are on different nodes.
    CompletableFuture<Object> reply =
        guard.server.sendRetrying(
            new Request(verb, queue).add(name).add(argument),
            cache.options.retryFor,
            error -> Errors.isReply(error, "TRYAGAIN"));
    return cache.changing(name, guard.commands.explained(reply));
  }
}
