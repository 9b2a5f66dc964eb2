package cacheguard.spring.database;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import cacheguard.Scope;
import cacheguard.Transaction;
import cacheguard.Transaction.Savepoint;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/** One database transaction: what is known of its view, and what the caches do when it ends. */
public final class Followed {
  private static final Log LOG = LogFactory.getLog(Followed.class);
  private static final Executor SOON =
      CompletableFuture.delayedExecutor(20, MILLISECONDS, Runnable::run);

  private record Noted(Savepoint start, Supplier<?> change) {}

  private final Transaction core = Transaction.begin();
  private final boolean readOnly;
  private final List<Noted> changes = new ArrayList<>();
  private final List<Runnable> afterCommit = new ArrayList<>();
  private final List<Runnable> afterRollback = new ArrayList<>();
  private final Set<Object> evictedFrom = new HashSet<>();
  private final Map<Object, Savepoint> savepoints = new IdentityHashMap<>(2);

  /** When the snapshot began. Null while each statement sees the newest rows. */
  private Long since;

  /** When the oldest row that it could put was read. */
  private Long readAt;

  /** It may put a row that was read before any write had locked it. */
  private boolean putsWhatItRead;

  private boolean written;
  private boolean readsAnew;
  private boolean isBeforeLoad;

  /** A load may have seen a change in memory, which only a write can have made true. */
  private boolean sawEdits;

  /** Something may have been undone unseen, so nothing that it read or put may be stored. */
  private volatile boolean doubtful;

  /** Says when a transaction has ended, if nothing tells us. */
  private BooleanSupplier isOver;

  private boolean polling;
  private volatile boolean ended;

  Followed(boolean readOnly) {
    this.readOnly = readOnly;
    core.writtenIf(this::hasWritten);
  }

  /** The changes around a method that commits by itself. They open at {@link #beforeCommit}. */
  public static Followed aroundMethod() {
    Followed changes = new Followed(false);
    changes.noteWrite();
    return changes;
  }

  /** For the puts of a method that has run with none of them open. Null if it read no row. */
  public static Followed afterMethod(Activity method) {
    Followed puts = new Followed(false);
    puts.readAt = Sessions.older(method.since, Sessions.firstUse());
    return puts.readAt == null ? null : puts;
  }

  /** Notes that its statements cannot be seen, and that it began at this time. */
  Followed unwatched(long began) {
    since = began;
    written = !readOnly;
    return this;
  }

  /** With no hook before its commit, each change opens at once. */
  static Followed withoutHook() {
    Followed transaction = new Followed(false);
    transaction.beforeCommit();
    return transaction;
  }

  /** One whose commits and rollbacks cannot be seen. Nothing that it loads is cached. */
  static Followed hidden(BooleanSupplier isOver) {
    Followed transaction = withoutHook().unwatched(Sessions.unknown());
    transaction.doubtful = true;
    transaction.isOver = isOver;
    return transaction;
  }

  /** What a read-only transaction changes, it changes somewhere that does not wait for it. */
  public boolean isReadOnly() {
    return readOnly;
  }

  /** The transaction, for a call to a cache that begins now. */
  Transaction forCall() {
    isBeforeLoad = true;
    return core;
  }

  /**
   * The core asks before a load and after it. Where nothing is flushed, what a loader does to its
   * entities is a part of its result.
   */
  private boolean hasWritten() {
    if (!isBeforeLoad && (written || readOnly)) {
      return written;
    }
    isBeforeLoad = false;
    Sessions.Memory memory = Sessions.memory(!readOnly);
    Long oldest = Sessions.older(since, memory.since());
    if (oldest != null) {
      core.viewSince(oldest).holdsConnection(true);
    }
    sawEdits |= !readOnly && memory.hasEdits();
    return written || memory.hasWritten() || !readOnly && (memory.hasEdits() || memory.isOpaque());
  }

  boolean hasRunAWrite() {
    return written;
  }

  boolean hasSnapshot() {
    return since != null;
  }

  void noteSnapshot(long time) {
    since = Sessions.older(since, time);
  }

  void takeSnapshotOf(Followed connections) {
    since = Sessions.older(since, connections.since);
    connections.since = null;
  }

  void noteWrite() {
    written = true;
  }

  void doubt() {
    doubtful = true;
    core.repeatsReads(false);
    noteRollback();
  }

  /** A method that undoes its writes may still return the rows, as after setRollbackOnly. */
  private void noteRollback() {
    Activity.noteRollback();
    if (written) {
      Scope.current().doNotCache();
    }
  }

  /** Being blind to others' commits counts only if all its statements are. */
  void noteStatement(long time, boolean repeatsReads) {
    readAt = Sessions.older(readAt, time);
    readsAnew |= !repeatsReads;
    core.holdsConnection(true).repeatsReads(!readsAnew && !doubtful);
  }

  /**
   * Notes an eviction or a put. It is run again after the commit, so that it can use what JPA sets
   * only when it flushes, such as a version.
   */
  public synchronized <T> T change(Supplier<T> change) {
    Savepoint start = core.savepoint();
    T opened = note(change);
    readAt = Sessions.older(Sessions.older(readAt, since), Sessions.firstUse());
    changes.add(new Noted(start, change));
    watchForEnd();
    return opened;
  }

  /** Notes that it puts the result of this method. */
  public void notePut(Activity method) {
    if (method.readsFirst) {
      putsWhatItRead = true;
      readAt = Sessions.older(readAt, method.since);
    }
  }

  /** Keeps the changes around a method open until this transaction, which it began, has ended. */
  public void adopt(Followed around) {
    after(true, () -> around.end(!doubtful));
    after(false, () -> around.end(false));
  }

  private void watchForEnd() {
    if (isOver != null && !polling) {
      polling = true;
      poll();
    }
  }

  /** Notes a change only once. */
  public <T> T note(Supplier<T> change) {
    return core.call(change);
  }

  /** A write that is no part of the changes, and follows them. */
  public synchronized void after(boolean commit, Runnable write) {
    (commit ? afterCommit : afterRollback).add(write);
    watchForEnd();
  }

  public synchronized void noteEviction(Object cache) {
    evictedFrom.add(cache);
  }

  public synchronized boolean hasEvictedFrom(Object cache) {
    return evictedFrom.contains(cache);
  }

  void savepoint(Object savepoint) {
    savepoints.put(savepoint, core.savepoint());
  }

  void release(Object savepoint) {
    savepoints.remove(savepoint);
  }

  void rollbackTo(Object savepoint) {
    if (Sessions.haveEntities()) {
      noteSnapshot(Sessions.unknown()); // They keep what has been undone.
    }
    Savepoint mark = savepoints.get(savepoint);
    if (mark == null) {
      doubt();
    } else {
      noteRollback();
      core.rollbackTo(mark);
      changes.removeIf(each -> each.start.step() >= mark.step());
    }
  }

  public void beforeCommit() {
    core.beforeCommit();
  }

  private void poll() {
    if (!isOver.getAsBoolean()) {
      SOON.execute(this::poll);
    } else {
      CompletableFuture.runAsync(() -> end(false));
    }
  }

  boolean hasEnded() {
    if (!ended && isOver != null && isOver.getAsBoolean()) {
      end(false);
    }
    return ended;
  }

  /**
   * Follows the database's commit or rollback. That is decided, so a fault of Redis is not thrown.
   *
   * @return the fault, or null
   */
  public Throwable end(boolean committed) {
    synchronized (this) {
      if (ended) {
        return null;
      }
      ended = true;
    }
    if (committed && !doubtful && (written || !sawEdits)) {
      changes.forEach(each -> logging(() -> core.repeat(each.start, each.change)));
      if ((!written || putsWhatItRead) && readAt != null) {
        core.putsReadAt(readAt);
      }
      core.commit();
    } else {
      core.rollback();
    }
    // The outcome of a hidden transaction is unknown, and most commit.
    (committed || isOver != null ? afterCommit : afterRollback).forEach(Followed::logging);
    return core.failure();
  }

  private static void logging(Runnable write) {
    try {
      write.run();
    } catch (RuntimeException e) {
      LOG.error("A cache could not be updated at the end of a transaction", e);
    }
  }
}
