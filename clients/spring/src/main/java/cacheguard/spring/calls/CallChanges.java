package cacheguard.spring.calls;

import static java.util.concurrent.CompletableFuture.completedFuture;

import cacheguard.base.Futures;
import cacheguard.spring.caches.CacheguardCache;
import cacheguard.spring.caches.Entries.Entry;
import cacheguard.spring.caches.Outcomes;
import cacheguard.spring.caches.Updates.Timing;
import cacheguard.spring.database.Activity;
import cacheguard.spring.database.Followed;
import cacheguard.spring.database.Transactions;
import cacheguard.spring.settings.Formula.Input;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Predicate;
import org.aopalliance.intercept.MethodInvocation;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.util.ObjectUtils;

/** The puts and evictions of one call of an annotated method. */
final class CallChanges {
  private static final Log LOG = LogFactory.getLog(CallChanges.class);

  private final MethodInvocation invocation;
  private final List<Operation> operations = new ArrayList<>(0);
  private final CacheErrorHandler errors;
  private final boolean reads;
  private final Activity activity = new Activity();

  /** The early evictions of an asynchronous method, and when they have been made. */
  private List<Update> early = List.of();

  private CompletableFuture<?> evictedEarly = completedFuture(null);

  /** The changes that are open around a method that commits by itself. */
  private Followed around;

  private List<Update> announced;

  CallChanges(MethodInvocation invocation, List<Operation> all, CacheErrorHandler errors) {
    this.invocation = invocation;
    this.errors = errors;
    for (Operation operation : all) {
      if (!operation.reads()) {
        operations.add(operation);
      }
    }
    reads = operations.size() < all.size();
  }

  boolean isEmpty() {
    return operations.isEmpty();
  }

  boolean hasPuts() {
    return operations.stream().anyMatch(each -> !each.evicts());
  }

  /** Whether there may be a put, for which the method runs even after a hit. */
  boolean needsMethod() {
    for (Operation each : operations) {
      if (!each.evicts()
          && (each.getOperation().getCondition().contains("#result")
              || each.inAdvance().applies(null))) {
        return true;
      }
    }
    return false;
  }

  void evictEarly() {
    updates(Operation::evictsEarly, null).forEach(Update::await);
    activity.watch();
  }

  CompletableFuture<?> evictEarlyAsync() {
    early = updates(Operation::evictsEarly, null);
    activity.watch();
    return evictedEarly = start(early);
  }

  /**
   * Outside a transaction the method's own commit comes before its evictions and puts. An eviction
   * of a key opens first. The others wait for the method to write to the database: one that only
   * refreshes a value, or that throws, must leave the cache as it is.
   */
  void open() {
    if (reads || Transactions.current() != null || !Outcomes.mayBlock()) {
      return;
    }
    Followed changes = Followed.aroundMethod();
    announced = new ArrayList<>();
    operations.forEach(operation -> announce(operation, changes));
    Runnable opener =
        () -> {
          around = announced.isEmpty() ? null : changes;
          changes.beforeCommit();
        };
    if (announced.stream().anyMatch(Update::opensFirst)) {
      opener.run();
    } else {
      activity.beforeWrite = opener;
    }
  }

  private void announce(Operation operation, Followed changes) {
    var annotation = operation.getOperation();
    if ((annotation.getKey() + annotation.getCondition()).contains("#result")) {
      return;
    }
    try {
      for (Update update : updates(operation.inAdvance(), null)) {
        if (update.hasLoaders()) {
          update.ours.updates.announce(update.entry, operation.evicts(), changes);
          announced.add(update);
        }
      }
    } catch (RuntimeException e) {
      LOG.debug("The key of " + annotation + " is not known before the method", e);
    }
  }

  /** Follows a method that has returned this. */
  void apply(Object returned) {
    Object value = ObjectUtils.unwrapOptional(returned);
    updates(each -> isPutOf(each, value), value).forEach(Update::await);
    updates(CallChanges::evictsLate, returned).forEach(Update::await);
    close(true);
  }

  /**
   * Follows an asynchronous result. Nothing was open meanwhile, so early evictions are made again.
   *
   * @param isWhole false for a stream that was cancelled, which is not put
   */
  CompletableFuture<?> applyAsync(Object value, boolean isWhole) {
    List<Update> all = new ArrayList<>(early);
    all.removeIf(update -> reads || !update.hasLoaders());
    all.addAll(updates(each -> isWhole && isPutOf(each, value), value));
    all.addAll(updates(CallChanges::evictsLate, value));
    return CompletableFuture.allOf(evictedEarly, start(all));
  }

  private static boolean isPutOf(Operation operation, Object value) {
    return !operation.evicts() && operation.applies(value) && operation.accepts(value);
  }

  private static boolean evictsLate(Operation operation) {
    return operation.evicts() && !operation.evictsEarly();
  }

  /** Closes whatever is still open. */
  void abandon() {
    activity.stop();
    close(false);
  }

  private void close(boolean returned) {
    Followed changes = around;
    around = null;
    if (changes == null) {
      return;
    }
    // A transaction beneath the data source shows only once the method has run a statement.
    Followed open = Transactions.current();
    if (open != null) {
      open.adopt(changes);
    } else if (changes.end(returned) instanceof Exception fault && returned) {
      announced.get(0).handle(Outcomes.translate(fault));
    }
  }

  private List<Update> updates(Predicate<Operation> which, Object result) {
    return operations.stream()
        .filter(which)
        .flatMap(each -> updates(each, result).stream())
        .toList();
  }

  private List<Update> updates(Operation operation, Object result) {
    if (!operation.applies(result)) {
      return List.of();
    }
    Object key = operation.key(result);
    Object value = ObjectUtils.unwrapOptional(result);
    return operation.caches().stream()
        .map(each -> new Update(operation, each, key, value))
        .toList();
  }

  private static CompletableFuture<?> start(List<Update> updates) {
    return Futures.allOf(updates.stream().map(Update::start).toList());
  }

  /** What one annotation does to one cache. */
  private final class Update {
    final Operation operation;
    final Cache cache;
    final Object key;
    final Object value;

    /** Null if the cache is not guarded. */
    final CacheguardCache ours;

    /** Null also for a clear. */
    final Entry entry;

    Update(Operation operation, Cache cache, Object key, Object value) {
      this.operation = operation;
      this.cache = cache;
      this.key = key;
      this.value = value;
      ours = CacheguardCache.in(cache);
      entry = ours == null || key == null ? null : ours.entries.entry(new Input(invocation, key));
    }

    boolean hasLoaders() {
      return ours != null && ours.entries.usage.hasLoaders;
    }

    boolean opensFirst() {
      return key != null && evictsLate(operation);
    }

    void await() {
      if (ours == null) {
        operation.leaveToSpring(cache, key, value);
        return;
      }
      Followed late = isUncoveredPut() ? Followed.afterMethod(activity) : null;
      try {
        Outcomes.awaitIfAllowed(send(late != null ? late : around), null);
      } catch (RuntimeException fault) {
        handle(fault);
      } finally {
        if (late != null && late.end(true) instanceof Exception fault) {
          handle(Outcomes.translate(fault));
        }
      }
    }

    /** Whether another writer may have come and gone since the method read or wrote this row. */
    private boolean isUncoveredPut() {
      return !operation.evicts()
          && hasLoaders()
          && (around == null || announced.stream().noneMatch(this::hasSameAnnotation))
          && Transactions.current() == null
          && Outcomes.mayBlock();
    }

    private boolean hasSameAnnotation(Update other) {
      return other.operation.getOperation() == operation.getOperation();
    }

    CompletableFuture<?> start() {
      if (ours == null) {
        await();
        return completedFuture(null);
      }
      return ours.entries
          .offEventLoop(Outcomes.<Object>start(() -> send(around)))
          .exceptionally(error -> handle(Outcomes.translate(error)));
    }

    private CompletableFuture<?> send(Followed changes) {
      // The method may have committed on its own, as with REQUIRES_NEW.
      boolean atOnce = operation.evictsEarly() || activity.hasCommitted;
      Timing timing =
          changes != null && hasLoaders() ? new Timing(changes, false) : Timing.ofCaller(atOnce);
      if (!operation.evicts()) {
        if (timing.transaction() != null) {
          timing.transaction().notePut(activity);
        }
        // No change was open over such a commit, so a later writer may have been and gone.
        boolean isLate = timing.atOnce() && timing.transaction() != null;
        return hasLoaders() && (isLate || activity.hasRolledBack)
            ? ours.updates.withdraw(entry, timing)
            : ours.updates.put(entry, value, timing);
      }
      return key == null ? ours.updates.clear(timing) : ours.updates.evict(entry, value, timing);
    }

    Object handle(RuntimeException fault) {
      if (!operation.evicts()) {
        errors.handleCachePutError(fault, cache, key, value);
      } else if (key == null) {
        errors.handleCacheClearError(fault, cache);
      } else {
        errors.handleCacheEvictError(fault, cache, key);
      }
      return null;
    }
  }
}
