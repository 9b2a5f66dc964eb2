package cacheguard;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import cacheguard.base.Bytes;
import cacheguard.base.Futures;
import cacheguard.changes.Change;
import cacheguard.changes.Changes;
import cacheguard.changes.Outbox;
import cacheguard.commands.Answer;
import cacheguard.loads.View;
import cacheguard.loads.View.Connected;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BooleanSupplier;
import java.util.function.Function;
import java.util.function.Supplier;

/**
 * A database transaction, as all the caches in the process see it. Their loads are fenced by its
 * view, and their evictions and puts wait for its end. An application wraps its own in {@link
 * #run}; a framework calls {@link #begin}, and the methods that follow that.
 *
 * <pre>{@code
 * Transaction.run(() -> database.inTransaction(() -> {
 *   database.update(product);
 *   return products.evict(product.id());
 * }));
 * }</pre>
 */
public final class Transaction {
  private static final ThreadLocal<Transaction> BOUND = new ThreadLocal<>();

  /** Begins and commits a database transaction. If it throws, it has rolled that back. */
  @FunctionalInterface
  public interface Body<T, E extends Exception> {
    T run() throws E;
  }

  /** A place to roll back to. */
  public record Savepoint(long step) {}

  /** Whether it never was a transaction, and so has nothing to roll back. */
  final boolean isSession;

  private final Map<Outbox, Changes> changes = new ConcurrentHashMap<>();
  private volatile boolean active;
  private volatile Connected connected;
  private volatile Long viewSince;
  private volatile Long putsReadAt;
  private volatile boolean written;
  private volatile boolean repeatsReads;
  private volatile BooleanSupplier writtenIf = () -> false;
  private volatile Throwable failure;
  private boolean opensAtOnce;
  private long steps;

  /** The calls inside it that are running, and its own outcome if that waits for them. */
  private int nested;

  private Boolean outcome;

  private Transaction(boolean active) {
    this.active = active;
    this.isSession = !active;
    this.connected = active ? Connected.PERHAPS : Connected.NO;
  }

  /**
   * Runs a transaction that may write. What it loads is stored only after its commit. A call inside
   * another is a savepoint.
   */
  public static <T, E extends Exception> T run(Body<T, E> body) throws E {
    return run(false, body);
  }

  /** The same for one that writes nothing before it evicts or puts, and so can share its loads. */
  public static <T, E extends Exception> T runReadOnly(Body<T, E> body) throws E {
    return run(true, body);
  }

  private static <T, E extends Exception> T run(boolean readOnly, Body<T, E> body) throws E {
    Transaction transaction = enter(readOnly);
    Function<Boolean, CompletableFuture<Void>> end = transaction.ending();
    boolean committed = false;
    try {
      T result = within(transaction, body);
      committed = true;
      return result;
    } finally {
      end.apply(committed).join();
    }
  }

  /** The same for a body that gives a future. Its later stages find it through a {@link Scope}. */
  public static <T> CompletableFuture<T> runAsync(
      boolean readOnly, Callable<? extends CompletionStage<T>> body) {
    Transaction transaction = enter(readOnly);
    Function<Boolean, CompletableFuture<Void>> end = transaction.ending();
    CompletableFuture<T> running;
    try {
      running = within(transaction, body::call).toCompletableFuture();
    } catch (Exception | Error e) {
      running = failedFuture(e);
    }
    CompletableFuture<T> ran = running;
    return ran.handle((result, error) -> error == null).thenCompose(end).thenCompose(ended -> ran);
  }

  private static Transaction enter(boolean readOnly) {
    Transaction transaction = BOUND.get();
    if (transaction == null || !transaction.join()) {
      transaction = begin().viewSince(System.nanoTime());
      transaction.opensAtOnce = true;
    }
    return readOnly ? transaction : transaction.markWritten();
  }

  /** What to do when the call that has just entered returns, with true, or throws. */
  private Function<Boolean, CompletableFuture<Void>> ending() {
    if (BOUND.get() != this) {
      return this::end;
    }
    Savepoint savepoint = savepoint();
    return returned -> {
      if (!returned) {
        rollbackTo(savepoint);
      }
      return leave();
    };
  }

  private synchronized boolean join() {
    nested += active ? 1 : 0;
    return active;
  }

  /** A call that has outlived the outermost, on another thread, had its own commit to wait for. */
  private synchronized CompletableFuture<Void> leave() {
    return --nested == 0 && outcome != null ? end(outcome) : completedFuture(null);
  }

  static Transaction bound() {
    return BOUND.get();
  }

  static <T, E extends Exception> T within(Transaction transaction, Body<T, E> body) throws E {
    Transaction outer = BOUND.get();
    BOUND.set(transaction);
    try {
      return body.run();
    } finally {
      BOUND.set(outer);
    }
  }

  /** A transaction for a framework to end. It may hold a connection, and has no view or write. */
  public static Transaction begin() {
    return new Transaction(true);
  }

  /** No transaction, but a session that may remember rows. Its changes are made at once. */
  public static Transaction session() {
    return new Transaction(false);
  }

  /** When its view began, by {@link System#nanoTime}. With none, each load has a new view. */
  public Transaction viewSince(long time) {
    viewSince = time;
    return this;
  }

  public Transaction holdsConnection(boolean holds) {
    connected = holds ? Connected.YES : Connected.NO;
    return this;
  }

  /**
   * Whether others' commits are hidden from it, as at {@code REPEATABLE READ}. A row that it loads
   * after a write is then as good as a hit to it, until it changes that key.
   */
  public Transaction repeatsReads(boolean repeats) {
    repeatsReads = repeats;
    return this;
  }

  /**
   * Says that no lock of the database's has kept its puts' rows current since this time. So each is
   * stored only if its key has not changed since.
   */
  public Transaction putsReadAt(long time) {
    putsReadAt = time;
    return this;
  }

  public Transaction markWritten() {
    written = true;
    return this;
  }

  /** Is asked before a load, ahead of the view, and again when the load ends. */
  public Transaction writtenIf(BooleanSupplier test) {
    writtenIf = requireNonNull(test);
    return this;
  }

  /** Has the calls that this thread makes meanwhile belong to this transaction. */
  public <T> T call(Supplier<T> calls) {
    return within(this, calls::get);
  }

  public synchronized Savepoint savepoint() {
    return new Savepoint(steps);
  }

  /** The puts since then become evictions, and what was loaded since then is not stored. */
  public void rollbackTo(Savepoint savepoint) {
    changes.values().forEach(each -> each.rollbackAfter(savepoint.step));
  }

  /** Makes changes again, just before {@link #commit}. Those that came after them still prevail. */
  public synchronized void repeat(Savepoint start, Supplier<?> calls) {
    long last = steps;
    steps = start.step;
    try {
      call(calls);
    } finally {
      steps = Math.max(last, steps);
    }
  }

  /** Opens the changes, in one round trip, and from now on each at once. It never throws. */
  public void beforeCommit() {
    synchronized (this) {
      opensAtOnce = true;
    }
    Futures.settled(changes.values().stream().map(Changes::open).toList()).join();
  }

  /** Follows the database's commit. It never throws, and leaves a session with the same view. */
  public void commit() {
    end(true).join();
  }

  /** The same after a rollback, or an unknown outcome. */
  public void rollback() {
    end(false).join();
  }

  private synchronized CompletableFuture<Void> end(boolean committed) {
    if (nested > 0) {
      outcome = committed;
      return completedFuture(null);
    }
    active = false;
    connected = Connected.NO;
    List<CompletableFuture<Void>> ends =
        changes.values().stream().map(each -> each.end(committed, putsReadAt)).toList();
    changes.clear();
    return Futures.all(ends)
        .handle(
            (done, error) -> {
              failure = error == null ? failure : Futures.unwrap(error);
              return null;
            });
  }

  /** Why a change could not be closed at the end, or null. The outbox sends it again. */
  public Throwable failure() {
    return failure;
  }

  boolean isActive() {
    return active;
  }

  boolean hasWritten() {
    // Asked even if that is known, since a framework may date the view only now.
    if (writtenIf.getAsBoolean()) {
      written = true;
    }
    return written;
  }

  /** The view of a call that began at this time. */
  View view(long began, long lag) {
    return new View(began, viewSince, lag, connected);
  }

  boolean hasChanged(Outbox outbox, Bytes key) {
    Changes own = changes.get(outbox);
    return own != null && own.include(key);
  }

  /** A row that it has loaded, and need not load again, or null. */
  Answer recall(Outbox outbox, Bytes key) {
    Changes own = repeatsReads ? changes.get(outbox) : null;
    return own == null ? null : own.deferred(key);
  }

  /** Gives null if there is no commit to wait for. */
  synchronized CompletableFuture<?> add(Outbox outbox, Change change) {
    if (!active) {
      return null;
    }
    written = true;
    Changes own = changes.computeIfAbsent(outbox, Changes::new);
    own.add(++steps, change);
    // A put's row is old if another writer commits before it is stored, which only OPEN can tell.
    return opensAtOnce || change.put() != null ? own.open(change) : completedFuture(null);
  }

  /** Says whether there is a commit for the fill to follow. */
  synchronized boolean defer(
      Outbox outbox, Bytes key, byte[] value, Supplier<CompletableFuture<?>> fill) {
    if (active) {
      changes.computeIfAbsent(outbox, Changes::new).defer(++steps, key, value, fill);
    }
    return active;
  }
}
