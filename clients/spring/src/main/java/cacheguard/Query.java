package cacheguard;

import static java.util.Objects.requireNonNull;

import cacheguard.base.Futures;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Future;
import java.util.function.Function;

/** One call of a loader, for one key or many, and the ending of each key's load. */
final class Query<K, V> {
  /** Any loader, in the form of an asynchronous one for many keys. */
  interface Source<K, V>
      extends Loader.WithContext<
          Set<K>, Function<K, LoadContext>, CompletionStage<? extends Map<K, ? extends V>>> {}

  /**
   * The rows, or else an error.
   *
   * @param isFailure whether the error is one after which an old value may be served
   */
  record Rows<K, V>(Map<K, ? extends V> values, Throwable error, boolean isFailure) {}

  /** Completes when every load has ended, and never fails. */
  final CompletableFuture<Rows<K, V>> rows = new CompletableFuture<>();

  private final Map<K, Load<V>> loads;
  private final Nesting nesting;
  private final CompletableFuture<Future<?>> running = new CompletableFuture<>();

  Query(Map<K, Load<V>> loads, Nesting nesting) {
    this.loads = loads;
    this.nesting = nesting;
  }

  static <K, V> Source<K, V> blocking(
      Loader.WithContext<? super K, LoadContext, ? extends V> loader) {
    return async((key, context) -> CompletableFuture.completedFuture(loader.load(key, context)));
  }

  static <K, V> Source<K, V> async(
      Loader.WithContext<? super K, LoadContext, ? extends CompletionStage<? extends V>> loader) {
    return (keys, contexts) -> {
      K key = keys.iterator().next();
      CompletionStage<? extends V> value =
          requireNonNull(loader.load(key, contexts.apply(key)), "The loader gave no future");
      CompletableFuture<Map<K, V>> row = new CompletableFuture<>();
      value.whenComplete(
          (loaded, error) -> Futures.complete(row, Collections.singletonMap(key, loaded), error));
      if (value instanceof Future<?> future && !row.isDone()) {
        row.whenComplete((done, error) -> future.cancel(true));
      }
      return row;
    };
  }

  /** Starts the loader on this thread, in this transaction if it is not null. */
  void run(Source<K, V> source, Transaction transaction) {
    loads.values().iterator().next().isReported = true;
    Set<K> keys = Collections.unmodifiableSet(loads.keySet());
    Function<K, LoadContext> contexts = key -> requireNonNull(loads.get(key), () -> notAsked(key));
    CompletionStage<? extends Map<K, ? extends V>> stage;
    try {
      stage =
          Transaction.within(
              transaction, () -> Nesting.within(nesting, () -> source.load(keys, contexts)));
      requireNonNull(stage, "The loader gave no future");
    } catch (Throwable e) {
      if (e instanceof InterruptedException) {
        Thread.currentThread().interrupt();
      }
      end(null, e);
      return;
    }
    if (stage instanceof Future<?> future) {
      running.complete(future);
    }
    stage.whenComplete((values, error) -> end(values, Futures.unwrap(error)));
  }

  void cancel() {
    running.thenAccept(future -> future.cancel(true));
  }

  private void end(Map<K, ? extends V> values, Throwable error) {
    nesting.hasEnded = true;
    try {
      if (error == null) {
        fill(values);
      } else {
        Futures.all(loads.values().stream().map(load -> load.threw(error)).toList())
            .thenAccept(all -> rows.complete(new Rows<>(null, error, !all.contains(false))));
      }
    } catch (RuntimeException | Error mistake) {
      Futures.settled(loads.values().stream().map(Load::pass).toList())
          .thenRun(() -> rows.complete(new Rows<>(null, mistake, false)));
    }
  }

  private void fill(Map<K, ? extends V> values) {
    // Its row would be cached as missing under the key that was meant.
    for (Object key : requireNonNull(values, "The loader gave no map").keySet()) {
      if (!loads.containsKey(key)) {
        throw new IllegalStateException(notAsked(key));
      }
    }
    List<CompletableFuture<Void>> fills = new ArrayList<>();
    loads.forEach(
        (key, load) -> fills.add(nesting.isTainted ? load.pass() : load.fill(values.get(key))));
    Futures.all(fills)
        .whenComplete(
            (filled, mistake) -> rows.complete(new Rows<>(values, Futures.unwrap(mistake), false)));
  }

  private static String notAsked(Object key) {
    return "The loader gave a row for a key that it was not asked for: %s, a %s"
        .formatted(key, key == null ? "null" : key.getClass().getName());
  }
}
