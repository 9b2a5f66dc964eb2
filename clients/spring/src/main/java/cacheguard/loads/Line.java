package cacheguard.loads;

import cacheguard.base.Futures;
import cacheguard.base.Serial;
import cacheguard.base.Slots;
import cacheguard.base.Threads;
import cacheguard.commands.Answer;
import cacheguard.commands.Answer.Status;
import cacheguard.commands.Read;
import cacheguard.loads.Caller.Way;
import cacheguard.loads.Lock.Outcome;
import cacheguard.loads.Lock.Retry;
import cacheguard.redis.Connection;
import cacheguard.redis.Request;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiConsumer;
import java.util.function.Consumer;

/**
 * The callers in this process that want one key. Two rules keep each from getting a row that is
 * older than its own query would be:
 *
 * <ul>
 *   <li>One read is in flight at a time, and its answer goes only to those who came before it was
 *       sent. The rest share the next one.
 *   <li>The caller with the newest view loads, and its result goes only to those whose views are no
 *       newer.
 * </ul>
 *
 * <p>All that happens to a line goes through {@link #run}, one step at a time.
 */
final class Line {
  private static final long CHECK = Duration.ofMillis(100).toNanos();
  private static final long REAL_WAIT = Duration.ofMillis(50).toNanos();
  private static final long SHORTEST_WAIT = Duration.ofSeconds(1).toNanos();

  private final Read read;
  private final boolean isDirect;
  private final Locks locks;
  private final Slots<Connection> connections;
  private final Consumer<Line> onRetired;
  private final Serial steps = new Serial();

  /** Those who wait for a read or share a load. One with a read of its own is not among them. */
  private final Set<Caller> callers = new LinkedHashSet<>();

  /** The running loads that others may share. */
  private final List<Lock> loads = new ArrayList<>(1);

  /** The last answer, for as long as it is busy. */
  private Answer busy;

  /** The line's turn at a connection to wait on. Only a parked read is handed a value. */
  private CompletableFuture<Connection> turn;

  private int unanswered;
  private boolean isReading;
  private boolean isPausing;
  private boolean mustAsk;
  private int pauses;
  private boolean isInspecting;
  private boolean seemsGated;
  private long quietFrom = System.nanoTime();
  private boolean isRetired;

  Line(
      Read read,
      boolean isDirect,
      Locks locks,
      Slots<Connection> connections,
      Consumer<Line> onRetired) {
    this.read = read;
    this.isDirect = isDirect;
    this.locks = locks;
    this.connections = connections;
    this.onRetired = onRetired;
    this.busy = isDirect ? Answer.refusal(Status.BUSY, Duration.ofSeconds(1)) : null;
  }

  /** A line that has run empty takes nobody, and sends the caller to another. */
  void join(Caller caller, Consumer<Caller> elsewhere) {
    run(
        () -> {
          if (isRetired) {
            elsewhere.accept(caller);
          } else if (caller.way == Way.ONCE) {
            askAlone(caller);
          } else {
            enter(caller);
          }
        });
  }

  private void run(Runnable step) {
    steps.execute(
        () -> {
          step.run();
          advance();
        });
  }

  private <T> void when(CompletableFuture<T> future, BiConsumer<T, Throwable> step) {
    unanswered++;
    future.whenComplete(
        (result, error) ->
            run(
                () -> {
                  unanswered--;
                  step.accept(result, Futures.unwrap(error));
                }));
  }

  private void enter(Caller caller) {
    if (callers.add(caller)) {
      caller.whenComplete((result, error) -> run(() -> callers.remove(caller)));
    }
    caller.shares = null;
    loads.forEach(load -> offer(load, caller));
    if (busy != null && (!isDirect || !loads.isEmpty())) {
      startWaiting(caller);
    }
  }

  private void offer(Lock load, Caller caller) {
    if (caller.shares == null && caller.view().accepts(load.view)) {
      caller.shares = load;
      startWaiting(caller);
    }
  }

  /** Those who have no load to share. */
  private List<Caller> unserved() {
    List<Caller> unserved = new ArrayList<>();
    for (Caller caller : callers) {
      if (caller.shares == null && !caller.isDone()) {
        unserved.add(caller);
      }
    }
    return unserved;
  }

  /** Does whatever is next: a read, a wait in the server, or a direct load. */
  private void advance() {
    if (isReading || isRetired || isDirect && !loads.isEmpty()) {
      return;
    }
    List<Caller> group = unserved();
    if (group.isEmpty()) {
      endTurn();
      busy = isDirect ? busy : null;
      isRetired = callers.isEmpty() && unanswered == 0;
      if (isRetired) {
        onRetired.accept(this);
      }
    } else if (isDirect) {
      load(group, Answer.MISS);
    } else if (busy != null && !mustAsk && takeTurn()) {
      park(group, turn.join());
    } else if (!isPausing) {
      isReading = true;
      ask(group, (answer, error) -> answered(group, answer, error));
    }
  }

  private boolean takeTurn() {
    if (turn == null) {
      turn = connections.take();
      if (!turn.isDone()) {
        turn.thenRun(() -> run(() -> {}));
        pause();
      }
    }
    return turn.isDone();
  }

  private void endTurn() {
    if (turn != null) {
      connections.giveBack(turn);
      turn = null;
    }
  }

  private void pause() {
    if (!isPausing) {
      isPausing = true;
      Threads.backoff(pauses++).thenRun(() -> run(() -> isPausing = false));
    }
  }

  private static Caller newest(Collection<Caller> group, long now) {
    Caller newest = null;
    for (Caller caller : group) {
      if (!caller.isDone()
          && (newest == null || caller.view().ofLoadAt(now) - newest.view().ofLoadAt(now) > 0)) {
        newest = caller;
      }
    }
    return newest;
  }

  /** The age of the newest view. */
  private static long lag(List<Caller> group) {
    long now = System.nanoTime();
    long lag = Long.MAX_VALUE;
    for (Caller caller : group) {
      lag = Math.min(lag, now - caller.view().ofLoadAt(now));
    }
    return lag;
  }

  private void ask(List<Caller> group, BiConsumer<Answer, Throwable> then) {
    String batch = group.get(0).terms.batch();
    CompletableFuture<Void> handled = locks.beforeClose(new CompletableFuture<>());
    when(
        locks.commands.lock(read, batch, lag(group)),
        then.andThen((answer, error) -> handled.complete(null)));
  }

  private void park(List<Caller> group, Connection on) {
    long start = System.nanoTime();
    long wait = group.stream().mapToLong(caller -> caller.terms.deadline() - start).max().orElse(0);
    isReading = true;
    when(
        locks.commands.await(
            on,
            read,
            group.get(0).terms.batch(),
            lag(group),
            Duration.ofNanos(Math.max(SHORTEST_WAIT, wait))),
        (answer, error) -> {
          endTurn();
          if (error != null
              || answer.status() == Status.BUSY && System.nanoTime() - start < REAL_WAIT) {
            // The key has moved, or the server has no room. An ordinary read finds out which.
            isReading = false;
            mustAsk = true;
            pause();
          } else {
            pauses = 0;
            answered(group, answer, null);
          }
        });
  }

  private void answered(List<Caller> group, Answer answer, Throwable error) {
    isReading = false;
    mustAsk = false;
    busy = error == null && answer.status() == Status.BUSY ? answer : null;
    if (busy != null) {
      unserved().forEach(this::startWaiting);
      if (turn != null && !turn.isDone()) {
        pause();
      }
      return;
    }
    endTurn();
    isPausing = false;
    seemsGated = false;
    if (error != null) {
      fail(group, error);
    } else if (isUndecodable(group, answer)) {
      isReading = true;
      remove(group, () -> isReading = false);
    } else if (answer.status() == Status.MISS) {
      load(unserved(), answer);
    } else {
      deliver(group, answer);
    }
  }

  private void askAlone(Caller caller) {
    List<Caller> alone = List.of(caller);
    ask(
        alone,
        (answer, error) -> {
          if (error != null) {
            fail(alone, error);
          } else if (answer.status() == Status.BUSY && caller.way != Way.ONCE) {
            enter(caller);
          } else if (isUndecodable(alone, answer)) {
            remove(alone, () -> askAlone(caller));
          } else if (answer.status() == Status.MISS && caller.way == Way.ONCE) {
            load(alone, answer);
          } else {
            deliver(alone, answer);
          }
        });
  }

  private static void fail(List<Caller> group, Throwable error) {
    group.stream()
        .filter(each -> each.shares == null)
        .forEach(each -> each.completeExceptionally(error));
  }

  private static boolean isUndecodable(List<Caller> group, Answer answer) {
    return answer.token() == null
        && answer.value() != null
        && group.stream().anyMatch(caller -> Arrays.equals(caller.undecodable, answer.value()));
  }

  /** Done here and not by each caller, whose removal would void the load of the one before. */
  private void remove(List<Caller> group, Runnable then) {
    group.forEach(caller -> caller.undecodable = null);
    when(
        locks.commands.server.send(new Request("CACHE.INVALIDATE", read.key())),
        (reply, error) -> {
          if (error != null) {
            fail(group, error);
          }
          then.run();
        });
  }

  /** With a token, one of them also loads, and nobody waits for that. */
  private void deliver(List<Caller> group, Answer answer) {
    if (answer.token() != null) {
      grant(group, answer);
    }
    if (answer.status() != Status.MISS) {
      group.forEach(caller -> caller.answer(answer));
    }
  }

  /** Gives the lock to the newest view. Null if all have left, and it has been given back. */
  private Lock grant(Collection<Caller> group, Answer answer) {
    Caller leader = newest(group, System.nanoTime());
    Lock lock =
        leader == null
            ? locks.hold(read, answer, new View(0, false, 0, true), Duration.ZERO)
            : locks.hold(read, answer, leader.view(), leader.terms.maxLoad());
    if (leader != null && leader.complete(new Caller.Result(answer, lock, null))) {
      lock.loader = leader.terms.thread();
      return lock;
    }
    lock.cancel();
    return null;
  }

  /** Has one of the group load, for all in the line who can share that. */
  private void load(List<Caller> group, Answer miss) {
    Lock load = grant(group, miss);
    if (load == null) {
      run(() -> {});
      return;
    }
    loads.add(load);
    group.forEach(caller -> caller.shares = null);
    callers.stream().filter(caller -> !caller.isDone()).forEach(caller -> offer(load, caller));
    when(load.outcome, (outcome, never) -> ended(load, outcome));
  }

  private void ended(Lock load, Outcome outcome) {
    loads.remove(load);
    if (load.hasToken()) {
      quietFrom = System.nanoTime() + CHECK; // Time for the server to pass on what came of it.
    }
    for (Caller caller : List.copyOf(callers)) {
      if (caller.shares != load || caller.isDone()) {
        continue;
      }
      if (outcome instanceof Lock.Loaded loaded) {
        caller.answer(loaded.answer());
      } else if (outcome instanceof Lock.Failed failed) {
        caller.complete(new Caller.Result(null, null, failed.error()));
      } else if (outcome == Retry.TOGETHER) {
        enter(caller);
      } else if (load.hasToken()) {
        callers.remove(caller);
        caller.shares = null;
        askAlone(caller);
      } else {
        grant(List.of(caller), Answer.MISS);
      }
    }
  }

  private void startWaiting(Caller caller) {
    if (caller.waitingSince == 0 && !caller.isDone()) {
      caller.waitingSince = System.nanoTime();
      checkWithin(caller, caller.terms.deadline() - caller.waitingSince);
      caller.whenComplete((result, error) -> run(() -> caller.timer.cancel(false)));
    }
  }

  private void checkWithin(Caller caller, long time) {
    boolean mayHinder = caller.view().holdsConnection() || caller.terms.thread() != null;
    long delay = mayHinder ? Math.min(time, CHECK) : time;
    caller.timer = locks.threads.after(delay, () -> run(() -> check(caller)));
  }

  /** Ends a wait that has lasted too long, or that may be the very reason why the load is slow. */
  private void check(Caller caller) {
    if (caller.isDone()) {
      return;
    }
    long now = System.nanoTime();
    boolean isOverdue = now - caller.terms.deadline() >= 0;
    if (isOverdue && caller.terms.sheds()) {
      caller.answer(busy != null ? busy : Answer.refusal(Status.BUSY, Duration.ofSeconds(1)));
    } else if (mayStarveLoader(caller) && Locks.mayBeStarved()) {
      load(callers.stream().filter(this::mayStarveLoader).toList(), Answer.MISS);
    } else if (blocksLoader(caller)) {
      load(List.of(caller), Answer.MISS);
    } else if (isOverdue && isHeldElsewhere() && now - quietFrom >= 0 && !isInspecting) {
      isInspecting = true;
      when(locks.commands.inspect(read.key()), this::inspected);
    }
    if (!caller.isDone()) {
      checkWithin(caller, isOverdue ? CHECK : caller.terms.deadline() - now);
    }
  }

  private boolean mayStarveLoader(Caller caller) {
    return caller.view().holdsConnection()
        && (caller.shares == null ? busy != null : !caller.shares.holdsConnection);
  }

  private boolean blocksLoader(Caller caller) {
    return loads.stream().anyMatch(load -> Monitors.waitsFor(load.loader, caller.terms.thread()));
  }

  private boolean isHeldElsewhere() {
    return busy != null && loads.isEmpty();
  }

  /**
   * Past max-wait one caller loads with no token, unless the key stays busy though nobody has its
   * lock. Then a gate's queue holds it, and that load would get around the gate.
   */
  private void inspected(Map<String, Object> fields, Throwable error) {
    isInspecting = false;
    if (!isHeldElsewhere()) {
      return;
    }
    long now = System.nanoTime();
    if (error != null || fields.get("lock-ms") instanceof Long left && left > 0) {
      load(unserved(), Answer.MISS);
    } else if (seemsGated) {
      unserved().stream()
          .filter(caller -> now - caller.terms.deadline() >= 0)
          .forEach(caller -> caller.answer(Answer.refusal(Status.SHED, busy.ttl())));
    } else {
      seemsGated = true;
      quietFrom = now + 2 * CHECK; // If the lock has only just ended, a read is about to get it.
    }
  }
}
