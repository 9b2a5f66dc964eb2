package cacheguard;

import static java.util.Objects.requireNonNull;

import cacheguard.Answer.Status;
import cacheguard.internal.Errors;
import cacheguard.internal.Futures;
import cacheguard.internal.Threads;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.function.BiConsumer;
import java.util.function.Function;

/**
 * One call of {@code getAll}. After the hits it goes in rounds: lock what is free, load that in one
 * query and fill it, and only then wait for a key that is busy. So batches that overlap never wait
 * for each other. Its steps run one after another.
 */
final class Batch<K, V> {
  /** The asynchronous form of a loader of many keys. */
  interface Query<K, V>
      extends Loader.WithContext<
          Set<K>, Function<K, LoadContext>, CompletionStage<? extends Map<K, ? extends V>>> {}

  final CompletableFuture<Map<K, V>> result = new CompletableFuture<>();

  private final Store<K, V> store;
  private final Options options;
  private final Function<? super K, ? extends V> fallback;
  private final Query<K, V> query;

  /** That of a blocked caller, or null for an asynchronous one. */
  private final Executor thread;

  private final Executor steps;
  private final Set<K> order = new LinkedHashSet<>();
  private final Map<K, V> found = new HashMap<>();
  private final Map<K, Read> missing = new LinkedHashMap<>();
  private final Map<K, byte[]> undecodable = new HashMap<>();

  /** Keys for which Redis has failed, and which are loaded directly. */
  private final Map<K, Read> unreachable = new LinkedHashMap<>();

  /** What has to be given up if the caller leaves. */
  private final Set<Lock> locks = ConcurrentHashMap.newKeySet();

  private final Map<K, Lookup<V>> held = new ConcurrentHashMap<>();
  private volatile Future<?> awaited;
  private Throwable error;
  private long deadline;

  /** Past max-wait there is one more round, in which a busy key is shed. */
  private boolean lastRound;

  Batch(
      Store<K, V> store,
      Options options,
      Function<? super K, ? extends V> fallback,
      Query<K, V> query,
      Executor thread) {
    this.store = store;
    this.options = options;
    this.fallback = fallback;
    this.query = query;
    this.thread = thread;
    Threads threads = store.guard.threads;
    // A fallback may block, as a loader may.
    this.steps = thread != null ? thread : fallback != null ? threads::load : threads::reply;
  }

  @SuppressWarnings("unchecked")
  Batch<K, V> start(Iterable<? extends K> keys, Function<K, Read> reads) {
    deadline = System.nanoTime() + options.maxWait.toNanos();
    keys.forEach(order::add);
    for (K key : order) {
      Object copy = store.local(key);
      if (copy == Store.NO_COPY) {
        missing.put(key, reads.apply(key));
      } else {
        found.put(key, (V) copy);
      }
    }
    result.whenComplete((rows, cause) -> abandon(Lookup.abandonedBy(cause)));
    collect(store.readFresh(missing, options.early), this::takeFresh, this::afterHits);
    return this;
  }

  private void afterHits() {
    if (missing.isEmpty() || error != null) {
      goOn();
    } else {
      lockAndLoad(newId());
    }
  }

  private void takeFresh(K key, Answer answer) {
    if (answer != null) {
      take(key, store.serve(answer, null), answer);
    }
  }

  private void lockAndLoad(String id) {
    Map<K, CompletableFuture<Caller.Result>> outcomes = new LinkedHashMap<>();
    missing.forEach(
        (key, read) -> {
          Caller caller = store.guard.enrol(new Caller(read, deadline, options.maxLoad, id));
          caller.undecodable = undecodable.remove(key);
          outcomes.put(key, caller.thenApply(this::own));
          store.guard.flights.askOnce(caller);
        });
    collect(outcomes, this::takeLocked, this::load);
  }

  private Caller.Result own(Caller.Result outcome) {
    if (outcome.lock() != null) {
      locks.add(outcome.lock());
      if (result.isDone()) {
        outcome.lock().release(Ending.CANCEL, null);
      }
    }
    return outcome;
  }

  private void takeLocked(K key, Caller.Result outcome) {
    Answer answer = outcome.answer();
    if (answer.status() == Status.SHED || answer.status() == Status.BUSY && lastRound) {
      shed(key, answer);
    } else if (answer.status() != Status.BUSY) {
      take(key, Acquisition.lookup(store, options, missing.get(key), outcome), answer);
    }
  }

  private void take(K key, Lookup<V> lookup, Answer answer) {
    if (lookup == null) {
      undecodable.put(key, answer.value());
      return;
    }
    missing.remove(key);
    if (lookup.load() == null) {
      found.put(key, lookup.value());
    } else {
      held.put(key, lookup);
    }
  }

  private void shed(K key, Answer answer) {
    missing.remove(key);
    store.events.shed();
    if (fallback != null) {
      found.put(key, fallback.apply(key));
    } else if (error == null) {
      error = store.shed(answer);
    }
  }

  private void load() {
    Map<K, Lookup<V>> group = new LinkedHashMap<>();
    order.stream().filter(held::containsKey).forEach(key -> group.put(key, held.get(key)));
    if (group.isEmpty() || refreshInBackground(group)) {
      goOn();
    } else if (thread == null) {
      store.guard.threads.load(() -> step(() -> load(group)));
    } else {
      load(group);
    }
  }

  private void load(Map<K, Lookup<V>> group) {
    long start = System.nanoTime();
    collect(
        run(group, true),
        found::put,
        () -> {
          deadline += System.nanoTime() - start; // Its own load is no wait for another's.
          held.clear();
          goOn();
        });
  }

  /** If one key has nothing to serve there is a query to wait for anyway, and the rest join it. */
  private boolean refreshInBackground(Map<K, Lookup<V>> group) {
    if (!group.values().stream().allMatch(Lookup::hasValue)
        || !store.refreshInBackground(
            () -> Futures.all(List.copyOf(run(group, false).values())),
            () -> group.values().forEach(lookup -> lookup.load().unreported().cancel()))) {
      return false;
    }
    group.forEach((key, lookup) -> found.put(key, lookup.value()));
    held.clear();
    locks.clear();
    return true;
  }

  /** Calls the loader once, and ends each key's load. */
  private Map<K, CompletableFuture<V>> run(Map<K, Lookup<V>> group, boolean awaiting) {
    group.values().stream().skip(1).forEach(lookup -> lookup.load().unreported());
    List<byte[]> names = group.values().stream().map(lookup -> lookup.load().key).toList();
    Function<K, LoadContext> contexts =
        key -> requireNonNull(group.get(key), "Not a key of this load").load();
    Set<K> keys = Collections.unmodifiableSet(group.keySet());
    CompletionStage<? extends Map<K, ? extends V>> loading =
        Lookup.<Map<K, ? extends V>>call(
            () -> RunningLoads.call(store, names, () -> query.load(keys, contexts)));
    if (awaiting && loading instanceof Future<?> future) {
      await(future);
    }
    CompletableFuture<Map<K, ? extends V>> rows = new CompletableFuture<>();
    loading
        .thenApply(map -> requireNonNull(map, "The loader gave no map"))
        .whenComplete((map, cause) -> Futures.complete(rows, map, cause));
    Map<K, CompletableFuture<V>> values = new LinkedHashMap<>();
    group.forEach(
        (key, lookup) ->
            values.put(
                key,
                rows.<V>thenApply(map -> map.get(key))
                    .handle(lookup::settle)
                    .thenCompose(value -> value)
                    .exceptionallyCompose(
                        cause -> CompletableFuture.failedFuture(asLoaders(cause)))));
    return values;
  }

  /** Marks an error as the loader's, which may itself be one from Redis. */
  private static LoadException asLoaders(Throwable cause) {
    return Errors.unwrap(cause) instanceof LoadException known
        ? known
        : new LoadException(Errors.unwrap(cause));
  }

  private void goOn() {
    if (error != null) {
      result.completeExceptionally(LoadException.forCaller(error));
    } else if (!unreachable.isEmpty()) {
      loadDirectly();
    } else if (!missing.isEmpty()) {
      awaitOne();
    } else {
      Map<K, V> rows = new LinkedHashMap<>();
      order.stream().filter(key -> found.get(key) != null).forEach(k -> rows.put(k, found.get(k)));
      result.complete(rows);
    }
  }

  /** One wait takes one connection. By its end the other busy keys have mostly been filled too. */
  private void awaitOne() {
    K key = missing.keySet().iterator().next();
    String id = newId();
    Acquisition<V> waiting =
        new Acquisition<>(
            store,
            options,
            missing.get(key),
            deadline,
            fallback == null ? null : () -> fallback.apply(key),
            thread);
    CompletableFuture<Lookup<V>> taken =
        waiting.result.thenApply(
            lookup -> {
              if (lookup.load() != null) {
                held.put(key, lookup);
                if (result.isDone()) {
                  lookup.load().unreported().cancel();
                }
              }
              return lookup;
            });
    await(waiting.inBatch(id, undecodable.remove(key)).result);
    collect(
        Map.of(key, taken),
        (same, lookup) -> take(key, lookup, null),
        () -> {
          lastRound = System.nanoTime() - deadline >= 0;
          if (error == null) {
            lockAndLoad(id);
          } else {
            goOn();
          }
        });
  }

  /** The query takes one place under the limit on direct loads. */
  private void loadDirectly() {
    Map<K, Read> reads = new LinkedHashMap<>(unreachable);
    unreachable.clear();
    K first = reads.keySet().iterator().next();
    Caller caller =
        store.guard.enrol(new Caller(reads.get(first), deadline, options.maxLoad, null));
    await(caller);
    collect(
        Map.of(first, caller.thenApply(this::own)),
        (key, outcome) -> reads.forEach((each, read) -> takeDirect(each, read, outcome)),
        this::load);
    if (thread != null && RunningLoads.include(store)) {
      store.direct.joinNested(caller);
    } else {
      store.direct.joinAlone(caller);
    }
  }

  private void takeDirect(K key, Read read, Caller.Result outcome) {
    if (outcome.lock() == null) {
      shed(key, outcome.answer());
    } else {
      held.put(key, Acquisition.lookup(store, options, read, outcome));
    }
  }

  /**
   * When all of these have ended, takes each one's result or error, and then does the next step.
   */
  private <T> void collect(Map<K, CompletableFuture<T>> all, BiConsumer<K, T> take, Runnable next) {
    Runnable both =
        () -> {
          all.forEach((key, future) -> takeOne(key, future, take));
          next.run();
        };
    CompletableFuture.allOf(all.values().toArray(CompletableFuture<?>[]::new))
        .whenComplete((done, cause) -> steps.execute(() -> step(both)));
  }

  private void step(Runnable step) {
    try {
      if (!result.isDone()) {
        step.run();
      }
    } catch (RuntimeException | Error e) {
      result.completeExceptionally(e);
    }
  }

  private <T> void takeOne(K key, CompletableFuture<T> future, BiConsumer<K, T> take) {
    Throwable cause = future.handle((value, thrown) -> Errors.unwrap(thrown)).join();
    if (cause == null) {
      take.accept(key, future.join());
      return;
    }
    Read read = missing.remove(key);
    boolean ofRedis =
        read != null && !(cause instanceof LoadException || cause instanceof ShedException);
    if (ofRedis && store.canDoWithout(read.key().array(), cause)) {
      unreachable.put(key, read);
    } else if (error == null) {
      error = cause;
    }
  }

  private void await(Future<?> future) {
    awaited = future;
    if (result.isDone()) {
      abandon(Ending.CANCEL);
    }
  }

  private void abandon(Ending ending) {
    held.values().forEach(lookup -> lookup.load().end(ending, null));
    locks.forEach(lock -> lock.release(Ending.CANCEL, null));
    Future<?> future = awaited;
    if (future != null) {
      future.cancel(true);
    }
  }

  private static String newId() {
    return UUID.randomUUID().toString();
  }
}
