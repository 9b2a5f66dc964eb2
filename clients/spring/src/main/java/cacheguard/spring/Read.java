package cacheguard.spring;

import static java.util.concurrent.CompletableFuture.delayedExecutor;
import static java.util.concurrent.CompletableFuture.failedFuture;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import cacheguard.GuardedCache;
import cacheguard.Load;
import cacheguard.LoadException;
import cacheguard.Lookup;
import cacheguard.spring.CacheguardProperties.Reaction;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Predicate;
import java.util.function.Supplier;
import org.springframework.cache.interceptor.CacheOperationInvoker.ThrowableWrapper;

/**
 * Reads through one or more caches, and runs the method only when it holds the lock of each. What
 * the method throws travels in a {@link ThrowableWrapper}, so that it is never taken for a fault of
 * the cache.
 */
final class Read {
  /** The keys that this thread is loading. A nested call must not wait for one of them. */
  private static final ThreadLocal<Set<String>> HELD = new ThreadLocal<>();

  /** How long waiters are kept for a commit: it may itself be waiting for one of them. */
  private static final Executor AFTER_SHORT_WAIT =
      delayedExecutor(250, MILLISECONDS, Runnable::run);

  private static final Comparator<Target> LOCK_ORDER =
      Comparator.comparing(target -> target.entry().name());

  /** A key of a cache, and which results may be stored there. */
  record Target(Store store, Entry entry, Predicate<Object> accepts) {}

  /** A value, and whether this very read ran the method for it. */
  record Result(Object value, boolean own) {}

  private final List<Target> targets;
  private final boolean sync;
  private Set<String> outer = Set.of();
  private volatile boolean ran;

  Read(List<Target> targets, boolean sync) {
    this.targets = new ArrayList<>(targets);
    this.sync = sync;
    this.targets.sort(LOCK_ORDER);
    for (int i = this.targets.size() - 1; i > 0; i--) {
      if (LOCK_ORDER.compare(this.targets.get(i), this.targets.get(i - 1)) == 0) {
        this.targets.remove(i);
      }
    }
    inside(HELD.get());
  }

  /** Leaves out the keys that the calls around this one are loading, and will store. */
  Read inside(Set<String> held) {
    if (held != null && !held.isEmpty()) {
      targets.removeIf(target -> held.contains(target.entry().name()));
      outer = new HashSet<>(outer);
      outer.addAll(held);
    }
    return this;
  }

  Set<String> keysHeld() {
    Set<String> held = new HashSet<>(outer);
    targets.forEach(target -> held.add(target.entry().name()));
    return held;
  }

  /** Whether the caller may be given an old value although the method has started. */
  boolean mayFallBack() {
    return targets.stream()
        .map(target -> target.store().policy)
        .anyMatch(policy -> policy.stale != null || policy.early != null);
  }

  static boolean isFailure(Throwable thrown, Predicate<Throwable> ofMethod) {
    return thrown instanceof ThrowableWrapper wrapper && ofMethod.test(wrapper.getOriginal());
  }

  Result fetch(Supplier<Object> method) {
    try {
      return fetch(0, method);
    } catch (RuntimeException e) {
      if (loadsAnyway(e)) {
        return new Result(run(method), true);
      }
      throw explain(e);
    }
  }

  private Result fetch(int index, Supplier<Object> method) {
    if (index == targets.size()) {
      return new Result(run(() -> OpenInView.withEmptySession(method)), true);
    }
    Target target = targets.get(index);
    Store store = target.store();
    Transaction open =
        store.isTransactionAware() && !sync && Transaction.mayWrite()
            ? Transaction.current()
            : null;
    if (open != null && open.holdsLock(target.entry().name())) {
      return fetch(index + 1, method);
    }
    Lookup<Object> lookup = acquire(target);
    store.noteRead(target.entry(), lookup);
    if (lookup.load() == null) {
      return new Result(lookup.value(), false);
    }
    Load<Object> load = lookup.load();
    boolean defers = open != null && !(lookup.hasValue() && store.policy.backgroundRefresh);
    AtomicReference<Result> loaded = new AtomicReference<>();
    Object value =
        lookup.resolve(
            () -> {
              Result result =
                  describe(
                      target,
                      load,
                      store.pool.during(target.entry().name(), () -> fetch(index + 1, method)));
              if (defers) {
                fillAtCommit(open, target, load);
              }
              return keep(loaded, result);
            });
    return loaded.get() != null ? loaded.get() : new Result(value, false);
  }

  /** A wait is cut short only for a caller that then runs the method itself. */
  private Lookup<Object> acquire(Target target) {
    Store store = target.store();
    String name = target.entry().name();
    GuardedCache<String, Object> entries = store.forReading(target.entry());
    Duration wait = store.pool.longestWait(name);
    if (wait != null && wait.compareTo(store.policy.maxWait) < 0 && loadsWhenShed()) {
      entries = entries.with(options -> options.maxWait(wait));
    }
    return entries.acquire(name);
  }

  /** With {@code transactionAware}, nobody may see a row that was read before its commit. */
  private static void fillAtCommit(Transaction open, Target target, Load<Object> load) {
    load.defer();
    open.noteLock(target.entry().name());
    open.atEnd(target.store().name, load::commit, load::cancel);
    AFTER_SHORT_WAIT.execute(load::pass);
  }

  /** Cancelling the future gives the locks back, and cancels the method's future. */
  CompletableFuture<Result> fetchAsync(Supplier<CompletableFuture<Object>> method) {
    CompletableFuture<Result> result = new CompletableFuture<>();
    Futures.cancelledWith(result, Futures.<Result>start(() -> fetchAsync(0, method)))
        .exceptionallyCompose(
            error -> {
              RuntimeException e = Futures.unchecked(error);
              if (result.isDone() || !loadsAnyway(e)) {
                return failedFuture(explain(e));
              }
              return Futures.cancelledWith(result, runAsync(method));
            })
        .whenComplete(Futures.into(result));
    return result;
  }

  private CompletableFuture<Result> fetchAsync(
      int index, Supplier<CompletableFuture<Object>> method) {
    if (index == targets.size()) {
      return runAsync(method);
    }
    Target target = targets.get(index);
    Store store = target.store();
    CompletableFuture<Result> result = new CompletableFuture<>();
    var acquiring = store.forReading(target.entry()).acquireAsync(target.entry().name());
    Futures.cancelledWith(result, acquiring);
    // Only a hit is sure not to lead to the method, which may block.
    Executor next =
        step -> {
          boolean hit = !acquiring.isCompletedExceptionally() && acquiring.join().load() == null;
          (hit ? store.client.replies() : store.client.loaders()).execute(step);
        };
    acquiring
        .handleAsync(
            (lookup, error) ->
                error == null
                    ? Futures.cancelledWith(result, resolve(index, lookup, method))
                    : CompletableFuture.<Result>failedFuture(error),
            next)
        .thenCompose(resolved -> resolved)
        .whenComplete(Futures.into(result));
    return result;
  }

  private CompletableFuture<Result> resolve(
      int index, Lookup<Object> lookup, Supplier<CompletableFuture<Object>> method) {
    Target target = targets.get(index);
    target.store().noteRead(target.entry(), lookup);
    AtomicReference<Result> loaded = new AtomicReference<>();
    CompletableFuture<Object> resolved =
        lookup.resolveAsync(
            () ->
                Futures.map(
                    fetchAsync(index + 1, method),
                    result -> keep(loaded, describe(target, lookup.load(), result))));
    return Futures.map(
        resolved, value -> loaded.get() != null ? loaded.get() : new Result(value, false));
  }

  private static Object keep(AtomicReference<Result> loaded, Result result) {
    loaded.set(result);
    return result.value();
  }

  /** Another cache's value is not copied: it may be older than this cache's lock. */
  private static Result describe(Target target, Load<Object> load, Result result) {
    if (result.own() && target.accepts().test(result.value())) {
      target.store().describe(load, target.entry(), result.value());
      target.store().statistics.incPuts(target.store().name);
    } else {
      load.doNotCache();
    }
    return result;
  }

  private <T> T run(Supplier<T> method) {
    ran = true;
    Set<String> before = HELD.get();
    HELD.set(keysHeld());
    try {
      return method.get();
    } finally {
      HELD.set(before);
    }
  }

  private CompletableFuture<Result> runAsync(Supplier<CompletableFuture<Object>> method) {
    CompletableFuture<Object> running = Futures.start(() -> run(method));
    CompletableFuture<Result> result =
        running.handle(
            (value, error) -> {
              if (error == null) {
                return new Result(value, true);
              }
              Throwable thrown = Futures.unwrap(error);
              throw thrown instanceof ThrowableWrapper e ? e : new ThrowableWrapper(thrown);
            });
    Futures.cancelledWith(result, running);
    return result;
  }

  /** The failure of a load that this caller shared is, for this caller, the backoff's shed. */
  private boolean loadsAnyway(RuntimeException e) {
    return !ran
        && (e instanceof CacheShedException || e instanceof LoadException)
        && loadsWhenShed();
  }

  private boolean loadsWhenShed() {
    Reaction usual = sync ? Reaction.FAIL : Reaction.LOAD;
    return targets.stream()
        .map(target -> target.store().policy.whenShed)
        .allMatch(setting -> (setting != null ? setting : usual) == Reaction.LOAD);
  }

  private static RuntimeException explain(RuntimeException e) {
    return e instanceof LoadException && e.getCause() instanceof ThrowableWrapper shared
        ? shared
        : Futures.translate(e);
  }
}
