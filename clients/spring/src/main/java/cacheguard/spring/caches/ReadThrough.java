package cacheguard.spring.caches;

import static java.util.concurrent.CompletableFuture.completedFuture;

import cacheguard.LoadContext;
import cacheguard.Scope;
import cacheguard.ShedException;
import cacheguard.base.Futures;
import cacheguard.spring.caches.Entries.Entry;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Predicate;
import java.util.function.Supplier;
import org.springframework.cache.Cache;
import org.springframework.cache.Cache.ValueWrapper;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.cache.interceptor.CacheOperationInvoker.ThrowableWrapper;

/**
 * Runs a method as the loader of one or more caches, by nesting the core's fetch of each. What the
 * method throws travels in a {@link ThrowableWrapper}, so that it is never taken for a fault of the
 * cache.
 */
public final class ReadThrough {
  /**
   * A key of a cache, and which results may be stored there.
   *
   * @param entry null if the cache is not guarded
   */
  public record Place(Cache cache, Object key, Entry entry, Predicate<Object> accepts) {}

  /** A value, and whether this very read ran the method for it. */
  public record Result(Object value, boolean own) {}

  private final List<Place> places;
  private final List<Place> guarded;
  private final boolean sync;
  private final boolean alwaysRuns;
  private final CacheErrorHandler errors;

  /** For each guarded cache what its loader gave, and last what the method gave. */
  private final Result[] loaded;

  /** With {@code alwaysRuns} the method runs after a hit too, and that result is not stored. */
  public ReadThrough(
      List<Place> places, boolean sync, boolean alwaysRuns, CacheErrorHandler errors) {
    this.places = places;
    this.sync = sync;
    this.alwaysRuns = alwaysRuns;
    this.errors = errors;
    guarded = new ArrayList<>(places);
    guarded.removeIf(place -> place.entry == null);
    // Locks are taken in one order everywhere.
    guarded.sort(Comparator.comparing(place -> place.entry.name));
    loaded = new Result[guarded.size() + 1];
  }

  /** Whether the caller may be given an old value although the method has started. */
  public boolean mayFallBack() {
    return guarded.stream().anyMatch(place -> place.entry.entries().policy.refreshes());
  }

  /** With several caches, none is locked until all have missed. One cache needs no such look. */
  private List<Place> toPeekAt() {
    return places.size() == 1 && guarded.size() == 1 ? List.of() : places;
  }

  /** A key that a call around this one is loading is left for that call to store. */
  private int next(int index) {
    return index < guarded.size() && guarded.get(index).entry.isLoading() ? next(index + 1) : index;
  }

  public Result fetch(Supplier<Object> method) {
    Result result = null;
    for (Place place : toPeekAt()) {
      result = result != null ? result : peek(place);
    }
    try {
      result = result != null ? result : fetch(next(0), method);
    } catch (RuntimeException e) {
      Result own = recover(e);
      result = own != null ? own : ran(method.get());
    }
    return alwaysRuns && !result.own ? ran(method.get()) : putInOthers(result);
  }

  private Result peek(Place place) {
    try {
      return hit(place.entry == null ? place.cache.get(place.key) : place.entry.peek(false));
    } catch (RuntimeException e) {
      return missAfter(e, place);
    }
  }

  private Result fetch(int index, Supplier<Object> method) {
    if (index == guarded.size()) {
      return ran(method.get());
    }
    Entry entry = guarded.get(index).entry;
    return result(
        index,
        entry
            .forLoading()
            .get(entry.name, (key, load) -> describe(index, load, fetch(next(index + 1), method))));
  }

  /**
   * The future fails with the method's own exception. Cancelling it gives the locks back, and
   * cancels the method's future.
   */
  public CompletableFuture<Object> fetchAsync(Supplier<CompletableFuture<Object>> method) {
    CompletableFuture<Object> value = new CompletableFuture<>();
    Scope scope = Scope.current();
    CompletableFuture<Result> found = completedFuture(null);
    for (Place place : toPeekAt()) {
      found = orElse(found, () -> scope.call(() -> peekAsync(place)));
    }
    Supplier<CompletableFuture<Result>> fetch = () -> scope.call(() -> fetchAsync(next(0), method));
    orElse(
            found,
            () ->
                cancelledWith(value, Outcomes.<Result>start(fetch))
                    .exceptionallyCompose(error -> recoverAsync(error, method, value)))
        .thenCompose(
            result ->
                alwaysRuns && !result.own ? runAsync(method) : completedFuture(putInOthers(result)))
        .whenComplete(
            (result, error) ->
                Futures.complete(
                    value,
                    result == null ? null : result.value,
                    Futures.unwrap(error) instanceof ThrowableWrapper e ? e.getOriginal() : error));
    return value;
  }

  private CompletableFuture<Result> recoverAsync(
      Throwable error, Supplier<CompletableFuture<Object>> method, CompletableFuture<?> caller) {
    if (caller.isDone()) {
      return CompletableFuture.failedFuture(error);
    }
    return orElse(
        completedFuture(recover(error)),
        () ->
            CompletableFuture.supplyAsync(
                    () -> cancelledWith(caller, runAsync(method)),
                    guarded.get(0).entry.entries().client.loaders())
                .thenCompose(running -> running));
  }

  private static CompletableFuture<Result> orElse(
      CompletableFuture<Result> first, Supplier<CompletableFuture<Result>> second) {
    return first.thenCompose(result -> result != null ? completedFuture(result) : second.get());
  }

  private CompletableFuture<Result> peekAsync(Place place) {
    return Outcomes.<Object>start(
            () -> {
              CompletableFuture<?> found =
                  place.entry == null
                      ? place.cache.retrieve(place.key)
                      : place.entry.peekAsync(false);
              return found != null ? found : completedFuture(null);
            })
        .handle((found, error) -> error == null ? hit(found) : missAfter(error, place));
  }

  private CompletableFuture<Result> fetchAsync(
      int index, Supplier<CompletableFuture<Object>> method) {
    if (index == guarded.size()) {
      return runAsync(method);
    }
    Entry entry = guarded.get(index).entry;
    CompletableFuture<Object> fetch =
        entry
            .forLoading()
            .getAsync(
                entry.name,
                (key, load) -> {
                  CompletableFuture<Result> inner = fetchAsync(next(index + 1), method);
                  return cancelling(inner, inner.thenApply(row -> describe(index, load, row)));
                });
    return cancelling(
        fetch, entry.entries().offEventLoop(fetch).thenApply(value -> result(index, value)));
  }

  private CompletableFuture<Result> runAsync(Supplier<CompletableFuture<Object>> method) {
    CompletableFuture<Object> running = Outcomes.start(method);
    return cancelling(
        running,
        running.handle(
            (value, error) -> {
              if (error == null) {
                return ran(value);
              }
              Throwable thrown = Futures.unwrap(error);
              throw thrown instanceof ThrowableWrapper e ? e : new ThrowableWrapper(thrown);
            }));
  }

  /** Gives {@code work}, which is cancelled if {@code result} is. */
  private static <T> CompletableFuture<T> cancelledWith(
      CompletableFuture<?> result, CompletableFuture<T> work) {
    cancelling(work, result);
    return work;
  }

  /** The same, but gives {@code result}. */
  private static <T> CompletableFuture<T> cancelling(
      CompletableFuture<?> work, CompletableFuture<T> result) {
    result.whenComplete(
        (value, error) -> {
          if (result.isCancelled()) {
            work.cancel(false);
          }
        });
    return result;
  }

  private static Result hit(Object found) {
    return found == null
        ? null
        : new Result(found instanceof ValueWrapper wrapper ? wrapper.get() : found, false);
  }

  private Result ran(Object value) {
    return loaded[guarded.size()] = new Result(value, true);
  }

  /** Another cache's value is not copied: it may be older than this cache's lock. */
  private Object describe(int index, LoadContext load, Result result) {
    Place place = guarded.get(index);
    if (result.own && place.accepts.test(result.value)) {
      place.entry.describe(load, result.value);
    } else {
      load.doNotStore();
    }
    loaded[index] = result;
    return result.value;
  }

  private Result result(int index, Object value) {
    Result own = loaded[index];
    guarded.get(index).entry.noteRead(own == null, value);
    return own != null ? own : new Result(value, false);
  }

  private Result putInOthers(Result result) {
    for (Place place : places) {
      if (place.entry == null && result.own && place.accepts.test(result.value)) {
        try {
          place.cache.put(place.key, result.value);
        } catch (RuntimeException e) {
          errors.handleCachePutError(e, place.cache, place.key, result.value);
        }
      }
    }
    return result;
  }

  private Result missAfter(Throwable fault, Place place) {
    errors.handleCacheGetError(Outcomes.translate(fault), place.cache, place.key);
    return null;
  }

  /**
   * Throws, unless the caller can do without the caches. A shed is no fault for the error handler,
   * since a lenient one would run the method.
   *
   * @return what the method gave, or null if it has still to run
   */
  private Result recover(Throwable error) {
    RuntimeException e = Outcomes.translate(error);
    if (e instanceof ShedException
        && guarded.stream().allMatch(each -> each.entry.entries().policy.loadsWhenShed(sync))) {
      return null;
    }
    if (e instanceof ShedException || e instanceof ThrowableWrapper) {
      throw e;
    }
    Place place = guarded.get(0);
    Result own = loaded[guarded.size()];
    if (own == null) {
      return missAfter(e, place);
    }
    errors.handleCachePutError(e, place.cache, place.key, own.value);
    return own;
  }
}
