package cacheguard;

import cacheguard.base.Bytes;
import cacheguard.base.Futures;
import cacheguard.commands.Answer;
import cacheguard.commands.Answer.Status;
import cacheguard.commands.Read;
import cacheguard.loads.Caller;
import cacheguard.loads.Caller.Way;
import cacheguard.loads.Lock.Outcome;
import cacheguard.loads.Terms;
import java.util.concurrent.CompletableFuture;

/** One key of a fetch, and what each answer makes of it. */
final class Want<K, V> {
  private static final int MOST_UNDECODABLE = 3;

  enum State {
    UNREAD,
    /** It needs a place in a line. */
    MISSED,
    LOADING,
    SHED,
    DONE
  }

  final K key;
  final Bytes name;

  State state = State.UNREAD;
  Way way;
  Object value;
  Throwable error;
  boolean isStale;

  /** Whether its value is not what the cache holds as fresh. */
  boolean isTainted;

  /**
   * Whether it loads because Redis has failed, or may hold an old value. Such loads are limited.
   */
  boolean isLimited;

  volatile Load<V> load;

  private final Plan<K, V> plan;
  private final Store<K, V> store;
  private final Transaction transaction;
  private final boolean isInBatch;
  private Read read;
  private boolean hasSkippedFresh;
  private byte[] undecodable;
  private int discards;
  private volatile Caller caller;

  Want(Plan<K, V> plan, Transaction transaction, K key, boolean isInBatch) {
    this.plan = plan;
    this.store = plan.store();
    this.transaction = transaction;
    this.key = key;
    this.isInBatch = isInBatch;
    way = isInBatch ? Way.ONCE : Way.WAIT;
    name = store.key(key);
    value = store.local(name, transaction);
    if (value != Store.NOTHING) {
      state = State.DONE;
      return;
    }
    read = plan.read(key, name);
    if (store.isOutdated(name, transaction) || store.isDown(name)) {
      loadDirectly(true);
    }
  }

  @SuppressWarnings("unchecked")
  V value() {
    return (V) value;
  }

  Lookup<V> lookup() {
    return Lookup.of(value, isStale, handOver());
  }

  void skipFresh() {
    hasSkippedFresh = true;
    state = State.MISSED;
  }

  private void loadDirectly(boolean limited) {
    state = State.MISSED;
    read = Read.direct(name);
    isLimited = limited && store.directLoads != null;
  }

  /** Has it load with no token, and for nobody else. */
  void loadAlone(boolean limited) {
    loadDirectly(limited);
    way = Way.ALONE;
  }

  /** Says whether Redis has answered that it has nothing to serve. */
  boolean takeFresh(CompletableFuture<Answer> reply) {
    state = State.MISSED;
    if (reply.isCompletedExceptionally()) {
      readFailed(Futures.errorOf(reply));
    } else if (reply.join() != null) {
      serve(reply.join());
    } else {
      return true;
    }
    return false;
  }

  /** Says whether it has been served a row that its transaction loaded earlier. */
  boolean recall() {
    Answer own = transaction == null ? null : transaction.recall(store.engine.outbox, name);
    if (own != null) {
      serve(own.copy());
    }
    return own != null;
  }

  Caller join(Terms terms) {
    caller = new Caller(read, way, terms, undecodable);
    store.engine.lines.join(caller);
    return caller;
  }

  /** Takes what it has left its line with. */
  void takeOutcome() {
    if (caller.waitingSince != 0) {
      store.events.waited(caller.waitingSince);
    }
    if (caller.isCompletedExceptionally()) {
      readFailed(Futures.errorOf(caller));
      return;
    }
    Outcome got = caller.join();
    if (got.loadError() != null) {
      end(LoadException.forCaller(got.loadError()));
    } else if (got.lock() != null) {
      hold(got);
    } else if (got == Outcome.APART) {
      way = Way.ALONE;
    } else if (got.answer().status() == Status.BUSY && !caller.terms.isShed()) {
      way = Way.WAIT;
    } else if (got.answer().status() == Status.BUSY || got.answer().status() == Status.SHED) {
      shed(got.answer());
    } else {
      serve(got.answer().copy());
    }
  }

  private void readFailed(Throwable cause) {
    if (hasSkippedFresh && store.engine.server.faults.isReply(cause, "")) {
      hasSkippedFresh = false;
      state = State.UNREAD; // A server that refuses a locking read may still serve a hit.
    } else if (store.canDoWithout(name, cause)) {
      loadDirectly(true);
    } else {
      end(cause);
    }
  }

  private void serve(Answer answer) {
    value = store.serve(answer);
    if (value != Store.NOTHING) {
      state = State.DONE;
      isStale = answer.status() == Status.STALE;
      isTainted = isStale || answer.isUnstored();
      if (!isInBatch && answer.status() != Status.SHARED) {
        store.count(answer.status() == Status.ABSENT);
      }
    } else if (answer.status() == Status.SHARED || ++discards > MOST_UNDECODABLE) {
      String message = "The codec of cache '%s' cannot decode what is loaded: see the log";
      end(new IllegalStateException(message.formatted(store.name)));
    } else {
      undecodable = answer.value();
    }
  }

  void shed(Answer refusal) {
    store.events.tell(Listener::shed);
    state = State.SHED;
    isTainted = plan.fallback() != null;
    if (plan.fallback() == null) {
      String reason = refusal.status() == Status.BUSY ? "is still loading" : "is shedding loads";
      end(store.engine.shedException.apply("Cache '" + store.name + "' " + reason, refusal.ttl()));
    }
  }

  private void hold(Outcome got) {
    if (got.answer().status() != Status.MISS) {
      value = store.serve(got.answer().copy());
      isTainted = isStale = got.answer().status() == Status.STALE;
    }
    if (value == Store.NOTHING) {
      store.events.tell(Listener::miss);
    }
    if (!isInBatch) {
      store.count(true);
    }
    state = State.LOADING;
    load = new Load<>(store, plan.options(), got.lock(), got.answer().floor(), transaction);
  }

  /** Takes the loader's row, once its load has ended. */
  void loaded(V row) {
    value = row;
    isTainted = !load.isFresh;
    end(null);
    if (row == null && plan.guard() != null) {
      plan.guard().checkSource();
    }
  }

  /** The same for its error. After a failure, an old value may stand in. */
  void threw(Throwable cause, boolean isFailure) {
    if (isFailure && value != Store.NOTHING && !(cause instanceof Error)) {
      store.events.warn("serves its old value, as the refresh failed", cause);
      isTainted = true;
      end(null);
    } else {
      end(LoadException.forCaller(cause));
    }
  }

  /** Gives up its load, which another must now end. */
  Load<V> handOver() {
    Load<V> own = load;
    end(null);
    return own;
  }

  private void end(Throwable cause) {
    state = State.DONE;
    error = cause;
    caller = null;
    load = null;
  }

  /** Gives back its place or its load. It may run on any thread, and more than once. */
  void abandon(boolean isDeadline) {
    Caller place = caller;
    Load<V> held = load;
    if (held != null && isDeadline) {
      held.deadline();
    } else if (held != null) {
      held.cancel();
    } else if (place != null) {
      place.leave();
    }
  }
}
