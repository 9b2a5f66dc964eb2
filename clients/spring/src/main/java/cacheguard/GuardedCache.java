package cacheguard;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.CompletableFuture.completedFuture;

import cacheguard.internal.Bytes;
import cacheguard.internal.CallerThread;
import cacheguard.internal.Futures;
import cacheguard.internal.Request;
import cacheguard.internal.Verb;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.function.Function;
import java.util.function.UnaryOperator;

/**
 * A cache whose loads run once across all processes, and never store a row that was read before its
 * eviction. It is safe for any number of threads. Null stands for "no such row".
 *
 * <p>A blocking call runs its loader on the caller's thread. An asynchronous one holds no thread
 * while it waits, and starts its loader on a thread of the library. Like Lettuce's own, the future
 * of a hit or a write completes on the event loop, where nothing may block.
 *
 * <p>A fault of Redis is a {@link io.lettuce.core.RedisException}.
 */
public final class GuardedCache<K, V> {
  final Store<K, V> store;
  final Options options;
  private final Filter filter;
  private final Function<? super K, ?> items;
  private final Function<? super K, ? extends V> fallback;

  GuardedCache(
      Store<K, V> store,
      Options options,
      Filter filter,
      Function<? super K, ?> items,
      Function<? super K, ? extends V> fallback) {
    this.store = store;
    this.options = options;
    this.filter = filter;
    this.items = items;
    this.fallback = fallback;
  }

  public String name() {
    return store.name;
  }

  /** A view of this cache with other options. Views are cheap enough to make for one call. */
  public GuardedCache<K, V> with(UnaryOperator<Options> change) {
    return new GuardedCache<>(store, change.apply(options), filter, items, fallback);
  }

  /** A view that loads only keys whose item the filter may have seen. */
  public GuardedCache<K, V> withGuard(Filter guard, Function<? super K, ?> item) {
    return new GuardedCache<>(
        store, options, requireNonNull(guard), requireNonNull(item), fallback);
  }

  /** A view that calls this instead of throwing {@link ShedException}. Its result is not stored. */
  public GuardedCache<K, V> withFallback(Function<? super K, ? extends V> whenShed) {
    return new GuardedCache<>(store, options, filter, items, requireNonNull(whenShed));
  }

  /**
   * Gives the cached value, or loads it.
   *
   * @throws ShedException if there is nothing to serve, and the caller may not load
   */
  @SuppressWarnings("unchecked")
  public V get(K key, Loader<? super K, ? extends V> loader) {
    Object copy = store.local(key);
    return copy != Store.NO_COPY ? (V) copy : fetch(key, (same, context) -> loader.load(same));
  }

  @SuppressWarnings("unchecked")
  public V get(K key, Loader.WithContext<? super K, LoadContext, ? extends V> loader) {
    Object copy = store.local(key);
    return copy != Store.NO_COPY ? (V) copy : fetch(key, loader);
  }

  private V fetch(K key, Loader.WithContext<? super K, LoadContext, ? extends V> loader) {
    Lookup<V> lookup;
    try {
      lookup = acquireFromRedis(key);
    } catch (LoadException e) {
      throw Futures.unchecked(LoadException.forCaller(e));
    }
    return lookup.resolve(() -> loader.load(key, lookup.load()));
  }

  /** Cancelling the future, or timing it out with {@code orTimeout}, lets another caller load. */
  public CompletableFuture<V> getAsync(
      K key, Loader<? super K, ? extends CompletionStage<? extends V>> loader) {
    return getAsync(key, (same, context) -> loader.load(same));
  }

  public CompletableFuture<V> getAsync(
      K key,
      Loader.WithContext<? super K, LoadContext, ? extends CompletionStage<? extends V>> loader) {
    CompletableFuture<V> result = new CompletableFuture<>();
    CompletableFuture<Lookup<V>> acquiring = new CompletableFuture<>();
    // Attached first, so that the loader starts on the thread that is given the load.
    acquiring.whenComplete(
        (lookup, error) -> {
          if (error == null) {
            lookup.resolveInto(result, () -> loader.load(key, lookup.load()));
          } else {
            result.completeExceptionally(LoadException.forCaller(error));
          }
        });
    acquireInto(acquiring, key);
    result.whenComplete((value, error) -> acquiring.cancel(false));
    return result;
  }

  /**
   * The first half of {@link #get}, for a caller who runs the load itself. If the lookup has a
   * {@link Lookup#load load}, the caller must end it.
   *
   * @throws LoadException if the caller shared another's load, and that failed
   */
  @SuppressWarnings("unchecked")
  public Lookup<V> acquire(K key) {
    Object copy = store.local(key);
    return copy != Store.NO_COPY ? Lookup.of((V) copy) : acquireFromRedis(key);
  }

  private Lookup<V> acquireFromRedis(K key) {
    byte[] name = store.key(key);
    Answer first = null;
    Throwable error = null;
    try {
      first = store.readFresh(key, name, options.early).get();
    } catch (InterruptedException e) {
      throw Futures.interrupted(e);
    } catch (ExecutionException e) {
      error = e.getCause();
    }
    Lookup<V> hit = first == null ? null : store.serve(first, null);
    if (hit != null) {
      return hit;
    }
    CallerThread thread = new CallerThread();
    return thread.await(acquisition(key, read(key, name), thread).after(first, error).result);
  }

  /** A load that is won after the future was cancelled is given back. */
  public CompletableFuture<Lookup<V>> acquireAsync(K key) {
    CompletableFuture<Lookup<V>> result = new CompletableFuture<>();
    acquireInto(result, key);
    return result;
  }

  @SuppressWarnings("unchecked")
  private void acquireInto(CompletableFuture<Lookup<V>> result, K key) {
    Object copy = store.local(key);
    if (copy != Store.NO_COPY) {
      result.complete(Lookup.of((V) copy));
      return;
    }
    Read read = read(key, store.key(key));
    store
        .readFresh(key, read.key().array(), options.early)
        .handle(
            (first, error) -> {
              Lookup<V> hit = first == null ? null : store.serve(first, null);
              if (hit != null) {
                return result.complete(hit);
              }
              Acquisition<V> rest = acquisition(key, read, null);
              rest.result.whenComplete(
                  (lookup, cause) -> {
                    if (cause != null) {
                      result.completeExceptionally(cause);
                    } else if (!result.complete(lookup) && lookup.load() != null) {
                      lookup.load().unreported().cancel();
                    }
                  });
              result.whenComplete((lookup, cause) -> rest.result.cancel(false));
              return rest.after(first, error);
            })
        .exceptionally(result::completeExceptionally);
  }

  private Acquisition<V> acquisition(K key, Read read, Executor thread) {
    long deadline = System.nanoTime() + options.maxWait.toNanos();
    return new Acquisition<>(
        store,
        options,
        read,
        deadline,
        fallback == null ? null : () -> fallback.apply(key),
        thread);
  }

  private Read read(K key, byte[] name) {
    return new Read(
        new Bytes(name),
        options.stale != null,
        options.early,
        options.lockTtl,
        filter == null ? null : new Bytes(filter.key),
        filter == null ? null : new Bytes(Filter.bytes(items.apply(key))));
  }

  /**
   * Reads without loading or waiting. A stale value, or one that cannot be decoded, is no value.
   */
  public Lookup<V> peek(K key) {
    CallerThread thread = new CallerThread();
    return thread.await(peek(key, thread));
  }

  public CompletableFuture<Lookup<V>> peekAsync(K key) {
    return peek(key, Runnable::run);
  }

  @SuppressWarnings("unchecked")
  private CompletableFuture<Lookup<V>> peek(K key, Executor decoder) {
    Object copy = store.local(key);
    if (copy != Store.NO_COPY) {
      return completedFuture(Lookup.of((V) copy));
    }
    return reported(store.guard.commands.peek(store.key(key)))
        .thenApplyAsync(
            answer -> {
              Lookup<V> hit = answer.isFresh() ? store.serve(answer, null) : null;
              if (hit != null) {
                return hit;
              }
              store.events.miss();
              return new Lookup<>(store, false, null, false, null);
            },
            decoder);
  }

  /**
   * Gives the rows of these keys, in their order, without those that have none. The loader is given
   * all the misses that this caller may load, and leaves out of its map those that have no row. It
   * is called again only for keys that another loader gives up.
   */
  public Map<K, V> getAll(
      Iterable<? extends K> keys, Loader<Set<K>, ? extends Map<K, ? extends V>> loader) {
    return getAll(keys, (missing, contexts) -> loader.load(missing));
  }

  public Map<K, V> getAll(
      Iterable<? extends K> keys,
      Loader.WithContext<Set<K>, Function<K, LoadContext>, ? extends Map<K, ? extends V>> loader) {
    CallerThread thread = new CallerThread();
    return thread.await(
        batch(
            keys, (missing, contexts) -> completedFuture(loader.load(missing, contexts)), thread));
  }

  public CompletableFuture<Map<K, V>> getAllAsync(
      Iterable<? extends K> keys,
      Loader<Set<K>, ? extends CompletionStage<? extends Map<K, ? extends V>>> loader) {
    return getAllAsync(keys, (missing, contexts) -> loader.load(missing));
  }

  public CompletableFuture<Map<K, V>> getAllAsync(
      Iterable<? extends K> keys,
      Loader.WithContext<
              Set<K>,
              Function<K, LoadContext>,
              ? extends CompletionStage<? extends Map<K, ? extends V>>>
          loader) {
    return batch(keys, loader::load, null);
  }

  private CompletableFuture<Map<K, V>> batch(
      Iterable<? extends K> keys, Batch.Query<K, V> query, Executor thread) {
    return new Batch<>(store, options, fallback, query, thread)
        .start(keys, key -> read(key, store.key(key)))
        .result;
  }

  /**
   * Stores a value, and voids a load in progress. False if its version is below the key's floor.
   */
  public boolean put(K key, V value) {
    return Futures.await(putAsync(key, value));
  }

  public CompletableFuture<Boolean> putAsync(K key, V value) {
    byte[] name = store.key(key);
    return write(name, writing(name, value));
  }

  /** Stores a value only if the key holds nothing, not even a lock or a stale value. */
  public boolean putIfAbsent(K key, V value) {
    return Futures.await(putIfAbsentAsync(key, value));
  }

  public CompletableFuture<Boolean> putIfAbsentAsync(K key, V value) {
    byte[] name = store.key(key);
    return write(name, writing(name, value).add("NX"));
  }

  /** Stores each value, with a jitter of its own. If one cannot be encoded, none is stored. */
  public void putAll(Map<? extends K, ? extends V> values) {
    Futures.await(putAllAsync(values));
  }

  public CompletableFuture<Void> putAllAsync(Map<? extends K, ? extends V> values) {
    List<Map.Entry<byte[], Request>> writes = new ArrayList<>();
    values.forEach(
        (key, value) -> {
          byte[] name = store.key(key);
          writes.add(Map.entry(name, writing(name, value)));
        });
    return Futures.all(writes.stream().map(each -> write(each.getKey(), each.getValue())).toList())
        .thenApply(stored -> null);
  }

  private Request writing(byte[] name, V value) {
    return store.guard.commands.writing(name, store.encode(value), options);
  }

  private CompletableFuture<Boolean> write(byte[] name, Request request) {
    return changing(name, store.guard.commands.send(request))
        .thenApply(
            reply -> {
              if (reply != null) {
                store.events.put();
              }
              return reply != null;
            });
  }

  /** Removes a key, voids a load in progress, and says whether the key existed. */
  public boolean evict(K key) {
    return evict(key, Eviction.plain());
  }

  /** While Redis fails it tries again, for {@link Options#retryFor}, and then throws. */
  public boolean evict(K key, Eviction how) {
    return Futures.await(evictAsync(key, how));
  }

  public CompletableFuture<Boolean> evictAsync(K key) {
    return evictAsync(key, Eviction.plain());
  }

  public CompletableFuture<Boolean> evictAsync(K key, Eviction how) {
    byte[] name = store.key(key);
    CompletableFuture<Object> reply =
        store.guard.commands.invalidate(Verb.INVALIDATE, name, how, options.retryFor);
    return changing(name, reply)
        .whenComplete(
            (existed, error) -> {
              if (error == null) {
                store.events.evict();
              } else {
                // Nobody may be looking at the future.
                store.events.warn("could not evict a key", error);
              }
            })
        .thenApply(existed -> existed.equals(1L));
  }

  /** Sets the time that a plain value has left. A value with a stale window is not prolonged. */
  public CompletableFuture<Boolean> expireAsync(K key, Duration ttl) {
    long millis = Options.check("ttl", ttl, Options.SHORTEST, Options.LONGEST).toMillis();
    Request request = new Request(Verb.PEXPIRE, store.key(key)).add(Math.max(1, millis));
    return reported(store.guard.commands.send(request)).thenApply(set -> set.equals(1L));
  }

  /** Writes to this cache's keys that reach the database later, through this queue. */
  public WriteBehind<K, V> writeBehind(String queue) {
    return new WriteBehind<>(this, queue);
  }

  /** The server's message may come after the reply, and a writer must read its own write. */
  <T> CompletableFuture<T> changing(byte[] name, CompletableFuture<T> reply) {
    return reported(reply).whenComplete((result, error) -> store.guard.tracking.drop(name));
  }

  private <T> CompletableFuture<T> reported(CompletableFuture<T> reply) {
    return reply.whenComplete(
        (result, error) -> {
          if (error != null) {
            store.events.error(error);
          }
        });
  }
}
