package cacheguard;

import static java.util.Objects.requireNonNull;

import cacheguard.base.Futures;
import cacheguard.loads.Nesting;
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
  /** Any loader, as an asynchronous one. It gives a batch's map of rows, or the one row. */
  record Source<K>(
      boolean isBatch,
      Loader.WithContext<Set<K>, Function<K, LoadContext>, ? extends CompletionStage<?>> loader) {
    static <K> Source<K> ofOne(
        Loader.WithContext<? super K, LoadContext, ? extends CompletionStage<?>> loader) {
      return new Source<>(
          false,
          (keys, contexts) -> {
            K key = keys.iterator().next();
            return loader.load(key, contexts.apply(key));
          });
    }
  }

  /**
   * The rows, or else an error.
   *
   * @param isFailure whether the error is one after which an old value may be served
   */
  record Rows<K, V>(Map<K, V> values, Throwable error, boolean isFailure) {}

  /** Completes when every load has ended, and never fails. */
  final CompletableFuture<Rows<K, V>> rows = new CompletableFuture<>();

  private final Source<K> source;
  private final Map<K, Load<V>> loads;
  private final Nesting nesting;
  private final CompletableFuture<Future<?>> running = new CompletableFuture<>();

  Query(Source<K> source, Map<K, Load<V>> loads, Nesting nesting) {
    this.source = source;
    this.loads = loads;
    this.nesting = nesting;
  }

  /** Starts the loader on this thread, in this transaction if it is not null. */
  void run(Transaction transaction) {
    loads.values().iterator().next().isReported = true;
    CompletionStage<?> stage = new Scope(transaction, nesting).call(this::start);
    if (stage instanceof Future<?> future) {
      running.complete(future);
    }
    stage.whenComplete((result, error) -> end(result, Futures.unwrap(error)));
  }

  private CompletionStage<?> start() {
    Set<K> keys = Collections.unmodifiableSet(loads.keySet());
    Function<K, LoadContext> contexts = key -> requireNonNull(loads.get(key), () -> notAsked(key));
    try {
      return requireNonNull(source.loader.load(keys, contexts), "The loader gave no future");
    } catch (Throwable e) {
      if (e instanceof InterruptedException) {
        Thread.currentThread().interrupt();
      }
      end(null, e);
      return new CompletableFuture<>(); // A failed one would unwrap a CompletionException.
    }
  }

  void cancel() {
    running.thenAccept(future -> future.cancel(true));
  }

  @SuppressWarnings("unchecked")
  private void end(Object result, Throwable error) {
    nesting.hasEnded = true;
    try {
      if (error != null) {
        Futures.all(loads.values().stream().map(load -> load.threw(error)).toList())
            .thenAccept(all -> rows.complete(new Rows<>(null, error, !all.contains(false))));
      } else if (source.isBatch) {
        fill((Map<K, V>) requireNonNull(result, "The loader gave no map"));
      } else {
        fill(Collections.singletonMap(loads.keySet().iterator().next(), (V) result));
      }
    } catch (RuntimeException | Error mistake) {
      Futures.settled(loads.values().stream().map(Load::pass).toList())
          .thenRun(() -> rows.complete(new Rows<>(null, mistake, false)));
    }
  }

  private void fill(Map<K, V> values) {
    // Its row would be cached as missing under the key that was meant.
    for (Object key : values.keySet()) {
      if (!loads.containsKey(key)) {
        throw new IllegalStateException(notAsked(key));
      }
    }
    List<CompletableFuture<Void>> fills = new ArrayList<>(loads.size());
    loads.forEach(
        (key, load) -> fills.add(nesting.isTainted ? load.pass() : load.fill(values.get(key))));
    Futures.allOf(fills)
        .whenComplete(
            (filled, mistake) -> rows.complete(new Rows<>(values, Futures.unwrap(mistake), false)));
  }

  private static String notAsked(Object key) {
    return "The loader gave a row for a key that it was not asked for: %s, a %s"
        .formatted(key, key == null ? "null" : key.getClass().getName());
  }
}
