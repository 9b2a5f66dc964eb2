package cacheguard;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import cacheguard.base.Bytes;
import cacheguard.base.Futures;
import cacheguard.commands.Answer;
import cacheguard.loads.Nesting;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeoutException;
import java.util.function.Function;

/** The loads of one fetch: its running query, and its slot among the direct loads. */
final class Loading<K, V> {
  private final Store<K, V> store;
  private final Query.Source<K> source;
  private volatile Query<K, V> query;
  private volatile CompletableFuture<Boolean> slot;

  Loading(Store<K, V> store, Query.Source<K> source) {
    this.store = store;
    this.source = source;
  }

  boolean needsSlot(List<Want<K, V>> held) {
    return slot == null
        && store.directLoads != null
        && held.stream().anyMatch(want -> want.isLimited);
  }

  /** Gives false if none comes free in time. */
  CompletableFuture<Boolean> takeSlot(long nanos) {
    CompletableFuture<Boolean> request = store.directLoads.take();
    slot = request;
    return request.completeOnTimeout(false, nanos, NANOSECONDS);
  }

  /** For keys that have found no slot. */
  void shed(List<Want<K, V>> held) {
    freeSlot();
    for (Want<K, V> want : held) {
      want.handOver().cancel();
      want.shed(Answer.BUSY);
    }
  }

  /** The caller runs this load itself, and has the slot until it ends. */
  void handOver(Load<V> load) {
    CompletableFuture<Boolean> taken = slot;
    slot = null;
    if (taken != null) {
      load.lock.outcome.thenRun(() -> store.directLoads.giveBack(taken));
    }
    load.isReported = true;
  }

  /** Starts the loader on this thread. Its rows go to {@link #end}. */
  CompletableFuture<Query.Rows<K, V>> start(
      List<Want<K, V>> held, Nesting outer, Transaction transaction) {
    Query<K, V> own = queryFor(held, want -> want.load, outer);
    query = own;
    own.run(transaction);
    return own.rows;
  }

  void end(List<Want<K, V>> held, Query.Rows<K, V> rows) {
    query = null;
    freeSlot();
    for (Want<K, V> want : held) {
      if (rows.error() == null) {
        want.loaded(rows.values().get(want.key));
      } else {
        want.threw(rows.error(), rows.isFailure());
      }
    }
  }

  /**
   * Says whether these refreshes are left to the background, or skipped for want of room there. If
   * one key has nothing to serve there is a query to wait for anyway, and the rest join it.
   */
  boolean refreshInBackground(List<Want<K, V>> held, Transaction transaction) {
    if (source == null
        || store.refreshes == null
        || transaction != null && transaction.isActive()
        || held.stream().anyMatch(want -> want.value == Store.NOTHING)) {
      return false;
    }
    if (store.refreshes.tryAcquire()) {
      Query<K, V> refresh = queryFor(held, Want::handOver, null);
      refresh.rows.thenAccept(
          rows -> {
            store.refreshes.release();
            if (rows.error() != null) {
              store.events.warn("could not refresh a value in the background", rows.error());
            }
          });
      store.engine.threads.load(() -> refresh.run(null));
    } else {
      held.forEach(want -> want.handOver().cancel());
    }
    return true;
  }

  /** Gives back whatever an ended call still has. It may run on any thread, and more than once. */
  void abandon(List<Want<K, V>> wants, CompletableFuture<?> call) {
    Query<K, V> running = query;
    boolean isDeadline = running != null && Futures.errorOf(call) instanceof TimeoutException;
    wants.forEach(want -> want.abandon(isDeadline));
    if (running != null) {
      running.cancel();
    }
    freeSlot();
  }

  private Query<K, V> queryFor(
      List<Want<K, V>> held, Function<Want<K, V>, Load<V>> loadOf, Nesting around) {
    Map<K, Load<V>> loads = new LinkedHashMap<>(2 * held.size());
    Set<Bytes> names = new HashSet<>(2 * held.size());
    for (Want<K, V> want : held) {
      loads.put(want.key, loadOf.apply(want));
      names.add(want.name);
    }
    Object slots = slot == null ? null : store.directLoads;
    return new Query<>(source, loads, new Nesting(store.engine.lines, names, slots, around));
  }

  private void freeSlot() {
    CompletableFuture<Boolean> taken = slot;
    slot = null;
    if (taken != null) {
      store.directLoads.giveBack(taken);
    }
  }
}
