package cacheguard.spring.database;

import static org.springframework.transaction.support.TransactionSynchronizationManager.getResourceMap;
import static org.springframework.transaction.support.TransactionSynchronizationManager.getSynchronizations;
import static org.springframework.transaction.support.TransactionSynchronizationManager.isActualTransactionActive;
import static org.springframework.transaction.support.TransactionSynchronizationManager.isCurrentTransactionReadOnly;
import static org.springframework.transaction.support.TransactionSynchronizationManager.isSynchronizationActive;
import static org.springframework.transaction.support.TransactionSynchronizationManager.registerSynchronization;

import cacheguard.Transaction;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.WeakHashMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import org.springframework.transaction.TransactionExecution;
import org.springframework.transaction.TransactionExecutionListener;
import org.springframework.transaction.support.TransactionSynchronization;

/**
 * Which transaction this thread is in. Spring says when its own begin and end. Watched connections
 * say what any transaction has read and written, and show those that Spring does not manage.
 */
public final class Transactions {
  /** Has a manager say when a transaction begins, which not every connection shows. */
  public static final TransactionExecutionListener LISTENER =
      new TransactionExecutionListener() {
        @Override
        public void beforeBegin(TransactionExecution transaction) {
          OF_THREAD.get().beforeBegin = List.copyOf(ofConnections());
        }

        @Override
        public void afterBegin(TransactionExecution transaction, Throwable failure) {
          Followed begun = managed(failure == null && transaction.isNewTransaction());
          for (Followed each : ofConnections()) {
            if (begun != null && !OF_THREAD.get().beforeBegin.contains(each)) {
              begun.takeSnapshotOf(each); // Its connection may have been prepared by a statement.
            }
          }
        }
      };

  /** The data sources whose connections are watched. */
  static final Set<Object> WATCHED =
      Collections.synchronizedSet(Collections.newSetFromMap(new WeakHashMap<>()));

  private static final ThreadLocal<Transactions> OF_THREAD =
      ThreadLocal.withInitial(Transactions::new);

  /** The transactions of this thread's connections, the newest last. */
  private final List<Followed> ofConnections = new ArrayList<>(2);

  /** Spring's transactions that wait for an inner one. */
  private final List<Hooks> suspended = new ArrayList<>(0);

  /** Those that were open before Spring last took a connection for a transaction. */
  private List<Followed> beforeBegin = List.of();

  /** A reactive transaction, while this thread takes a step in it. */
  private Followed visiting;

  /** Transactions that are open side by side, and the one that stands for them all. */
  private final Set<Followed> interleaved = ConcurrentHashMap.newKeySet(0);

  private Followed ofInterleaved;

  private Transactions() {}

  /** What the caches need to know of this caller: its transaction, its sessions, or null. */
  public static Transaction view() {
    Followed open = current();
    return open != null ? open.forCall() : Sessions.view();
  }

  /** Null outside a transaction. */
  public static Followed current() {
    Transactions thread = OF_THREAD.get();
    if (thread.visiting != null) {
      return thread.visiting;
    }
    Followed managed = managed(false);
    if (ofConnections().isEmpty()) {
      return managed;
    }
    List<Followed> open = new ArrayList<>(ofConnections());
    if (managed != null || !thread.suspended.isEmpty()) {
      // The statements on Spring's connections have counted for its transactions.
      open.removeIf(each -> !each.hasSnapshot());
    }
    if (managed != null) {
      open.add(managed);
    }
    return open.isEmpty() ? null : open.size() == 1 ? open.get(0) : thread.anyOf(open);
  }

  /** A call may belong to any of these, so it caches nothing, and its changes outlast them all. */
  private Followed anyOf(List<Followed> open) {
    if (ofInterleaved == null || ofInterleaved.hasEnded()) {
      ofInterleaved =
          Followed.hidden(
              () -> {
                interleaved.removeIf(Followed::hasEnded);
                return interleaved.isEmpty();
              });
    }
    for (Followed each : open) {
      if (interleaved.add(each)) {
        each.beforeCommit(); // So that what it has changed so far is no hit.
      }
    }
    return ofInterleaved;
  }

  static <T> T within(Followed transaction, Supplier<T> step) {
    Transactions thread = OF_THREAD.get();
    Followed before = thread.visiting;
    thread.visiting = transaction;
    try {
      return transaction.forCall().call(step);
    } finally {
      thread.visiting = before;
    }
  }

  static List<Followed> ofConnections() {
    List<Followed> open = OF_THREAD.get().ofConnections;
    open.removeIf(Followed::hasEnded);
    return open;
  }

  /** Spring's transaction, or null if there is none or it has just committed. */
  static Followed managed(boolean beginsNow) {
    if (!isActualTransactionActive() || !isSynchronizationActive()) {
      return enclosing();
    }
    for (TransactionSynchronization each : getSynchronizations()) {
      if (each instanceof Hooks hooks) {
        return hooks.transaction.hasEnded() ? null : hooks.transaction;
      }
    }
    Map<Object, Object> connections = new HashMap<>(getResourceMap());
    connections.keySet().removeIf(key -> !WATCHED.contains(key));
    Followed outer = enclosing();
    Followed transaction = outer != null ? outer : new Followed(isCurrentTransactionReadOnly());
    // A watched one has just turned auto-commit off, or will take a connection when it needs one.
    if (ofConnections().isEmpty() && connections.isEmpty()) {
      transaction.unwatched(beginsNow ? System.nanoTime() : Sessions.unknown());
    }
    registerSynchronization(new Hooks(transaction, outer != null, connections));
    return transaction;
  }

  /** A transaction that only another manager has suspended: its connection is still in use. */
  private static Followed enclosing() {
    for (Hooks hooks : OF_THREAD.get().suspended) {
      if (!hooks.transaction.hasEnded()
          && hooks.connections.entrySet().stream()
              .anyMatch(getResourceMap().entrySet()::contains)) {
        return hooks.transaction;
      }
    }
    return null;
  }

  /**
   * An inner transaction's changes stay open until the enclosing one ends, as either may be theirs.
   */
  private record Hooks(Followed transaction, boolean isInner, Map<Object, Object> connections)
      implements TransactionSynchronization {
    @Override
    public void suspend() {
      OF_THREAD.get().suspended.add(this);
    }

    @Override
    public void resume() {
      OF_THREAD.get().suspended.remove(this);
    }

    /** First, so that the application's own callbacks find the caches up to date. */
    @Override
    public int getOrder() {
      return HIGHEST_PRECEDENCE;
    }

    @Override
    public void savepoint(Object savepoint) {
      transaction.savepoint(savepoint);
    }

    @Override
    public void savepointRollback(Object savepoint) {
      transaction.rollbackTo(savepoint);
    }

    @Override
    public void beforeCommit(boolean readOnly) {
      if (transaction.hasRunAWrite()) {
        Activity.noteWrite();
      }
      transaction.beforeCommit();
    }

    @Override
    public void afterCommit() {
      afterCompletion(STATUS_COMMITTED);
    }

    @Override
    public void afterCompletion(int status) {
      if (status != STATUS_COMMITTED) {
        transaction.doubt();
      }
      if (!isInner) {
        transaction.end(status == STATUS_COMMITTED);
      }
      Activity.noteCommit();
    }
  }
}
