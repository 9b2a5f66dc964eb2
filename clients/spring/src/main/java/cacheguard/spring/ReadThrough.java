package cacheguard.spring;

import static java.util.concurrent.CompletableFuture.failedFuture;

import cacheguard.GuardedCache;
import cacheguard.LoadContext;
import cacheguard.base.Futures;
import cacheguard.spring.Entries.Entry;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Predicate;
import java.util.function.Supplier;
import org.springframework.cache.interceptor.CacheOperationInvoker.ThrowableWrapper;

/**
 * Runs a method as the loader of one or more caches, by nesting the core's fetch of each. What the
 * method throws travels in a {@link ThrowableWrapper}, so that it is never taken for a fault of the
 * cache.
 */
final class ReadThrough {
  /** A key of a cache, and which results may be stored there. */
  record Target(Entries entries, Entry entry, Predicate<Object> accepts) {
    GuardedCache<String, Object> cache() {
      return entries.forLoading(List.of(entry));
    }
  }

  /** A value, and whether this very read ran the method for it. */
  record Result(Object value, boolean own) {}

  private final List<Target> targets;
  private final boolean sync;

  /** For each cache, what its loader gave, if that has run. */
  private final Result[] loaded;

  private volatile boolean ran;

  ReadThrough(List<Target> targets, boolean sync) {
    this.targets = new ArrayList<>(targets);
    this.sync = sync;
    this.loaded = new Result[targets.size()];
    // Locks are taken in one order everywhere.
    this.targets.sort(Comparator.comparing(target -> target.entry().name()));
  }

  /** Whether the caller may be given an old value although the method has started. */
  boolean mayFallBack() {
    return targets.stream()
        .map(target -> target.entries().policy)
        .anyMatch(policy -> policy.stale != null || policy.early != null);
  }

  /** A key that a call around this one is loading is left for that call to store. */
  private int next(int index) {
    int next = index;
    while (next < targets.size()
        && targets.get(next).entries().core.isLoading(targets.get(next).entry().name())) {
      next++;
    }
    return next;
  }

  Result fetch(Supplier<Object> method) {
    try {
      return fetch(next(0), method);
    } catch (RuntimeException e) {
      if (loadsAnyway(e)) {
        return new Result(method.get(), true);
      }
      throw Outcomes.translate(e);
    }
  }

  private Result fetch(int index, Supplier<Object> method) {
    if (index == targets.size()) {
      ran = true;
      return new Result(method.get(), true);
    }
    Target target = targets.get(index);
    Object value =
        target
            .cache()
            .get(
                target.entry().name(),
                (key, load) -> describe(index, load, fetch(next(index + 1), method)));
    return result(index, value);
  }

  /** Cancelling the future gives the locks back, and cancels the method's future. */
  CompletableFuture<Result> fetchAsync(Supplier<CompletableFuture<Object>> method) {
    CompletableFuture<Result> result = new CompletableFuture<>();
    Outcomes.cancelledWith(result, Outcomes.<Result>start(() -> fetchAsync(next(0), method)))
        .exceptionallyCompose(
            error -> {
              RuntimeException e = Outcomes.unchecked(error);
              if (result.isDone() || !loadsAnyway(e)) {
                return failedFuture(Outcomes.translate(e));
              }
              return CompletableFuture.supplyAsync(
                      () -> Outcomes.cancelledWith(result, runAsync(method)),
                      targets.get(0).entries().client.loaders())
                  .thenCompose(running -> running);
            })
        .whenComplete((value, error) -> Futures.complete(result, value, error));
    return result;
  }

  private CompletableFuture<Result> fetchAsync(
      int index, Supplier<CompletableFuture<Object>> method) {
    if (index == targets.size()) {
      return runAsync(method);
    }
    Target target = targets.get(index);
    CompletableFuture<Object> fetch =
        target
            .cache()
            .getAsync(
                target.entry().name(),
                (key, load) ->
                    Outcomes.map(
                        fetchAsync(next(index + 1), method), row -> describe(index, load, row)));
    CompletableFuture<Result> result =
        target.entries().offEventLoop(fetch).thenApply(value -> result(index, value));
    Outcomes.cancelledWith(result, fetch);
    return result;
  }

  private CompletableFuture<Result> runAsync(Supplier<CompletableFuture<Object>> method) {
    ran = true;
    CompletableFuture<Object> running = Outcomes.start(method);
    CompletableFuture<Result> result =
        running.handle(
            (value, error) -> {
              if (error == null) {
                return new Result(value, true);
              }
              Throwable thrown = Futures.unwrap(error);
              throw thrown instanceof ThrowableWrapper e ? e : new ThrowableWrapper(thrown);
            });
    Outcomes.cancelledWith(result, running);
    return result;
  }

  /** Another cache's value is not copied: it may be older than this cache's lock. */
  private Object describe(int index, LoadContext load, Result result) {
    Target target = targets.get(index);
    if (result.own() && target.accepts().test(result.value())) {
      target.entries().describe(load, target.entry(), result.value());
    } else {
      load.doNotStore();
    }
    loaded[index] = result;
    return result.value();
  }

  private Result result(int index, Object value) {
    Result own = loaded[index];
    targets.get(index).entries().noteRead(targets.get(index).entry(), own == null, value);
    return own != null ? own : new Result(value, false);
  }

  private boolean loadsAnyway(RuntimeException e) {
    return !ran
        && e instanceof CacheShedException
        && targets.stream().allMatch(target -> target.entries().policy.loadsWhenShed(sync));
  }
}
