package cacheguard.spring;

import static java.util.concurrent.CompletableFuture.failedFuture;

import cacheguard.LoadContext;
import cacheguard.LoadException;
import cacheguard.Lookup;
import cacheguard.spring.CacheguardProperties.Reaction;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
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
    AtomicReference<Result> loaded = new AtomicReference<>();
    Object value =
        store
            .forReading(target.entry())
            .get(
                target.entry().name(),
                (name, load) -> keep(loaded, describe(target, load, fetch(index + 1, method))));
    return result(target, loaded, value);
  }

  private static Result result(Target target, AtomicReference<Result> loaded, Object value) {
    target.store().noteRead(target.entry(), new Lookup<>(loaded.get() == null, value, false, null));
    return loaded.get() != null ? loaded.get() : new Result(value, false);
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
    AtomicReference<Result> loaded = new AtomicReference<>();
    CompletableFuture<Object> fetched =
        target
            .store()
            .forReading(target.entry())
            .getAsync(
                target.entry().name(),
                (name, load) ->
                    Futures.map(
                        fetchAsync(index + 1, method),
                        result -> keep(loaded, describe(target, load, result))));
    CompletableFuture<Object> moved =
        fetched.whenCompleteAsync((value, error) -> {}, target.store().client.replies());
    Futures.cancelledWith(moved, fetched);
    return Futures.map(moved, value -> result(target, loaded, value));
  }

  private static Object keep(AtomicReference<Result> loaded, Result result) {
    loaded.set(result);
    return result.value();
  }

  /** Another cache's value is not copied: it may be older than this cache's lock. */
  private static Result describe(Target target, LoadContext load, Result result) {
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
