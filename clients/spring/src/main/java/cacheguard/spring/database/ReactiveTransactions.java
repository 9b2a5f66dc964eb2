package cacheguard.spring.database;

import static java.sql.Connection.TRANSACTION_READ_UNCOMMITTED;

import cacheguard.spring.reflect.Internals;
import java.util.Collection;
import java.util.Collections;
import java.util.Map;
import java.util.Set;
import java.util.WeakHashMap;
import java.util.function.Supplier;
import org.springframework.transaction.TransactionExecution;
import org.springframework.transaction.TransactionExecutionListener;
import org.springframework.transaction.reactive.GenericReactiveTransaction;
import org.springframework.transaction.reactive.TransactionContext;
import org.springframework.transaction.reactive.TransactionSynchronization;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;
import reactor.util.context.ContextView;

/**
 * Spring's reactive transactions, which travel in a subscriber's context. Their statements cannot
 * be seen, so each counts as writing unless it is read-only.
 */
public final class ReactiveTransactions {
  /** By the holder of its connection, which is all that a listener and a context both know. */
  private static final Map<Object, Followed> BEGUN =
      Collections.synchronizedMap(new WeakHashMap<>());

  /** Has a manager say when a transaction begins, and when a savepoint is rolled back. */
  public static final TransactionExecutionListener LISTENER =
      new TransactionExecutionListener() {
        @Override
        public void afterBegin(TransactionExecution begun, Throwable failure) {
          if (failure == null && !begun.isNested() && holderOf(begun) != null) {
            BEGUN.put(
                holderOf(begun), new Followed(begun.isReadOnly()).unwatched(System.nanoTime()));
          }
        }

        @Override
        public void beforeRollback(TransactionExecution undone) {
          Followed transaction = BEGUN.get(holderOf(undone));
          if (transaction != null) {
            transaction.doubt();
          }
        }
      };

  private ReactiveTransactions() {}

  private static Object holderOf(TransactionExecution execution) {
    return execution instanceof GenericReactiveTransaction status && status.hasTransaction()
        ? Internals.resourceOf(status.getTransaction())
        : null;
  }

  /** Runs the step on this thread as a part of the subscriber's transaction, if it has one. */
  public static <T> T within(ContextView context, Supplier<T> step) {
    TransactionContext spring = context.getOrDefault(TransactionContext.class, null);
    Set<TransactionSynchronization> hooks = spring == null ? null : spring.getSynchronizations();
    Followed open = hooks == null || !spring.isActualTransactionActive() ? null : in(spring, hooks);
    return open == null || open.hasEnded() ? step.get() : Transactions.within(open, step);
  }

  private static Followed in(TransactionContext spring, Set<TransactionSynchronization> hooks) {
    synchronized (hooks) {
      for (TransactionSynchronization each : hooks) {
        if (each instanceof Hooks ours) {
          return ours.transaction;
        }
      }
      Collection<Object> holders = spring.getResources().values();
      Followed transaction = holders.size() == 1 ? BEGUN.get(holders.iterator().next()) : null;
      Integer isolation = spring.getCurrentTransactionIsolationLevel();
      if (transaction == null || isolation != null && isolation == TRANSACTION_READ_UNCOMMITTED) {
        transaction = new Followed(false).unwatched(Sessions.unknown());
        transaction.doubt();
      }
      hooks.add(new Hooks(transaction));
      return transaction;
    }
  }

  private record Hooks(Followed transaction) implements TransactionSynchronization {
    @Override
    public Mono<Void> beforeCommit(boolean readOnly) {
      return blocking(transaction::beforeCommit);
    }

    @Override
    public Mono<Void> afterCommit() {
      return afterCompletion(STATUS_COMMITTED);
    }

    @Override
    public Mono<Void> afterCompletion(int status) {
      return blocking(() -> transaction.end(status == STATUS_COMMITTED));
    }

    private Mono<Void> blocking(Runnable step) {
      return transaction.hasEnded()
          ? Mono.empty()
          : Mono.<Void>fromRunnable(step).subscribeOn(Schedulers.boundedElastic());
    }
  }
}
