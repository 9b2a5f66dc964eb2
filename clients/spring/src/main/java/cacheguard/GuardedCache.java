package cacheguard;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.CompletableFuture.completedFuture;

import cacheguard.base.Bytes;
import cacheguard.base.CallerThread;
import cacheguard.base.Futures;
import cacheguard.changes.Change;
import cacheguard.commands.Payload;
import cacheguard.loads.Nesting;
import cacheguard.redis.Request;
import java.time.Duration;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Executor;
import java.util.function.Function;
import java.util.function.UnaryOperator;

/**
 * A cache whose loads run once across all processes, and never store a row that was read before its
 * eviction. It is safe for any number of threads. Null stands for "no such row".
 *
 * <p>A blocking call runs its loader on the caller's thread. An asynchronous one holds no thread
 * while it waits, and starts its loader on a thread of the library. The future of a hit or a write
 * completes on the client's event loop, where nothing may block.
 *
 * <p>Inside a {@link Transaction}, evictions and puts take effect with its commit.
 */
public final class GuardedCache<K, V> {
  private final Plan<K, V> plan;
  private final Store<K, V> store;
  private final Engine engine;
  private final Options options;

  GuardedCache(Plan<K, V> plan) {
    this.plan = plan;
    this.store = plan.store();
    this.engine = store.engine;
    this.options = plan.options();
  }

  public String name() {
    return store.name;
  }

  /** A view of this cache with other options. Views are cheap enough to make for one call. */
  public GuardedCache<K, V> with(UnaryOperator<Options> change) {
    return new GuardedCache<>(
        new Plan<>(store, change.apply(options), plan.guard(), plan.items(), plan.fallback()));
  }

  /** A view that loads only keys whose item the filter may have seen. */
  public GuardedCache<K, V> withGuard(Filter guard, Function<? super K, ?> item) {
    return new GuardedCache<>(
        new Plan<>(store, options, requireNonNull(guard), requireNonNull(item), plan.fallback()));
  }

  /** A view that calls this instead of throwing {@link ShedException}. Its result is not stored. */
  public GuardedCache<K, V> withFallback(Function<? super K, ? extends V> whenShed) {
    return new GuardedCache<>(
        new Plan<>(store, options, plan.guard(), plan.items(), requireNonNull(whenShed)));
  }

  /**
   * Gives the cached value, or loads it.
   *
   * @throws ShedException if there is nothing to serve, and the caller may not load
   */
  public V get(K key, Loader<? super K, ? extends V> loader) {
    return get(key, (same, context) -> loader.load(same));
  }

  @SuppressWarnings("unchecked")
  public V get(K key, Loader.WithContext<? super K, LoadContext, ? extends V> loader) {
    Transaction transaction = engine.transaction();
    Object copy = store.local == null ? Store.NOTHING : store.local(store.key(key), transaction);
    return copy != Store.NOTHING
        ? (V) copy
        : Fetch.<K, V>ofOne(
                plan, transaction, key, (same, load) -> completedFuture(loader.load(same, load)))
            .await();
  }

  /** Cancelling the future, or timing it out with {@code orTimeout}, lets another caller load. */
  public CompletableFuture<V> getAsync(
      K key, Loader<? super K, ? extends CompletionStage<? extends V>> loader) {
    return getAsync(key, (same, context) -> loader.load(same));
  }

  @SuppressWarnings("unchecked")
  public CompletableFuture<V> getAsync(
      K key,
      Loader.WithContext<? super K, LoadContext, ? extends CompletionStage<? extends V>> loader) {
    Transaction transaction = engine.transaction();
    Object copy = store.local == null ? Store.NOTHING : store.local(store.key(key), transaction);
    return copy != Store.NOTHING
        ? completedFuture((V) copy)
        : Fetch.ofOne(plan, transaction, key, loader).async();
  }

  /**
   * The first half of {@link #get}, for a caller who runs the load itself. If the lookup has a
   * {@link Lookup#load load}, the caller must end it.
   */
  public Lookup<V> acquire(K key) {
    return acquisition(key).await();
  }

  /** A load that is won after the future was cancelled is given back. */
  public CompletableFuture<Lookup<V>> acquireAsync(K key) {
    return acquisition(key).async();
  }

  private Fetch<K, V, Lookup<V>> acquisition(K key) {
    return new Fetch<>(plan, engine.transaction(), List.of(key), null, all -> all.get(0).lookup());
  }

  /** Whether the calling code is inside a loader of this key, where {@code get} would throw. */
  public boolean isLoading(K key) {
    Nesting nesting = Nesting.innermost();
    return nesting != null && nesting.isLoading(engine.lines, store.key(key));
  }

  /**
   * Reads without loading or waiting. A stale value, or one that cannot be decoded, is no value.
   */
  public Lookup<V> peek(K key) {
    CallerThread thread = new CallerThread();
    return thread.await(peek(key, false, thread));
  }

  public CompletableFuture<Lookup<V>> peekAsync(K key) {
    return peek(key, false, Runnable::run);
  }

  /**
   * A peek for a caller that will load on a miss. It finds no distrusted value, and may overlook
   * that there is no such row.
   */
  public Lookup<V> probe(K key) {
    CallerThread thread = new CallerThread();
    return thread.await(peek(key, true, thread));
  }

  public CompletableFuture<Lookup<V>> probeAsync(K key) {
    return peek(key, true, Runnable::run);
  }

  private CompletableFuture<Lookup<V>> peek(K key, boolean isProbe, Executor decoder) {
    Transaction transaction = engine.transaction();
    Bytes name = store.key(key);
    Object copy = store.local(name, transaction);
    if (copy != Store.NOTHING || store.isOutdated(name, transaction)) {
      return completedFuture(peeked(copy));
    }
    return (isProbe ? store.readFresh(name, null, false) : engine.commands.peek(name))
        .whenComplete(store.events::ifFailed)
        .thenApplyAsync(
            answer ->
                peeked(answer != null && answer.isFresh() ? store.serve(answer) : Store.NOTHING),
            decoder);
  }

  private Lookup<V> peeked(Object value) {
    if (value == Store.NOTHING) {
      store.events.tell(Listener::miss);
    }
    return Lookup.of(value, false, null);
  }

  /**
   * Gives the rows of these keys, in their order, without those that have none. The loader is given
   * all the misses that this caller may load, and its map has those of them that have a row, and no
   * other key. It is called again only for keys that another loader gives up.
   */
  public Map<K, V> getAll(
      Iterable<? extends K> keys, Loader<Set<K>, ? extends Map<K, ? extends V>> loader) {
    return getAll(keys, (missing, contexts) -> loader.load(missing));
  }

  public Map<K, V> getAll(
      Iterable<? extends K> keys,
      Loader.WithContext<Set<K>, Function<K, LoadContext>, ? extends Map<K, ? extends V>> loader) {
    return batch(keys, (missing, contexts) -> completedFuture(loader.load(missing, contexts)))
        .await();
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
    return batch(keys, loader).async();
  }

  private Fetch<K, V, Map<K, V>> batch(
      Iterable<? extends K> keys,
      Loader.WithContext<Set<K>, Function<K, LoadContext>, ? extends CompletionStage<?>> loader) {
    Set<K> distinct = new LinkedHashSet<>();
    keys.forEach(distinct::add);
    return new Fetch<>(
        plan, engine.transaction(), distinct, new Query.Source<>(true, loader), GuardedCache::rows);
  }

  private static <K, V> Map<K, V> rows(List<Want<K, V>> wants) {
    Map<K, V> rows = new LinkedHashMap<>();
    for (Want<K, V> want : wants) {
      if (want.value() != null) {
        rows.put(want.key, want.value());
      }
    }
    return rows;
  }

  /**
   * Stores a value, and voids a load in progress. False if its version is below the key's floor. It
   * is never sent twice: if Redis fails it throws, and the key is evicted when Redis is back.
   */
  public boolean put(K key, V value) {
    return Futures.await(putAsync(key, value));
  }

  public CompletableFuture<Boolean> putAsync(K key, V value) {
    return put(store.key(key), store.payload(value, options));
  }

  private CompletableFuture<Boolean> put(Bytes name, Payload payload) {
    // After an eviction that waits for a commit, even a plain put has to follow that.
    Transaction transaction = options.hasPlainPuts ? engine.transaction() : null;
    if (options.hasPlainPuts
        && (transaction == null || !transaction.hasChanged(engine.outbox, name))) {
      return write(name, payload.request(name));
    }
    return engine
        .change(Change.put(name, payload), Duration.ZERO, store.events)
        .thenApply(reply -> !Long.valueOf(0).equals(reply));
  }

  /** Stores a value at once, if the key holds nothing, not even a lock or a stale value. */
  public boolean putIfAbsent(K key, V value) {
    return Futures.await(putIfAbsentAsync(key, value));
  }

  public CompletableFuture<Boolean> putIfAbsentAsync(K key, V value) {
    Bytes name = store.key(key);
    return write(name, store.payload(value, options).request(name).add("NX"));
  }

  private CompletableFuture<Boolean> write(Bytes name, Request request) {
    return engine
        .server
        .send(request.once())
        .whenComplete(store.events::ifFailed)
        .whenComplete((reply, error) -> engine.dropCopies(name))
        .thenApply(reply -> reply != null);
  }

  /** Stores each value, with a jitter of its own. If one cannot be encoded, none is stored. */
  public void putAll(Map<? extends K, ? extends V> values) {
    Futures.await(putAllAsync(values));
  }

  public CompletableFuture<Void> putAllAsync(Map<? extends K, ? extends V> values) {
    Map<Bytes, Payload> payloads = new LinkedHashMap<>();
    values.forEach((key, value) -> payloads.put(store.key(key), store.payload(value, options)));
    List<CompletableFuture<Boolean>> puts = new ArrayList<>();
    payloads.forEach((name, payload) -> puts.add(put(name, payload)));
    return Futures.all(puts).thenApply(stored -> null);
  }

  /**
   * Removes a key, and voids a load in progress. Outside a transaction, says if the key existed.
   */
  public boolean evict(K key) {
    return evict(key, Eviction.plain());
  }

  /**
   * While Redis fails it tries again, for {@link Options#retryFor}, and then throws. The eviction
   * is still made when Redis is back.
   */
  public boolean evict(K key, Eviction how) {
    return Futures.await(evictAsync(key, how));
  }

  public CompletableFuture<Boolean> evictAsync(K key) {
    return evictAsync(key, Eviction.plain());
  }

  public CompletableFuture<Boolean> evictAsync(K key, Eviction how) {
    return engine
        .change(
            how.of(Change.Kind.KEY, store.key(key)), how.retryForOr(options.retryFor), store.events)
        .thenApply(Long.valueOf(1)::equals);
  }

  /** Sets the time that a plain value has left. A value with a stale window is not prolonged. */
  public CompletableFuture<Boolean> expireAsync(K key, Duration ttl) {
    long millis = Options.check("ttl", ttl, Options.SHORTEST, Options.LONGEST).toMillis();
    Request request = new Request("PEXPIRE", store.key(key)).add(Math.max(1, millis));
    return engine
        .server
        .send(request)
        .whenComplete(store.events::ifFailed)
        .thenApply(set -> set.equals(1L));
  }

  /** Writes to this cache's keys that reach the database later, through this queue. */
  public WriteBehind<K, V> writeBehind(String queue) {
    return new WriteBehind<>(store, options, queue);
  }
}
