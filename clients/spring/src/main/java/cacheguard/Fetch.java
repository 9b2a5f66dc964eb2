package cacheguard;

import static java.util.Collections.singletonList;

import cacheguard.Want.State;
import cacheguard.base.Bytes;
import cacheguard.base.CallerThread;
import cacheguard.base.Futures;
import cacheguard.commands.Answer;
import cacheguard.commands.Read;
import cacheguard.loads.Caller;
import cacheguard.loads.Caller.Way;
import cacheguard.loads.Nesting;
import cacheguard.loads.Terms;
import cacheguard.loads.View;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Executor;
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
  private final CompletableFuture<R> result = new CompletableFuture<>();
  private final List<Want<K, V>> wants;
  private final long began = System.nanoTime();
  private final Transaction bound = Transaction.bound();
  private final Nesting outer = Nesting.innermost();
  private final Plan<K, V> plan;
  private final Store<K, V> store;
  private final Engine engine;
  private final Options options;
  private final Transaction transaction;
  private final Loading<K, V> loading;
  private final boolean hasLoader;
  private final boolean isBatch;
  private final Function<List<Want<K, V>>, R> finisher;

  /** That of a blocked caller, or null for an asynchronous one. */
  private CallerThread thread;

  private View view;
  private boolean loadsAlone;
  private long deadline;

  /** With no source it stops at the load, which the finisher hands to the caller. */
  Fetch(
      Plan<K, V> plan,
      Transaction transaction,
      Collection<? extends K> keys,
      Query.Source<K> source,
      Function<List<Want<K, V>>, R> finisher) {
    this.plan = plan;
    this.store = plan.store();
    this.engine = store.engine;
    this.options = plan.options();
    this.transaction = transaction;
    this.loading = new Loading<>(store, source);
    this.hasLoader = source != null;
    this.isBatch = hasLoader && source.isBatch();
    this.finisher = finisher;
    this.deadline = began + options.maxWait.toNanos();
    this.wants = new ArrayList<>(keys.size());
    for (K key : keys) {
      Want<K, V> want = new Want<>(plan, transaction, key, isBatch);
      if (outer != null && outer.isLoading(engine.lines, want.name)) {
        throw new IllegalStateException(
            "A loader of cache '%s' asks for its own key, %s, and would wait for itself"
                .formatted(store.name, Bytes.text(want.name.array())));
      }
      wants.add(want);
    }
  }

  static <K, V> Fetch<K, V, V> ofOne(
      Plan<K, V> plan,
      Transaction transaction,
      K key,
      Loader.WithContext<? super K, LoadContext, ? extends CompletionStage<? extends V>> loader) {
    return new Fetch<>(
        plan,
        transaction,
        singletonList(key),
        Query.Source.ofOne(loader),
        all -> all.get(0).value());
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
          transaction == null
              ? new View(began, null, lag, View.Connected.NO)
              : transaction.view(began, lag);
      loadsAlone = isWritten || began - view.ofLoadAt(began) > Read.LONGEST_LAG;
    }
  }

  private void start() {
    result.whenComplete((done, cause) -> abandon());
    if (!isBatch && wants.get(0).state == State.UNREAD && store.missesOften()) {
      learnView();
      if (!loadsAlone) {
        wants.get(0).skipFresh();
      }
    }
    round();
  }

  private void round() {
    List<Want<K, V>> unread = all(State.UNREAD);
    List<Want<K, V>> missed = all(State.MISSED);
    if (error() != null || unread.isEmpty() && missed.isEmpty()) {
      finish();
    } else if (unread.isEmpty()) {
      readMissed(missed);
    } else {
      readFresh(unread);
    }
  }

  private void readFresh(List<Want<K, V>> unread) {
    List<CompletableFuture<Answer>> replies = new ArrayList<>(unread.size());
    if (isBatch && store.local == null) {
      List<Bytes> names = unread.stream().map(want -> want.name).toList();
      replies.addAll(engine.commands.freshEach(names, options.early));
    } else {
      for (Want<K, V> want : unread) {
        replies.add(store.readFresh(want.name, options.early, thread != null));
      }
    }
    // An asynchronous hit stays on the event loop: another thread would add half to its time.
    after(
        Futures.allOf(replies),
        thread == null && !isBatch ? Runnable::run : steps(),
        () -> {
          List<Want<K, V>> missed = take(unread, replies);
          if (!missed.isEmpty()) {
            learnView();
          }
          if (loadsAlone) {
            readDeletions(missed);
          } else {
            round();
          }
        });
  }

  /** For a caller that sends no locking read: {@code FRESH} does not tell of a queued deletion. */
  private void readDeletions(List<Want<K, V>> missed) {
    var replies = missed.stream().map(want -> store.readDeletion(want.name)).toList();
    after(
        Futures.allOf(replies),
        steps(),
        () -> {
          take(missed, replies);
          round();
        });
  }

  /** Hands each key its reply, and gives those for which Redis had nothing. */
  private List<Want<K, V>> take(List<Want<K, V>> asked, List<CompletableFuture<Answer>> replies) {
    List<Want<K, V>> missed = new ArrayList<>(0);
    for (int i = 0; i < asked.size(); i++) {
      if (asked.get(i).takeFresh(replies.get(i))) {
        missed.add(asked.get(i));
      }
    }
    return missed;
  }

  private void readMissed(List<Want<K, V>> missed) {
    learnView();
    if (missed.removeIf(Want::recall)) {
      round();
      return;
    }
    List<Want<K, V>> untried = new ArrayList<>(0);
    for (Want<K, V> want : missed) {
      // A direct load lends its slot to the calls inside it, since it waits for them.
      if (loadsAlone || want.isLimited && outer != null && outer.hasOneOf(store.directLoads)) {
        want.loadAlone(false);
      }
      if (want.way != Way.WAIT) {
        untried.add(want);
      }
    }
    String batch = isBatch ? UUID.randomUUID().toString() : null;
    Thread blocked = thread == null ? null : Thread.currentThread();
    Terms terms =
        new Terms(view, deadline, options.shedsAtMaxWait, options.maxLoad, batch, blocked);
    if (untried.isEmpty()) {
      Want<K, V> first = missed.remove(0);
      ask(List.of(first), terms, () -> afterWait(first, missed, terms));
    } else {
      ask(untried, terms, this::load);
    }
  }

  /** The other keys may have come free too. They join a load that has no token. */
  private void afterWait(Want<K, V> first, List<Want<K, V>> rest, Terms terms) {
    if (rest.isEmpty() || first.error != null) {
      load();
      return;
    }
    for (Want<K, V> want : rest) {
      want.way = Way.ONCE;
      if (first.state == State.LOADING && !first.load.lock.hasToken()) {
        want.loadAlone(want.isLimited);
      }
    }
    ask(rest, terms, this::load);
  }

  private void ask(List<Want<K, V>> group, Terms terms, Runnable next) {
    List<Caller> callers = new ArrayList<>(group.size());
    group.forEach(want -> callers.add(want.join(terms)));
    after(
        Futures.allOf(callers),
        steps(),
        () -> {
          group.forEach(Want::takeOutcome);
          next.run();
        });
  }

  private void load() {
    List<Want<K, V>> held = all(State.LOADING);
    if (held.isEmpty() || loading.refreshInBackground(held, transaction)) {
      round();
    } else if (loading.needsSlot(held)) {
      takeSlot(held);
    } else if (hasLoader) {
      loaders().execute(() -> step(() -> run(held)));
    } else {
      handOver(held.get(0).load);
    }
  }

  private void takeSlot(List<Want<K, V>> held) {
    CompletableFuture<Boolean> slot = loading.takeSlot(deadline - System.nanoTime());
    after(
        slot,
        steps(),
        () -> {
          if (!slot.join()) {
            loading.shed(held);
          }
          load();
        });
  }

  /** Makes the load the caller's, unless that has left. */
  private void handOver(Load<V> load) {
    loading.handOver(load);
    if (!result.complete(finisher.apply(wants))) {
      load.cancel();
    }
  }

  private void run(List<Want<K, V>> held) {
    long start = System.nanoTime();
    CompletableFuture<Query.Rows<K, V>> rows = loading.start(held, outer, bound);
    if (thread != null) {
      // The tokens go back within Redis's timeout, so no interrupt cuts this short.
      rows.join();
    }
    after(
        rows,
        steps(),
        () -> {
          deadline += System.nanoTime() - start; // Its own load is no wait for another's.
          loading.end(held, rows.join());
          round();
        });
  }

  private void finish() {
    if (outer != null && wants.stream().anyMatch(want -> want.isTainted)) {
      outer.isTainted = true;
    }
    List<Want<K, V>> shed = all(State.SHED);
    if (error() != null) {
      reject(error());
    } else if (shed.isEmpty()) {
      result.complete(finisher.apply(wants));
    } else {
      loaders().execute(() -> step(() -> fallBack(shed))); // It may block, as a loader may.
    }
  }

  private void fallBack(List<Want<K, V>> shed) {
    shed.forEach(want -> want.value = plan.fallback().apply(want.key));
    result.complete(finisher.apply(wants));
  }

  /** A future takes one wrapper of that class off what it is given. */
  private void reject(Throwable cause) {
    result.completeExceptionally(
        cause instanceof CompletionException ? new CompletionException(cause) : cause);
  }

  private Throwable error() {
    for (Want<K, V> want : wants) {
      if (want.error != null) {
        return want.error;
      }
    }
    return null;
  }

  private List<Want<K, V>> all(State state) {
    List<Want<K, V>> found = new ArrayList<>(0);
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

  private Executor loaders() {
    return thread != null ? Runnable::run : engine.threads::load;
  }

  private void after(CompletableFuture<?> awaited, Executor on, Runnable next) {
    awaited.whenComplete((done, cause) -> on.execute(() -> step(next)));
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
    if (result.isDone()) {
      abandon();
    }
  }

  private void abandon() {
    loading.abandon(wants, result);
  }
}
