package cacheguard.spring.caches;

import static java.util.concurrent.CompletableFuture.completedFuture;

import cacheguard.Eviction;
import cacheguard.Transaction;
import cacheguard.base.Futures;
import cacheguard.spring.caches.Entries.Entry;
import cacheguard.spring.database.Followed;
import cacheguard.spring.database.Transactions;
import cacheguard.spring.settings.Policy;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.Supplier;
import org.springframework.util.Assert;

/**
 * A cache's puts, evictions and clears. In a transaction each is a change, which the core opens
 * before the commit and closes after it.
 *
 * <p>A cache with no loaders is a store, as for one-time codes: nothing brings back what a change
 * removes. So it is written when Spring's own cache would be.
 */
public final class Updates {
  /**
   * When an update takes effect.
   *
   * @param transaction the one that it is part of, or null
   * @param atOnce whether it must not wait for that transaction
   */
  public record Timing(Followed transaction, boolean atOnce) {
    static final Timing NOW = new Timing(null, true);

    public static Timing ofCaller(boolean atOnce) {
      return new Timing(Transactions.current(), atOnce);
    }
  }

  private final Entries entries;
  private final boolean transactionAware;
  private final Eviction eviction;

  Updates(Entries entries, boolean transactionAware) {
    this.entries = entries;
    this.transactionAware = transactionAware;
    this.eviction = entries.policy.eviction;
  }

  public CompletableFuture<?> put(Entry entry, Object value, Timing timing) {
    entries.statistics.incPuts(entries.spring.getName());
    entries.usage.isPutTo = true;
    Followed open = timing.transaction();
    Object stored = transactionAware && open != null ? value : entries.snapshot(value);
    Supplier<CompletableFuture<Boolean>> write =
        () -> entry.forPutting(value).putAsync(entry.name, stored);
    if (open == null) {
      return now(write);
    }
    if (entries.usage.hasLoaders) {
      return open.change(write);
    }
    // An earlier eviction closes at the commit, and would take this value with it.
    if (transactionAware || open.hasEvictedFrom(entries.core)) {
      open.after(true, () -> Outcomes.await(now(write)));
    }
    if (transactionAware) {
      return completedFuture(null);
    }
    open.after(false, () -> Outcomes.await(withdraw(entry, Timing.NOW)));
    return now(write);
  }

  boolean putIfAbsent(Entry entry, Object value) {
    var cache = entry.forPutting(value);
    boolean stored = Outcomes.await(now(() -> cache.putIfAbsentAsync(entry.name, value)));
    entries.usage.isPutTo = true;
    // In a store it may be a lock, which another caller holds by the time of the rollback.
    Followed open = transactionAware || !entries.usage.hasLoaders ? null : Transactions.current();
    if (stored) {
      entries.statistics.incPuts(entries.spring.getName());
      if (open != null) {
        open.after(false, () -> Outcomes.await(withdraw(entry, Timing.NOW)));
      }
    }
    return stored;
  }

  /** Stands for a put whose value may be untrue, and so must not be served even as stale. */
  public CompletableFuture<Boolean> withdraw(Entry entry, Timing timing) {
    return remove(timing, isFinal -> entries.core.evictAsync(entry.name, Policy.ONCE));
  }

  /** The result is that of the evicting method, or null. */
  public CompletableFuture<Boolean> evict(Entry entry, Object result, Timing timing) {
    entries.statistics.incDeletes(entries.spring.getName());
    return remove(timing, isFinal -> evictKeyAndTags(entry, result, isFinal));
  }

  /** Notes a change of the entry, or of all for null, before the method that will make it runs. */
  public void announce(Entry entry, boolean evicts, Followed around) {
    if (entry == null) {
      around.note(clearing());
    } else if (evicts) {
      around.note(() -> evictKeyAndTags(entry, null, false));
    } else {
      around.note(() -> entries.core.evictAsync(entry.name, eviction));
    }
  }

  /** A version is announced only once it is committed. */
  private CompletableFuture<Boolean> evictKeyAndTags(Entry entry, Object result, boolean isFinal) {
    Long version = isFinal ? entries.policy.evictVersion(entry.input, result) : null;
    Eviction how = version == null || version < 0 ? eviction : eviction.version(version);
    CompletableFuture<Boolean> existed = entries.core.evictAsync(entry.name, how);
    List<CompletableFuture<Void>> tags =
        entries.policy.evictTags(entry.input, result).stream()
            .map(tag -> entries.client.evictTagAsync(tag, eviction))
            .toList();
    return existed.thenCombine(Futures.all(tags), (wasThere, evicted) -> wasThere);
  }

  public boolean canClear() {
    return entries.policy.clearsByTag || entries.spring.getCacheConfiguration().usePrefix();
  }

  public CompletableFuture<Boolean> clear(Timing timing) {
    Supplier<CompletableFuture<Boolean>> clearing = clearing();
    return remove(timing, isFinal -> clearing.get());
  }

  private Supplier<CompletableFuture<Boolean>> clearing() {
    Assert.state(
        canClear(), "Clearing a cache with no key prefix would empty Redis: set clear-by to tag");
    if (entries.policy.clearsByTag) {
      String tag = entries.prefix();
      return () -> entries.client.evictTagAsync(tag, eviction).thenApply(done -> true);
    }
    byte[] prefix = entries.bytes(entries.prefix());
    return () ->
        entries
            .client
            .evictPrefixAsync(prefix, Duration.ZERO)
            .thenApply(
                count -> {
                  entries.statistics.incDeletesBy(entries.spring.getName(), count.intValue());
                  return count > 0;
                });
  }

  /** The removal is told whether it may announce a version. */
  private CompletableFuture<Boolean> remove(
      Timing timing, Function<Boolean, CompletableFuture<Boolean>> removal) {
    Followed open = timing.transaction();
    if (open == null) {
      return now(() -> removal.apply(true));
    }
    boolean isStore = !entries.usage.hasLoaders;
    if (isStore && entries.usage.isPutTo) {
      if (!transactionAware || timing.atOnce()) {
        return now(() -> removal.apply(true));
      }
      open.after(true, () -> Outcomes.await(now(() -> removal.apply(true))));
      return completedFuture(false);
    }
    // A cache that this application only evicts from has its loaders in another.
    open.noteEviction(entries.core);
    CompletableFuture<Boolean> opened = open.change(() -> removal.apply(true));
    return timing.atOnce() || !transactionAware && (isStore || open.isReadOnly())
        ? now(() -> removal.apply(false)).thenCombine(opened, (existed, never) -> existed)
        : opened;
  }

  private static <T> CompletableFuture<T> now(Supplier<CompletableFuture<T>> send) {
    return Transaction.session().call(send);
  }
}
