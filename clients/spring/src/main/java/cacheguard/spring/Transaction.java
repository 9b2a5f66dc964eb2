package cacheguard.spring;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** What the caches have to do, in order, when the current transaction ends. */
final class Transaction implements TransactionSynchronization {
  private static final Log LOG = LogFactory.getLog(Transaction.class);

  /** Either action may be null. */
  private record Step(
      String cache,
      Supplier<CompletableFuture<?>> onCommit,
      Supplier<CompletableFuture<?>> onRollback) {}

  private final List<Step> steps = new ArrayList<>();
  private final Set<String> evictedFrom = new HashSet<>();
  private final Set<Object> unfilled = new HashSet<>();

  /** Null outside a transaction. */
  static Transaction current() {
    if (!TransactionSynchronizationManager.isSynchronizationActive()) {
      return null;
    }
    for (TransactionSynchronization each :
        TransactionSynchronizationManager.getSynchronizations()) {
      if (each instanceof Transaction transaction) {
        return transaction;
      }
    }
    Transaction transaction = new Transaction();
    TransactionSynchronizationManager.registerSynchronization(transaction);
    return transaction;
  }

  static boolean mayWrite() {
    return TransactionSynchronizationManager.isActualTransactionActive()
        && !TransactionSynchronizationManager.isCurrentTransactionReadOnly();
  }

  void atEnd(
      String cache,
      Supplier<CompletableFuture<?>> onCommit,
      Supplier<CompletableFuture<?>> onRollback) {
    steps.add(new Step(cache, onCommit, onRollback));
  }

  void noteEviction(String cache) {
    evictedFrom.add(cache);
  }

  boolean hasEvictedFrom(String cache) {
    return evictedFrom.contains(cache);
  }

  /** Notes a lock that is kept for a fill at the commit. */
  void noteLock(Object entry) {
    unfilled.add(entry);
  }

  boolean holdsLock(Object entry) {
    return unfilled.contains(entry);
  }

  @Override
  public void afterCommit() {
    end(true);
  }

  /** Also takes the steps that were added after the commit, by another synchronization. */
  @Override
  public void afterCompletion(int status) {
    end(status == STATUS_COMMITTED);
  }

  /** The database has decided, so a fault in Redis must not look like a failed transaction. */
  private void end(boolean committed) {
    List<Step> due = List.copyOf(steps);
    steps.clear();
    unfilled.clear();
    boolean waits = true;
    for (Step step : due) {
      Supplier<CompletableFuture<?>> action = committed ? step.onCommit() : step.onRollback();
      if (action == null) {
        continue;
      }
      CompletableFuture<?> sent =
          Futures.start(action::get).whenComplete((done, error) -> report(step, error));
      try {
        if (waits) {
          Futures.await(sent);
        }
      } catch (RuntimeException reported) {
        // The rest are still sent, but the caller does not sit through a timeout for each.
        waits = false;
      }
    }
  }

  private static void report(Step step, Throwable error) {
    if (error != null) {
      LOG.error(
          "Cache '" + step.cache() + "' could not be updated at the end of a transaction",
          Futures.unwrap(error));
    }
  }
}
