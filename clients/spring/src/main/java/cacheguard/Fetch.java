package cacheguard;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import cacheguard.base.Bytes;
import cacheguard.base.CallerThread;
import cacheguard.base.Futures;
import cacheguard.commands.Answer;
import cacheguard.commands.Answer.Status;
import cacheguard.commands.Read;
import cacheguard.loads.Caller;
import cacheguard.loads.Caller.Way;
import cacheguard.loads.Lock;
import cacheguard.loads.View;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Function;

/**
 * One call of {@code get}, {@code getAll} or {@code acquire}, blocking or not.
 *
 * <p>After the hits it goes in rounds: read each key that is left, and load those that it wins in
 * one query. It waits for one key only, at the start of a round, when it holds no lock. So two
 * batches cannot wait for each other, and keys that come free together make one query. Its steps
 * run one after another.
 */
final class Fetch<K, V, R> {
  private static final int MOST_UNDECODABLE = 3;

  private enum State {
    UNREAD,
    BUSY,
    /** Redis has failed, or may hold an old value. */
    DIRECT,
    LOADING,
    SHED,
    DONE
  }

  /** One key of the call. */
  static final class Want<K, V> {
    final K key;
    private Bytes name;
    private Read read;
    private State state = State.UNREAD;
    private Object value = Store.NOTHING;
    private boolean isStale;
    private byte[] undecodable;
    private int discards;
    private volatile Caller caller;
    private volatile Load<V> load;

    private Want(K key) {
      this.key = key;
    }

    @SuppressWarnings("unchecked")
    V value() {
      return (V) value;
    }

    Lookup<V> lookup() {
      return Lookup.of(value, isStale, load);
    }
  }

  private final CompletableFuture<R> result = new CompletableFuture<>();
  private final List<Want<K, V>> wants = new ArrayList<>(1);
  private final long began = System.nanoTime();
  private final Transaction bound = Transaction.bound();
  private final Nesting outer = Nesting.innermost();
  private final Plan<K, V> plan;
  private final Store<K, V> store;
  private final Engine engine;
  private final Options options;
  private final Transaction transaction;
  private final Query.Source<K, V> source;
  private final Function<List<Want<K, V>>, R> finisher;

  /** That of a blocked caller, or null for an asynchronous one. */
  private CallerThread thread;

  private boolean isBatch;
  private View view;
  private boolean loadsAlone;
  private boolean hasSkippedFresh;
  private long deadline;
  private Throwable error;
  private volatile Query<K, V> query;
  private boolean needsSlot;
  private final AtomicReference<CompletableFuture<Boolean>> slot = new AtomicReference<>();

  /** With no source it stops at the load, which the finisher hands to the caller. */
  Fetch(
      Plan<K, V> plan,
      Transaction transaction,
      Query.Source<K, V> source,
      Function<List<Want<K, V>>, R> finisher) {
    this.plan = plan;
    this.store = plan.store();
    this.engine = store.engine;
    this.options = plan.options();
    this.transaction = transaction;
    this.source = source;
    this.finisher = finisher;
    this.deadline = began + options.maxWait.toNanos();
  }

  /** For a key that has no local copy. */
  static <K, V> Fetch<K, V, V> one(
      Plan<K, V> plan, Transaction transaction, K key, Query.Source<K, V> source) {
    Fetch<K, V, V> fetch = new Fetch<>(plan, transaction, source, wants -> wants.get(0).value());
    fetch.add(key, Store.NOTHING);
    return fetch;
  }

  Fetch<K, V, R> of(Iterable<? extends K> keys, boolean asBatch) {
    isBatch = asBatch;
    Set<K> seen = new HashSet<>();
    for (K key : keys) {
      if (seen.add(key)) {
        add(key, store.local(key, transaction));
      }
    }
    return this;
  }

  private void add(K key, Object copy) {
    Want<K, V> want = new Want<>(key);
    wants.add(want);
    if (copy != Store.NOTHING) {
      want.value = copy;
      want.state = State.DONE;
      return;
    }
    want.name = store.key(key);
    if (outer != null && outer.isLoading(engine, want.name)) {
      throw new IllegalStateException(
          "A loader of cache '%s' asks for its own key, %s, and would wait for itself"
              .formatted(store.name, Bytes.text(want.name.array())));
    }
    want.read = plan.read(key, want.name);
    Answer own = transaction == null ? null : transaction.recall(engine.outbox, want.name);
    if (own != null) {
      serve(want, own.copyWithoutToken());
    }
    if (store.isOutdated(want.name, transaction) || store.isDown(want.name)) {
      want.state = State.DIRECT;
    }
  }

  /** Runs the steps on this thread, so that loaders and codecs see the caller's context. */
  R await() {
    thread = new CallerThread();
    step(this::start);
    return thread.await(result);
  }

  CompletableFuture<R> async() {
    learnView(); // Only the caller's thread can tell.
    step(this::start);
    return result;
  }

  private void learnView() {
    if (view == null) {
      long lag = options.lag.toNanos();
      boolean isWritten = transaction != null && transaction.hasWritten();
      view =
          transaction == null ? new View(began, false, lag, false) : transaction.view(began, lag);
      loadsAlone = isWritten || began - view.ofLoadAt(began) > Read.LONGEST_LAG;
    }
  }

  private void start() {
    if (!isBatch && store.missesOften()) {
      learnView();
      hasSkippedFresh = !loadsAlone;
    }
    if (hasSkippedFresh) {
      beginRounds();
    } else {
      readFresh();
    }
  }

  private void readFresh() {
    List<Want<K, V>> unread = all(State.UNREAD);
    List<CompletableFuture<Answer>> answers = new ArrayList<>(unread.size());
    if (isBatch && store.local == null) {
      List<Bytes> names = unread.stream().map(want -> want.name).toList();
      answers.addAll(engine.commands.freshEach(names, options.early));
    } else {
      for (Want<K, V> want : unread) {
        answers.add(store.readFresh(want.key, want.name, options.early, thread != null));
      }
    }
    Runnable take =
        () -> {
          for (int i = 0; i < unread.size(); i++) {
            Answer answer = outcome(unread.get(i), answers.get(i));
            if (answer != null) {
              serve(unread.get(i), answer);
            }
          }
          beginRounds();
        };
    // An asynchronous hit stays on the event loop: another thread would add half to its time.
    after(answers, thread == null && !isBatch ? Runnable::run : steps(), take);
  }

  private void beginRounds() {
    if (!all(State.UNREAD).isEmpty() || !all(State.DIRECT).isEmpty()) {
      learnView();
      result.whenComplete((done, cause) -> abandon(cause));
    }
    round();
  }

  private void round() {
    List<Want<K, V>> left = new ArrayList<>(wants);
    left.removeIf(want -> want.state == State.DONE || want.state == State.SHED);
    if (error != null || left.isEmpty()) {
      finish();
    } else if (loadsAlone || left.get(0).state == State.DIRECT && hasSlot()) {
      left.removeIf(want -> !loadsAlone && want.state != State.DIRECT);
      left.forEach(this::loadAlone);
      load();
    } else {
      String batch = isBatch ? UUID.randomUUID().toString() : null;
      if (isBatch && !all(State.UNREAD).isEmpty()) {
        ask(all(State.UNREAD), Way.ONCE, batch, this::load);
      } else {
        Want<K, V> first = left.remove(0);
        Way way = first.state == State.DIRECT ? Way.DIRECT : Way.WAIT;
        ask(List.of(first), way, batch, () -> afterWait(first, left, batch));
      }
    }
  }

  /** If the wait has ended in a load with no token, the keys that are still busy join that. */
  private void afterWait(Want<K, V> first, List<Want<K, V>> rest, String batch) {
    boolean gaveUp = first.state == State.LOADING && !first.caller.join().lock().hasToken();
    List<Want<K, V>> busy = error == null ? all(State.BUSY) : List.of();
    ask(
        busy,
        Way.ONCE,
        batch,
        () -> {
          for (Want<K, V> want : rest) {
            if (gaveUp && (want.state == State.BUSY || want.state == State.DIRECT)) {
              loadAlone(want);
            }
          }
          load();
        });
  }

  private void ask(List<Want<K, V>> group, Way way, String batch, Runnable next) {
    if (group.isEmpty()) {
      next.run();
      return;
    }
    Thread blocked = thread == null ? null : Thread.currentThread();
    var terms =
        new Caller.Terms(view, deadline, options.shedsAtMaxWait, options.maxLoad, batch, blocked);
    List<Caller> callers = new ArrayList<>(group.size());
    for (Want<K, V> want : group) {
      Read read = way == Way.DIRECT ? Read.plain(want.name) : want.read;
      want.caller = new Caller(read, way, terms, want.undecodable);
      callers.add(want.caller);
    }
    callers.forEach(engine.lines::join);
    after(
        callers,
        steps(),
        () -> {
          if (hasSkippedFresh && isRefused(callers.get(0))) {
            hasSkippedFresh = false;
            readFresh();
            return;
          }
          group.forEach(want -> take(want, way));
          next.run();
        });
  }

  /** A server that refuses a locking read may still serve a hit. */
  private boolean isRefused(Caller caller) {
    return caller
        .handle((got, cause) -> cause != null && engine.server.faults.isReply(cause, ""))
        .join();
  }

  private void take(Want<K, V> want, Way way) {
    if (want.caller.waitingSince() != 0) {
      store.events.waited(want.caller.waitingSince());
    }
    Caller.Result got = outcome(want, want.caller);
    if (got == null) {
      return;
    }
    Answer answer = got.answer();
    if (got.loadError() != null) {
      fail(want, LoadException.forCaller(got.loadError()));
    } else if (answer.status() == Status.BUSY && way == Way.ONCE && !isShedByNow()) {
      want.state = State.BUSY;
    } else if (answer.status() == Status.BUSY || answer.status() == Status.SHED) {
      shed(want, answer);
    } else if (got.lock() != null) {
      if (answer.status() != Status.MISS) {
        want.value = store.serve(answer);
        want.isStale = answer.status() == Status.STALE;
      }
      hold(want, got.lock(), answer.floor());
    } else {
      serve(want, answer);
    }
  }

  private boolean isShedByNow() {
    return options.shedsAtMaxWait && System.nanoTime() - deadline >= 0;
  }

  /** The result of a read, or null after dealing with its error. */
  private <T> T outcome(Want<K, V> want, CompletableFuture<T> read) {
    if (!read.isCompletedExceptionally()) {
      return read.join();
    }
    Throwable cause = read.handle((none, thrown) -> Futures.unwrap(thrown)).join();
    if (store.canDoWithout(want.name, cause)) {
      want.state = State.DIRECT;
    } else {
      fail(want, cause);
    }
    return null;
  }

  private void serve(Want<K, V> want, Answer answer) {
    want.value = store.serve(answer);
    if (want.value != Store.NOTHING) {
      want.state = State.DONE;
      want.isStale = answer.status() == Status.STALE;
      if (want.isStale || answer.isUnstored()) {
        taintOuter();
      }
      if (!isBatch && answer.status() != Status.SHARED) {
        store.count(answer.status() == Status.ABSENT);
      }
    } else if (answer.status() == Status.SHARED || ++want.discards > MOST_UNDECODABLE) {
      String message = "The codec of cache '%s' cannot decode what is loaded: see the log";
      fail(want, new IllegalStateException(message.formatted(store.name)));
    } else {
      want.state = State.UNREAD;
      want.undecodable = answer.value();
    }
  }

  private void shed(Want<K, V> want, Answer refusal) {
    store.events.shed();
    want.state = State.SHED;
    if (plan.fallback() == null) {
      String reason = refusal.status() == Status.BUSY ? "is still loading" : "is shedding loads";
      fail(want, engine.shedException.apply("Cache '" + store.name + "' " + reason, refusal.ttl()));
    }
  }

  private void fail(Want<K, V> want, Throwable cause) {
    want.state = State.DONE;
    error = error == null ? cause : error;
  }

  private void loadAlone(Want<K, V> want) {
    hold(want, engine.locks.hold(want.read, Answer.MISS, view, options.maxLoad), null);
  }

  private void hold(Want<K, V> want, Lock lock, Long floor) {
    if (want.value == Store.NOTHING) {
      store.events.miss();
    }
    if (!isBatch) {
      store.count(true);
    }
    needsSlot |=
        want.state == State.DIRECT && !loadsAlone && store.directLoads != null && !hasSlot();
    want.state = State.LOADING;
    Load<V> load = new Load<>(store, options, want.name, lock, floor, transaction, view);
    load.isReported = false;
    want.load = load;
  }

  /** A direct load lends its slot to the calls inside it, since it waits for them. */
  private boolean hasSlot() {
    return outer != null && store.directLoads != null && outer.hasOneOf(store.directLoads);
  }

  private void load() {
    List<Want<K, V>> held = all(State.LOADING);
    if (held.isEmpty() || source != null && refreshInBackground(held)) {
      round();
    } else if (needsSlot) {
      needsSlot = false;
      takeSlot(held);
    } else if (source == null) {
      handOn(held.get(0));
    } else {
      after(List.of(), thread != null ? thread : engine.threads::load, () -> run(held));
    }
  }

  /** Makes the load the caller's, unless that has left. */
  private void handOn(Want<K, V> want) {
    R lookup = finisher.apply(wants);
    Load<V> load = want.load;
    CompletableFuture<Boolean> taken = slot.getAndSet(null);
    if (taken != null) {
      load.onEnd(() -> store.directLoads.giveBack(taken));
    }
    want.caller = null;
    want.load = null;
    load.isReported = true;
    if (!result.complete(lookup)) {
      load.cancel();
    }
  }

  private void takeSlot(List<Want<K, V>> held) {
    CompletableFuture<Boolean> taken = store.directLoads.take();
    slot.set(taken);
    CompletableFuture<Boolean> inTime =
        taken.copy().completeOnTimeout(false, deadline - System.nanoTime(), NANOSECONDS);
    after(
        List.of(inTime),
        steps(),
        () -> {
          if (!inTime.join()) {
            freeSlot();
            for (Want<K, V> want : held) {
              want.load.cancel();
              shed(want, Answer.refusal(Status.BUSY, Duration.ofSeconds(1)));
            }
          }
          load();
        });
  }

  private Query<K, V> queryFor(List<Want<K, V>> held, Nesting around) {
    Map<K, Load<V>> loads = new LinkedHashMap<>();
    Set<Bytes> names = new HashSet<>();
    for (Want<K, V> want : held) {
      loads.put(want.key, want.load);
      names.add(want.name);
    }
    Object slots = slot.get() == null ? null : store.directLoads;
    return new Query<>(loads, new Nesting(engine, names, slots, around));
  }

  private void run(List<Want<K, V>> held) {
    long start = System.nanoTime();
    Query<K, V> own = queryFor(held, outer);
    query = own;
    own.run(source, bound);
    if (thread != null) {
      own.rows
          .join(); // The tokens go back within Redis's timeout, so no interrupt cuts this short.
    }
    after(
        List.of(own.rows),
        steps(),
        () -> {
          query = null;
          freeSlot();
          deadline += System.nanoTime() - start; // Its own load is no wait for another's.
          held.forEach(want -> take(want, own.rows.join()));
          round();
        });
  }

  private void take(Want<K, V> want, Query.Rows<K, V> rows) {
    want.state = State.DONE;
    if (rows.error() == null) {
      want.value = rows.values().get(want.key);
      if (want.value == null && plan.guard() != null) {
        plan.guard().checkSource();
      }
    } else if (!rows.isFailure() || want.value == Store.NOTHING || rows.error() instanceof Error) {
      fail(want, LoadException.forCaller(rows.error()));
      return;
    } else {
      store.events.warn("serves its old value, as the refresh failed", rows.error());
    }
    if (!want.load.isFresh) {
      taintOuter();
    }
  }

  /**
   * Says whether these refreshes are left to the background, or skipped for want of room there. If
   * one key has nothing to serve there is a query to wait for anyway, and the rest join it.
   */
  private boolean refreshInBackground(List<Want<K, V>> held) {
    if (store.refreshes == null
        || transaction != null && transaction.isActive()
        || held.stream().anyMatch(want -> want.value == Store.NOTHING)) {
      return false;
    }
    if (store.refreshes.tryAcquire()) {
      Query<K, V> refresh = queryFor(held, null);
      refresh.rows.thenAccept(
          rows -> {
            store.refreshes.release();
            if (rows.error() != null) {
              store.events.warn("could not refresh a value in the background", rows.error());
            }
          });
      engine.threads.load(() -> refresh.run(source, null));
    } else {
      held.forEach(want -> want.load.cancel());
    }
    for (Want<K, V> want : held) {
      want.state = State.DONE;
      want.caller = null;
      want.load = null;
      if (want.isStale) {
        taintOuter();
      }
    }
    return true;
  }

  private void finish() {
    List<Want<K, V>> shed = all(State.SHED);
    if (error != null) {
      reject(error);
    } else if (shed.isEmpty()) {
      result.complete(finisher.apply(wants));
    } else {
      taintOuter();
      after( // A fallback may block, as a loader may.
          List.of(),
          thread != null ? thread : engine.threads::load,
          () -> {
            for (Want<K, V> want : shed) {
              want.value = plan.fallback().apply(want.key);
              want.state = State.DONE;
            }
            finish();
          });
    }
  }

  /** A future takes one wrapper of that class off what it is given. */
  private void reject(Throwable cause) {
    result.completeExceptionally(
        cause instanceof CompletionException ? new CompletionException(cause) : cause);
  }

  private void taintOuter() {
    if (outer != null) {
      outer.isTainted = true;
    }
  }

  private List<Want<K, V>> all(State state) {
    List<Want<K, V>> found = new ArrayList<>(1);
    for (Want<K, V> want : wants) {
      if (want.state == state) {
        found.add(want);
      }
    }
    return found;
  }

  private Executor steps() {
    return thread != null ? thread : engine.threads::reply;
  }

  /** Does the next step when all of these have ended. */
  private void after(List<? extends CompletableFuture<?>> awaited, Executor on, Runnable next) {
    CompletableFuture<?> all = awaited.size() == 1 ? awaited.get(0) : Futures.settled(awaited);
    all.whenComplete((done, cause) -> on.execute(() -> step(next)));
  }

  /** The caller may leave during a step, and so miss what the step goes on to take. */
  private void step(Runnable step) {
    try {
      if (!result.isDone()) {
        step.run();
      }
    } catch (RuntimeException | Error e) {
      reject(e);
    }
    if (view != null && result.isDone()) {
      result.whenComplete((done, cause) -> abandon(cause));
    }
  }

  /** Gives back whatever the call still has. It may run on any thread, and more than once. */
  private void abandon(Throwable cause) {
    Query<K, V> running = query;
    boolean isDeadline = running != null && Futures.unwrap(cause) instanceof TimeoutException;
    for (Want<K, V> want : wants) {
      Caller caller = want.caller;
      Load<V> load = want.load;
      if (load != null) {
        if (isDeadline) {
          load.deadline();
        } else {
          load.cancel();
        }
      } else if (caller != null) {
        caller.leave();
      }
    }
    if (running != null) {
      running.cancel();
    }
    freeSlot();
  }

  private void freeSlot() {
    CompletableFuture<Boolean> taken = slot.getAndSet(null);
    if (taken != null) {
      store.directLoads.giveBack(taken);
    }
  }
}
