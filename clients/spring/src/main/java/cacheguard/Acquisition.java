package cacheguard;

import cacheguard.Answer.Status;
import cacheguard.internal.Errors;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.function.Consumer;
import java.util.function.Supplier;

/** Takes one caller from a read that found nothing fresh to a value, a load or an error. */
final class Acquisition<V> {
  private static final int MOST_UNDECODABLE = 3;

  final CompletableFuture<Lookup<V>> result = new CompletableFuture<>();

  private final Store<?, V> store;
  private final Options options;
  private final Read read;
  private final long deadline;
  private final Supplier<V> fallback;
  private final Executor thread;
  private final boolean isReentrant;
  private String batch;
  private int undecodable;

  /** {@code thread} is that of a blocked caller, or null for an asynchronous one. */
  Acquisition(
      Store<?, V> store,
      Options options,
      Read read,
      long deadline,
      Supplier<V> fallback,
      Executor thread) {
    this.store = store;
    this.options = options;
    this.read = read;
    this.isReentrant = thread != null && RunningLoads.include(store.guard, read.key().array());
    this.deadline = isReentrant ? System.nanoTime() : deadline;
    this.fallback = fallback;
    this.thread = thread;
  }

  /** Goes on from the first read: nothing, a value that could not be decoded, or an error. */
  Acquisition<V> after(Answer first, Throwable error) {
    if (error == null) {
      join(store.guard.flights, first == null ? null : first.value());
    } else {
      failed(error);
    }
    return this;
  }

  /** Waits for a key on behalf of a batch, which itself deals with a failure of Redis. */
  Acquisition<V> inBatch(String id, byte[] unwanted) {
    batch = id;
    join(store.guard.flights, unwanted);
    return this;
  }

  private void join(Caller.Arbiter arbiter, byte[] unwanted) {
    enter(caller -> arbiter.join(List.of(caller)), unwanted);
  }

  private void enter(Consumer<Caller> queue, byte[] unwanted) {
    Caller caller = store.guard.enrol(new Caller(read, deadline, options.maxLoad, batch));
    caller.undecodable = unwanted;
    result.whenComplete((lookup, error) -> caller.cancel(false));
    caller.whenComplete(
        (outcome, error) -> executorFor(outcome).execute(() -> settle(caller, outcome, error)));
    if (!caller.isDone()) {
      queue.accept(caller);
    }
  }

  /** A loader or a fallback may block, so it gets a thread of its own. */
  private Executor executorFor(Caller.Result outcome) {
    if (thread != null) {
      return thread;
    }
    boolean mayBlock =
        outcome != null
            && (outcome.lock() != null || fallback != null && outcome.answer().isRefusal());
    return mayBlock ? store.guard.threads::load : store.guard.threads::reply;
  }

  private void settle(Caller caller, Caller.Result outcome, Throwable error) {
    try {
      if (!result.isDone()) {
        caller.reportWait(store.events);
        if (error != null) {
          failed(error);
        } else if (answered(outcome)) {
          return;
        }
      }
    } catch (RuntimeException | Error e) {
      result.completeExceptionally(e);
    }
    if (outcome != null && outcome.lock() != null) {
      outcome.lock().release(Ending.CANCEL, null);
    }
  }

  /** Says whether the caller was given the outcome. */
  private boolean answered(Caller.Result outcome) {
    Answer answer = outcome.answer();
    if (isReentrant && answer.status() == Status.BUSY) {
      throw new IllegalStateException(
          "A loader of cache '" + store.name + "' asks for its own key, and would wait for itself");
    }
    if (answer.isRefusal()) {
      store.events.shed();
      if (fallback == null) {
        throw store.shed(answer);
      }
      return result.complete(Lookup.of(fallback.get()));
    }
    Lookup<V> lookup = lookup(store, options, read, outcome);
    if (lookup != null) {
      return result.complete(lookup);
    }
    if (answer.status() == Status.SHARED || ++undecodable == MOST_UNDECODABLE) {
      throw new IllegalStateException(
          "The codec of cache '" + store.name + "' cannot decode what is loaded: see the log");
    }
    join(store.guard.flights, answer.value());
    return false;
  }

  /** Null if there is no lock, and a value that cannot be decoded. */
  static <V> Lookup<V> lookup(
      Store<?, V> store, Options options, Read read, Caller.Result outcome) {
    Answer answer = outcome.answer();
    Load<V> load =
        outcome.lock() == null
            ? null
            : new Load<>(store, options, read.key().array(), outcome.lock(), answer.floor());
    Lookup<V> served = answer.status() == Status.MISS ? null : store.serve(answer, load);
    if (served != null || load == null) {
      return served;
    }
    store.events.miss();
    return new Lookup<>(store, false, null, false, load);
  }

  private void failed(Throwable error) {
    Throwable cause = Errors.unwrap(error);
    if (batch == null
        && !(cause instanceof LoadException)
        && store.canDoWithout(read.key().array(), cause)) {
      if (thread != null && !isReentrant && RunningLoads.include(store)) {
        enter(store.direct::joinNested, null);
      } else {
        join(store.direct, null);
      }
    } else {
      result.completeExceptionally(cause);
    }
  }
}
