package cacheguard;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import cacheguard.internal.Errors;
import cacheguard.internal.Request;
import java.time.Duration;
import java.util.Collection;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.OptionalLong;
import java.util.Set;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Supplier;

/**
 * A load that its caller runs itself. The lock is renewed until the caller ends the load, which it
 * must do in one of the ways below. The first ending counts, and later ones do nothing.
 *
 * <p>The futures complete on Lettuce's event loop. They do not fail when Redis does, which is
 * logged: once the loader has run, its outcome matters more to the caller.
 */
public final class Load<V> implements LoadContext {
  final byte[] key;
  private final Store<?, V> store;
  private final Lock lock;
  private final Long floor;
  private final long start = System.nanoTime();
  private final AtomicBoolean toReport = new AtomicBoolean(true);
  private volatile Options options;
  private volatile boolean vetoed;
  private volatile boolean deferred;

  /** The fill that {@link #defer} has held back. */
  private volatile Supplier<CompletableFuture<Void>> heldBack;

  Load(Store<?, V> store, Options options, byte[] key, Lock lock, Long floor) {
    this.store = store;
    this.options = options;
    this.key = key;
    this.lock = lock;
    this.floor = floor;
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
   * load. The future fails only on a mistake: the codec cannot take the value, or the module is too
   * old for its tags or version.
   */
  public CompletableFuture<Void> fill(V value) {
    if (vetoed) {
      return pass();
    }
    byte[] bytes;
    Request write;
    try {
      bytes = store.encode(value);
      write = store.guard.commands.writing(key, bytes, options);
    } catch (RuntimeException | Error e) {
      return pass().thenCompose(passed -> failedFuture(e));
    }
    report(Ending.FILL);
    if (deferred) {
      heldBack = () -> send(bytes, write);
      return completedFuture(null);
    }
    return send(bytes, write);
  }

  /**
   * Has {@link #fill} only encode the value, for a row that is not committed yet. The load stays
   * open, until {@link #commit} or any other ending.
   */
  public Load<V> defer() {
    deferred = true;
    return this;
  }

  /**
   * Sends the deferred fill, if there is one. It may follow {@link #pass}, which lets other callers
   * load meanwhile: the token is good for as long as nobody writes or evicts the key.
   */
  public CompletableFuture<Void> commit() {
    Supplier<CompletableFuture<Void>> fill = heldBack;
    heldBack = null;
    return fill == null ? cancel() : fill.get();
  }

  /** Its caller has left, which ends the load unless the result has come and is held back. */
  void abandon(Ending ending) {
    if (heldBack == null) {
      end(ending, null);
    }
  }

  private CompletableFuture<Void> send(byte[] bytes, Request write) {
    return lock.fill(bytes, write, deferred)
        .thenAccept(
            stored -> {
              if (stored) {
                store.events.put();
              }
            })
        .exceptionallyCompose(
            error -> {
              if (Errors.unwrap(error) instanceof ModuleException) {
                return failedFuture(error);
              }
              store.guard.outages.note(key, error);
              store.events.error("could not store a value", error);
              return completedFuture(null);
            });
  }

  /** The result or the exception is not to be cached. The other callers load side by side. */
  public CompletableFuture<Void> pass() {
    return end(Ending.PASS, null);
  }

  /** The database failed. The key backs off, and those who share the load get the error. */
  public CompletableFuture<Void> fail(Throwable error) {
    return end(Ending.FAIL, error);
  }

  /** The caller's own deadline passed. A gate counts a failure, and another caller loads. */
  public CompletableFuture<Void> deadline() {
    return end(Ending.DEADLINE, null);
  }

  /** The caller gave up, or never started the loader. Another caller loads. */
  public CompletableFuture<Void> cancel() {
    return end(Ending.CANCEL, null);
  }

  /**
   * Ends the load as the loader's exception calls for, and says how: cancelled for an interrupt or
   * a cancellation, else failed or passed according to {@link Options#failureIf}.
   */
  public CompletableFuture<Ending> threw(Throwable error) {
    Ending ending = endingFor(Errors.unwrap(error));
    return end(ending, Errors.unwrap(error)).thenApply(ended -> ending);
  }

  private Ending endingFor(Throwable error) {
    if (Thread.currentThread().isInterrupted() || isCancellation(error)) {
      return Ending.CANCEL;
    }
    try {
      return !vetoed && options.isFailure.test(error) ? Ending.FAIL : Ending.PASS;
    } catch (RuntimeException e) {
      store.events.warn("has a failureIf that failed", e);
      return Ending.FAIL;
    }
  }

  private static boolean isCancellation(Throwable error) {
    Set<Throwable> seen = Collections.newSetFromMap(new IdentityHashMap<>());
    for (Throwable cause = error; cause != null && seen.add(cause); cause = cause.getCause()) {
      if (cause instanceof InterruptedException || cause instanceof CancellationException) {
        return true;
      }
    }
    return false;
  }

  CompletableFuture<Void> end(Ending ending, Throwable error) {
    if (report(ending) && ending == Ending.FAIL) {
      store.events.error(error);
    }
    return lock.release(ending, error);
  }

  /** For a load that never ran, or that is reported as part of a batch. */
  Load<V> unreported() {
    toReport.set(false);
    return this;
  }

  private boolean report(Ending ending) {
    boolean first = toReport.getAndSet(false);
    if (first) {
      store.events.load(start, ending);
    }
    return first;
  }
}
