package cacheguard;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import cacheguard.base.Bytes;
import cacheguard.base.Futures;
import cacheguard.commands.Payload;
import cacheguard.commands.Read;
import cacheguard.loads.Lock;
import cacheguard.loads.Lock.Outcome;
import java.time.Duration;
import java.util.Collection;
import java.util.OptionalLong;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;

/**
 * The load of one key. Its lock is renewed until it ends, which whoever acquired it must see to, in
 * one of the ways below. The first ending counts, and later ones do nothing.
 *
 * <p>The futures complete on the client's event loop. They do not fail when Redis does, which is
 * logged: once the loader has run, its outcome matters more to the caller.
 */
public final class Load<V> implements LoadContext {
  final Lock lock;
  private final Store<?, V> store;
  private final Long floor;
  private final Transaction transaction;
  private final long start = System.nanoTime();
  private volatile Options options;
  private volatile boolean vetoed;
  private volatile boolean skipped;

  /** False for a load that never ran, or that is reported as part of a batch. */
  volatile boolean isReported;

  /** Whether its result may go into that of a load around it. Known once it has ended. */
  volatile boolean isFresh;

  Load(Store<?, V> store, Options options, Lock lock, Long floor, Transaction transaction) {
    this.store = store;
    this.options = options;
    this.lock = lock;
    this.floor = floor;
    this.transaction = transaction;
  }

  @Override
  public OptionalLong floor() {
    return floor == null ? OptionalLong.empty() : OptionalLong.of(floor);
  }

  @Override
  public Load<V> tags(Collection<String> tags) {
    return amend(() -> options.tags(tags));
  }

  @Override
  public Load<V> version(long version) {
    return amend(() -> options.version(version));
  }

  @Override
  public Load<V> ttl(Duration ttl) {
    return amend(() -> options.ttl(ttl));
  }

  @Override
  public Load<V> nullTtl(Duration ttl) {
    return amend(() -> options.nullTtl(ttl));
  }

  @Override
  public Load<V> doNotCache() {
    vetoed = true;
    return this;
  }

  @Override
  public Load<V> doNotStore() {
    skipped = true;
    return this;
  }

  /** A bad argument is the application's mistake, and must not count against the database. */
  private Load<V> amend(Supplier<Options> changed) {
    try {
      options = changed.get();
      return this;
    } catch (IllegalArgumentException e) {
      vetoed = true;
      throw e;
    }
  }

  /**
   * Stores the value, or for null that there is no such row, and gives it to those who share the
   * load. If the caller's transaction has written, it is stored after the commit. The future fails
   * only on a mistake: the codec cannot take the value, or the module is too old.
   */
  public CompletableFuture<Void> fill(V value) {
    if (vetoed || skipped) {
      isFresh = !vetoed;
      return pass();
    }
    Payload payload;
    boolean isWritten;
    try {
      payload = store.payload(value, options);
      isWritten = transaction != null && transaction.hasWritten();
    } catch (RuntimeException | Error e) {
      return pass().thenCompose(passed -> failedFuture(e));
    }
    if (!close(Ending.FILL)) {
      return completedFuture(null);
    }
    if (!isWritten) {
      return send(lock, payload);
    }
    if (transaction.isSession) { // What it has written is committed already.
      return lock.release(Outcome.APART, "PASS")
          .thenCompose(passed -> fillAfterCommit(payload))
          .thenApply(sent -> null);
    }
    // A load around this one is in the same transaction, or goes on only once that has ended.
    isFresh =
        transaction.defer(
            store.engine.outbox, lock.read.key(), payload.value(), () -> fillAfterCommit(payload));
    return lock.release(Outcome.APART, "PASS");
  }

  private CompletableFuture<?> fillAfterCommit(Payload payload) {
    Bytes key = lock.read.key();
    if (System.nanoTime() - lock.view > Read.LONGEST_LAG || store.isOutdated(key, null)) {
      return completedFuture(null);
    }
    return store
        .engine
        .lines
        .tryLock(key, lock.view, options.maxLoad)
        .thenCompose(won -> won == null ? completedFuture(null) : send(won, payload))
        .exceptionally(this::notStored);
  }

  private CompletableFuture<Void> send(Lock under, Payload payload) {
    return under
        .fill(payload)
        .handle(
            (stored, error) -> {
              if (Futures.unwrap(error) instanceof ModuleException mistake) {
                throw mistake;
              }
              isFresh = error == null && stored;
              return error == null ? null : notStored(error);
            });
  }

  private Void notStored(Throwable error) {
    store.engine.outages.note(lock.read.key(), error);
    store.events.error("could not store a value", error);
    return null;
  }

  /** The result or the exception is not to be cached. The other callers load side by side. */
  public CompletableFuture<Void> pass() {
    return end(Ending.PASS, Outcome.APART, "PASS");
  }

  /** The database failed. Those who share the load get the error. */
  public CompletableFuture<Void> fail(Throwable error) {
    return fail(error, new Outcome(null, null, error));
  }

  private CompletableFuture<Void> fail(Throwable error, Outcome forSharers) {
    if (isReported && lock.isOpen()) {
      store.events.error(error);
    }
    return options.backoff == null
        ? end(Ending.FAIL, forSharers, "FAILED", 0, "PASS")
        : end(Ending.FAIL, forSharers, "FAILED", options.backoff);
  }

  /** The caller's own deadline passed. A gate counts a failure, and another caller loads. */
  public CompletableFuture<Void> deadline() {
    return end(Ending.DEADLINE, Outcome.TOGETHER, "FAILED", 0);
  }

  /** The caller gave up, or never started the loader. Another caller loads. */
  public CompletableFuture<Void> cancel() {
    return end(Ending.CANCEL, Outcome.TOGETHER);
  }

  /** Ends the load as the loader's exception calls for, and says whether that is a failure. */
  CompletableFuture<Boolean> threw(Throwable error) {
    if (Thread.currentThread().isInterrupted() || isCancellation(error)) {
      return cancel().thenApply(ended -> false);
    }
    if (vetoed) {
      return pass().thenApply(ended -> false);
    }
    // Uncommitted rows may be the cause, and must decide nothing for other callers.
    boolean isWritten = transaction != null && transaction.hasWritten();
    if (isAnswer(error)) {
      return end(Ending.PASS, Outcome.APART, "PASS", isWritten ? null : "DROP")
          .thenApply(ended -> false);
    }
    return (isWritten ? fail(error, Outcome.APART) : fail(error)).thenApply(ended -> true);
  }

  private boolean isAnswer(Throwable error) {
    try {
      return options.isAnswer(error);
    } catch (RuntimeException e) {
      store.events.warn("has an answerIf or a failureIf that failed", e);
      return false;
    }
  }

  private static boolean isCancellation(Throwable error) {
    return Futures.causes(error)
        .anyMatch(e -> e instanceof InterruptedException || e instanceof CancellationException);
  }

  private CompletableFuture<Void> end(Ending ending, Outcome forSharers, Object... words) {
    return close(ending) ? lock.release(forSharers, words) : completedFuture(null);
  }

  private boolean close(Ending ending) {
    boolean first = lock.isOpen();
    if (first && isReported) {
      store.events.load(start, ending);
    }
    return first;
  }
}
