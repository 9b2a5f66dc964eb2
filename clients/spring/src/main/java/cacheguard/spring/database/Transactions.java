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
import java.util.function.BooleanSupplier;
import org.springframework.transaction.ConfigurableTransactionManager;
import org.springframework.transaction.TransactionExecution;
import org.springframework.transaction.TransactionExecutionListener;
import org.springframework.transaction.support.TransactionSynchronization;

/**
 * Which transaction this thread is in. Spring says when its own begin and end. Watched connections
 * say what any transaction has read and written, and show those that Spring does not manage.
 */
public final class Transactions {
  /** The data sources whose connections are watched. */
  static final Set<Object> WATCHED =
      Collections.synchronizedSet(Collections.newSetFromMap(new WeakHashMap<>()));

  private static final ThreadLocal<Transactions> OF_THREAD =
      ThreadLocal.withInitial(Transactions::new);

  /** The transactions of this thread's connections, the newest last. */
  private final List<Followed> ofConnections = new ArrayList<>(2);

  /** Spring's transactions that wait for an inner one. */
  private final List<Hooks> suspended = new ArrayList<>(0);

  private final List<Runnable> beforeWrite = new ArrayList<>(0);
  private long commits;

  private Transactions() {}

  /** What the caches need to know of this caller: its transaction, its sessions, or null. */
  public static Transaction view() {
    Followed open = current();
    return open != null ? open.forCall() : Sessions.view();
  }

  /** Whether this caller may read rows as they were before its call. */
  public static boolean mayHaveOlderView() {
    return current() != null || Sessions.since() != null;
  }

  /** Null outside a transaction. */
  public static Followed current() {
    Followed managed = managed(false);
    if (managed != null) {
      return managed;
    }
    List<Followed> open = ofConnections();
    return open.isEmpty() ? null : open.get(open.size() - 1);
  }

  /** A number that grows whenever this thread commits. */
  public static long commits() {
    return OF_THREAD.get().commits;
  }

  /** Runs the action once, just before this thread next writes to a database. */
  public static void beforeWrite(Runnable action) {
    OF_THREAD.get().beforeWrite.add(action);
  }

  public static void forget(Runnable action) {
    OF_THREAD.get().beforeWrite.remove(action);
  }

  static void noteStatement(BooleanSupplier writes) {
    List<Runnable> waiting = OF_THREAD.get().beforeWrite;
    if (!waiting.isEmpty() && writes.getAsBoolean()) {
      waiting.forEach(Runnable::run);
      waiting.clear();
    }
  }

  static void noteCommit() {
    OF_THREAD.get().commits++;
  }

  static List<Followed> ofConnections() {
    List<Followed> open = OF_THREAD.get().ofConnections;
    if (!open.isEmpty()) {
      open.removeIf(Followed::hasEnded);
    }
    return open;
  }

  /** Has the manager say when a transaction begins, for one whose statements cannot be seen. */
  public static void listenTo(ConfigurableTransactionManager manager) {
    var listeners = new ArrayList<>(manager.getTransactionExecutionListeners());
    listeners.add(
        new TransactionExecutionListener() {
          @Override
          public void afterBegin(TransactionExecution transaction, Throwable failure) {
            managed(failure == null && transaction.isNewTransaction());
          }
        });
    manager.setTransactionExecutionListeners(listeners);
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
    Followed outer = enclosing();
    Followed transaction = outer != null ? outer : new Followed(isCurrentTransactionReadOnly());
    Map<Object, Object> connections = new HashMap<>(getResourceMap());
    connections.keySet().removeIf(key -> !WATCHED.contains(key));
    // Spring has just turned auto-commit off, or will take a connection when it needs one.
    boolean watched = !ofConnections().isEmpty() || !connections.isEmpty();
    if (!watched) {
      transaction.noteSnapshot(beginsNow ? System.nanoTime() : Sessions.unknown());
      if (!isCurrentTransactionReadOnly()) {
        transaction.noteWrite();
      }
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
      noteStatement(transaction::hasRunAWrite);
      transaction.beforeCommit();
    }

    @Override
    public void afterCommit() {
      afterCompletion(STATUS_COMMITTED);
    }

    @Override
    public void afterCompletion(int status) {
      if (!isInner) {
        transaction.end(status == STATUS_COMMITTED);
      } else if (status != STATUS_COMMITTED) {
        transaction.doubt();
      }
      noteCommit();
    }
  }
}
