package cacheguard;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import cacheguard.internal.Errors;
import cacheguard.internal.Futures;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Future;
import java.util.concurrent.TimeoutException;

/**
 * What a read found: a value, a load that the caller must end, or both when the value is due for a
 * refresh. Only {@code peek} can find neither.
 */
public final class Lookup<V> {
  private final Store<?, V> store;
  private final boolean hasValue;
  private final V value;
  private final boolean stale;
  private final Load<V> load;

  Lookup(Store<?, V> store, boolean hasValue, V value, boolean stale, Load<V> load) {
    this.store = store;
    this.hasValue = hasValue;
    this.value = value;
    this.stale = stale;
    this.load = load;
  }

  static <V> Lookup<V> of(V value) {
    return new Lookup<>(null, true, value, false, null);
  }

  /** Whether there is something to serve, which may be "no such row". */
  public boolean hasValue() {
    return hasValue;
  }

  /** Null for no such row, or if there is nothing to serve. */
  public V value() {
    return value;
  }

  /** Whether the value is past its ttl. */
  public boolean isStale() {
    return stale;
  }

  /** The load that this caller must end, or null. */
  public Load<V> load() {
    return load;
  }

  /**
   * Does the rest of {@code get}: runs the loader if there is a load, here or as a background
   * refresh, ends the load, and falls back on the old value if the database fails.
   */
  public V resolve(Callable<? extends V> loader) {
    if (load == null) {
      return value;
    }
    Callable<CompletionStage<V>> now =
        () -> completedFuture(RunningLoads.call(store, List.of(load.key), loader));
    if (refreshInBackground(now)) {
      return value;
    }
    // The token goes back within Redis's timeout, so an interrupt need not cut this short.
    CompletableFuture<V> outcome = start(now).exceptionallyCompose(Lookup::forCaller);
    outcome.exceptionally(error -> null).join();
    return Futures.await(outcome);
  }

  /**
   * The same for an asynchronous loader, which is started on this thread. Cancelling the future, or
   * timing it out with {@code orTimeout}, ends the load and cancels the loader's future.
   */
  public CompletableFuture<V> resolveAsync(
      Callable<? extends CompletionStage<? extends V>> loader) {
    CompletableFuture<V> result = new CompletableFuture<>();
    resolveInto(result, loader);
    return result;
  }

  void resolveInto(
      CompletableFuture<V> result, Callable<? extends CompletionStage<? extends V>> loader) {
    if (load == null || refreshInBackground(loader)) {
      result.complete(value);
      return;
    }
    if (result.isDone()) {
      load.unreported().cancel();
      return;
    }
    result.whenComplete((ignored, error) -> load.abandon(abandonedBy(error)));
    CompletionStage<? extends V> loading =
        Lookup.<V>call(() -> RunningLoads.call(store, List.of(load.key), loader));
    cancelWith(result, loading);
    settle(loading)
        .exceptionallyCompose(Lookup::forCaller)
        .whenCompleteAsync(
            (loaded, error) -> Futures.complete(result, loaded, error), store.guard.threads::reply);
  }

  /** How a load ends when its caller's future is completed from outside. */
  static Ending abandonedBy(Throwable error) {
    return Errors.unwrap(error) instanceof TimeoutException ? Ending.DEADLINE : Ending.CANCEL;
  }

  /** Dependents run in no promised order, so the load's own ending is made to come first. */
  private void cancelWith(CompletableFuture<V> result, CompletionStage<?> loading) {
    result.whenComplete(
        (ignored, error) -> {
          load.abandon(abandonedBy(error));
          if (loading instanceof Future<?> future) {
            future.cancel(true);
          }
        });
  }

  private boolean refreshInBackground(Callable<? extends CompletionStage<? extends V>> loader) {
    return hasValue
        && store.refreshInBackground(() -> start(loader), () -> load.unreported().cancel());
  }

  private CompletableFuture<V> start(Callable<? extends CompletionStage<? extends V>> loader) {
    return settle(call(loader));
  }

  static <T> CompletionStage<? extends T> call(
      Callable<? extends CompletionStage<? extends T>> loader) {
    try {
      return requireNonNull(loader.call(), "The loader gave no future");
    } catch (Throwable e) {
      if (e instanceof InterruptedException) {
        Thread.currentThread().interrupt();
      }
      return failedFuture(e);
    }
  }

  private CompletableFuture<V> settle(CompletionStage<? extends V> loading) {
    return loading.handle(this::settle).thenCompose(outcome -> outcome).toCompletableFuture();
  }

  /** Ends the load with the loader's outcome, and gives what its caller gets. */
  CompletableFuture<V> settle(V loaded, Throwable error) {
    if (error == null) {
      return load.fill(loaded).thenApply(filled -> loaded);
    }
    return load.threw(error)
        .thenCompose(
            ending -> {
              if (ending != Ending.FAIL || !hasValue || Errors.unwrap(error) instanceof Error) {
                return failedFuture(error);
              }
              store.events.warn("serves its old value, as the refresh failed", error);
              return completedFuture(value);
            });
  }

  static <T> CompletableFuture<T> forCaller(Throwable error) {
    return failedFuture(LoadException.forCaller(Errors.unwrap(error)));
  }
}
