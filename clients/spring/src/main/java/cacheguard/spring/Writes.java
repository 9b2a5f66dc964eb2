package cacheguard.spring;

import static java.util.concurrent.CompletableFuture.completedFuture;

import cacheguard.Eviction;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiFunction;
import java.util.function.Function;
import java.util.function.Supplier;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/** A cache's puts, evictions and clears, each timed to the transaction that it is made in. */
final class Writes {
  private static final Log LOG = LogFactory.getLog(Writes.class);
  private static final Eviction ONCE = Eviction.plain().retryFor(Duration.ZERO);

  private record Key(String name, Long version, boolean undoes) {}

  private record Tag(String name) {}

  private final Store store;
  private final Eviction eviction;

  Writes(Store store) {
    this.store = store;
    Policy policy = store.policy;
    Eviction how = ONCE;
    how = policy.evictStale == null ? how : how.stale(policy.evictStale);
    this.eviction = policy.evictAgain == null ? how : how.again(policy.evictAgain);
  }

  CompletableFuture<?> put(Entry entry, Object value) {
    Supplier<CompletableFuture<?>> write = () -> write(entry, value);
    Transaction open = Transaction.current();
    if (open != null && store.isTransactionAware()) {
      open.atEnd(store.name, write, null);
      return completedFuture(null);
    }
    if (open != null) {
      // An earlier eviction is repeated at the commit, and would take this value with it.
      open.atEnd(store.name, open.hasEvictedFrom(store.name) ? write : null, () -> undo(entry));
    }
    return write.get();
  }

  private CompletableFuture<Boolean> write(Entry entry, Object value) {
    store.statistics.incPuts(store.name);
    return Futures.translating(store.forWriting(entry, value).putAsync(entry.name(), value));
  }

  boolean putIfAbsent(Entry entry, Object value) {
    Transaction open = store.isTransactionAware() ? null : Transaction.current();
    boolean stored =
        Futures.await(
            Futures.translating(
                store.forWriting(entry, value).putIfAbsentAsync(entry.name(), value)));
    if (stored) {
      store.statistics.incPuts(store.name);
      if (open != null) {
        open.atEnd(store.name, null, () -> undo(entry));
      }
    }
    return stored;
  }

  /** A value that was rolled back must not be served even as stale. */
  private CompletableFuture<Boolean> undo(Entry entry) {
    return evictKey(new Key(entry.name(), null, true), ONCE);
  }

  /** The result is that of the evicting method, or null. */
  CompletableFuture<Boolean> evict(Entry entry, Object result, boolean immediate) {
    store.statistics.incDeletes(store.name);
    return removal(immediate, committed -> evictNow(entry, result, committed));
  }

  /** A version is announced only once it is committed: JPA may not even know it before. */
  private CompletableFuture<Boolean> evictNow(Entry entry, Object result, boolean committed) {
    Policy policy = store.policy;
    Long version =
        committed && policy.evictVersion != null
            ? orLogged(policy.evictVersion::version, entry, result)
            : null;
    Eviction how = version == null || version < 0 ? eviction : eviction.version(version);
    CompletableFuture<Boolean> existed = evictKey(new Key(entry.name(), version, false), how);
    List<CompletableFuture<?>> all = new ArrayList<>(List.of(existed));
    for (Formula formula : policy.evictTags) {
      List<String> tags = orLogged(formula::tags, entry, result);
      if (tags != null) {
        tags.forEach(tag -> all.add(evictTag(tag)));
      }
    }
    return CompletableFuture.allOf(all.toArray(CompletableFuture<?>[]::new))
        .thenCompose(done -> existed);
  }

  /** A setting that does not fit one method must not stop its eviction. */
  private <T> T orLogged(BiFunction<Formula.Input, Object, T> formula, Entry entry, Object result) {
    try {
      return formula.apply(entry.input(), result);
    } catch (IllegalArgumentException e) {
      LOG.error("Cache '" + store.name + "' evicts only the key: " + e.getMessage());
      return null;
    }
  }

  private CompletableFuture<Boolean> evictKey(Key key, Eviction how) {
    return insisting(key, () -> store.entries.evictAsync(key.name(), how));
  }

  private CompletableFuture<Boolean> evictTag(String tag) {
    return insisting(new Tag(tag), () -> store.client.evictTagAsync(tag, eviction))
        .thenApply(done -> true);
  }

  CompletableFuture<Boolean> clearTag(String tag, boolean immediate) {
    return removal(immediate, committed -> evictTag(tag));
  }

  CompletableFuture<Boolean> clearPrefix(byte[] prefix, boolean immediate) {
    return removal(
        immediate,
        committed ->
            insisting(
                    ByteBuffer.wrap(prefix),
                    () -> store.client.evictPrefixAsync(prefix, Duration.ZERO))
                .thenApply(
                    count -> {
                      store.statistics.incDeletesBy(store.name, count.intValue());
                      return count > 0;
                    }));
  }

  /**
   * In a transaction a removal is sent again at the end, since until the commit other callers still
   * load the old row. It is told whether the change is known to be committed.
   */
  private CompletableFuture<Boolean> removal(
      boolean immediate, Function<Boolean, CompletableFuture<Boolean>> send) {
    Transaction open = Transaction.current();
    if (open == null) {
      return send.apply(true);
    }
    boolean waits = store.isTransactionAware() && !immediate;
    open.noteEviction(store.name);
    open.atEnd(store.name, () -> send.apply(true), waits ? null : () -> send.apply(false));
    return waits ? completedFuture(false) : send.apply(false);
  }

  /**
   * The caller hears of the first failure, as soon as from Spring's own cache. The retries go on
   * without it.
   */
  private <T> CompletableFuture<T> insisting(Object what, Supplier<CompletableFuture<T>> send) {
    return Futures.translating(Futures.<T>start(send));
  }
}
