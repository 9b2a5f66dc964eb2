package cacheguard.loads;

import cacheguard.base.Futures;
import cacheguard.base.Serial;
import cacheguard.commands.Answer;
import cacheguard.commands.Answer.Status;
import cacheguard.loads.Caller.Way;
import cacheguard.loads.Lock.Outcome;
import cacheguard.redis.Request;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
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
  private static final Duration BETWEEN_CHECKS = Duration.ofMillis(25);
  private static final long PATIENCE = Duration.ofMillis(100).toNanos();

  /** The latest command or pause. It ends once the line has acted on it. */
  volatile CompletableFuture<?> reading = CompletableFuture.completedFuture(null);

  private final Reader reader;
  private final Locks locks;
  private final Runnable onRetired;
  private final Runnable checkSoon;
  private final Serial steps = new Serial();
  private final List<Caller> callers = new ArrayList<>(1);

  /** The running loads that others may share. */
  private final List<Lock> loads = new ArrayList<>(1);

  /** The last answer, for as long as it is busy. A direct line is busy while it has a load. */
  private Answer busy;

  private boolean isReading;
  private boolean isInspecting;
  private boolean seemsGated;
  private long quietFrom = System.nanoTime();
  private boolean isRetired;

  Line(Reader reader, Locks locks, Runnable onRetired) {
    this.reader = reader;
    this.locks = locks;
    this.onRetired = onRetired;
    this.checkSoon = locks.threads.alarm(BETWEEN_CHECKS, () -> run(this::check));
  }

  /** A line that has run empty takes nobody, and sends the caller to another. */
  void join(Caller caller, Consumer<Caller> elsewhere) {
    run(
        () -> {
          if (isRetired) {
            elsewhere.accept(caller);
          } else {
            callers.add(caller);
            place(caller);
          }
        });
  }

  void refuse(RuntimeException error) {
    run(() -> callers.forEach(caller -> caller.completeExceptionally(error)));
  }

  private void run(Runnable step) {
    steps.execute(
        () -> {
          step.run();
          advance();
        });
  }

  /** Sends nothing else until this has ended. */
  private <T> void await(CompletableFuture<T> reply, BiConsumer<T, Throwable> step) {
    isReading = true;
    reading =
        reply.whenCompleteAsync(
            (result, error) -> {
              isReading = false;
              step.accept(result, Futures.unwrap(error));
            },
            this::run);
  }

  /** Finds a caller a load to share, and has it wait for that or for a busy key. */
  private void place(Caller caller) {
    caller.shares = null;
    for (Lock load : loads) {
      if (caller.shares == null && caller.terms.view().accepts(load.granted, load.view)) {
        caller.shares = load;
      }
    }
    if (caller.isDone() || caller.shares == null && busy == null) {
      return;
    }
    if (caller.way != Way.WAIT || caller.terms.isShed()) {
      caller.answer(busy == null ? Answer.BUSY : busy);
    } else if (caller.waitingSince == 0) {
      caller.waitingSince = System.nanoTime();
      checkSoon.run();
    }
  }

  /** Those who have no load to share. */
  private List<Caller> unserved() {
    callers.removeIf(Caller::isDone);
    List<Caller> unserved = new ArrayList<>(callers);
    unserved.removeIf(caller -> caller.shares != null);
    return unserved;
  }

  /** Does whatever is next: a read, a pause before one, or a direct load. */
  private void advance() {
    if (isReading || isRetired || reader.read.isDirect() && busy != null) {
      return;
    }
    List<Caller> group = unserved();
    CompletableFuture<?> pause = group.isEmpty() || busy == null ? null : reader.pause();
    if (group.isEmpty()) {
      reader.endTurn();
      busy = null;
      isRetired = loads.isEmpty();
      if (isRetired) {
        onRetired.run();
      }
    } else if (reader.read.isDirect()) {
      busy = Answer.BUSY;
      load(group, Answer.MISS);
    } else if (pause != null) {
      await(pause, (paused, never) -> {});
    } else {
      await(reader.read(newest(group).terms), (answer, error) -> answered(group, answer, error));
    }
  }

  /** The one with the newest view, of those who have not left if there are any. */
  private static Caller newest(List<Caller> group) {
    long now = System.nanoTime();
    Caller newest = group.get(0);
    for (Caller caller : group) {
      long ahead = caller.terms.view().ofLoadAt(now) - newest.terms.view().ofLoadAt(now);
      if (!caller.isDone() && (newest.isDone() || ahead > 0)) {
        newest = caller;
      }
    }
    return newest;
  }

  private void answered(List<Caller> group, Answer answer, Throwable error) {
    if (error == null && (answer == null || answer.status() == Status.BUSY)) {
      busy = answer == null ? busy : answer;
      unserved().forEach(this::place);
      return;
    }
    reader.endTurn();
    busy = null;
    seemsGated = false;
    if (error != null) {
      fail(group, error);
    } else if (answer.status() == Status.MISS) {
      List<Caller> all = unserved();
      load(all.isEmpty() ? group : all, answer);
    } else if (answer.token() == null && cannotDecode(group, answer.value())) {
      // Done here and not by each caller, whose removal would void the load of the one before.
      group.forEach(caller -> caller.undecodable = null);
      Request removal = new Request("CACHE.INVALIDATE", reader.read.key());
      await(reader.commands.server.send(removal), (reply, failure) -> fail(group, failure));
    } else {
      if (answer.token() != null) {
        grant(newest(group), answer); // A refresh, for which nobody waits.
      }
      group.forEach(caller -> caller.answer(answer));
    }
  }

  private static void fail(List<Caller> group, Throwable errorOrNull) {
    for (Caller caller : group) {
      if (errorOrNull != null && caller.shares == null) {
        caller.completeExceptionally(errorOrNull);
      }
    }
  }

  private static boolean cannotDecode(List<Caller> group, byte[] value) {
    return value != null && group.stream().anyMatch(each -> Arrays.equals(each.undecodable, value));
  }

  private Lock grant(Caller leader, Answer answer) {
    Lock lock = locks.hold(reader.read, answer, leader.terms);
    if (!leader.complete(new Outcome(answer, lock, null))) {
      lock.cancel();
    }
    return lock;
  }

  /** Has one of the group load, for the rest of it. */
  private void load(List<Caller> group, Answer miss) {
    Lock load = grant(newest(group), miss);
    loads.add(0, load);
    group.forEach(this::place);
    load.outcome.thenAcceptAsync(outcome -> ended(load, outcome), this::run);
  }

  private void ended(Lock load, Outcome outcome) {
    loads.remove(load);
    if (load.hasToken()) {
      quietFrom = System.nanoTime() + PATIENCE; // Time for the server to pass on what came of it.
    } else if (reader.read.isDirect() && loads.isEmpty()) {
      busy = null;
    }
    for (Caller caller : callers) {
      if (caller.shares != load || caller.isDone()) {
        continue;
      }
      if (outcome == Outcome.TOGETHER) {
        place(caller);
      } else if (outcome == Outcome.APART && !load.hasToken()) {
        grant(caller, Answer.MISS);
      } else {
        caller.complete(outcome);
      }
    }
  }

  /** Ends a wait that has lasted too long, or that may be the very reason why the load is slow. */
  private void check() {
    long now = System.nanoTime();
    boolean isStuck = loads.stream().anyMatch(Lock::isStuck);
    for (Caller caller : callers) {
      if (caller.isDone() || caller.waitingSince == 0) {
        continue;
      }
      checkSoon.run();
      if (caller.terms.isShed()) {
        caller.answer(busy == null ? Answer.BUSY : busy);
      } else if (now - caller.waitingSince > PATIENCE
          && caller.mayStarveLoader()
          && (caller.shares != null || busy != null)
          && Locks.mayBeStarvedBy(caller.terms.view())) {
        load(callers.stream().filter(Caller::mayStarveLoader).toList(), Answer.MISS);
      } else if (isStuck && caller.terms.thread() != null) {
        grant(caller, Answer.MISS);
      } else if (caller.terms.isOverdue() && isHeldElsewhere() && now - quietFrom >= 0) {
        inspect();
      }
    }
  }

  private boolean isHeldElsewhere() {
    return busy != null && loads.isEmpty();
  }

  private void inspect() {
    if (!isInspecting) {
      isInspecting = true;
      reader.commands.inspect(reader.read.key()).whenCompleteAsync(this::inspected, this::run);
    }
  }

  /**
   * Past max-wait one caller loads with no token, unless the key stays busy though nobody has its
   * lock. Then a gate's queue holds it, and that load would get around the gate.
   */
  private void inspected(Map<String, Object> fields, Throwable error) {
    isInspecting = false;
    List<Caller> group = unserved();
    if (group.isEmpty() || !isHeldElsewhere()) {
      return;
    }
    if (error != null || fields.get("lock-ms") instanceof Long left && left > 0) {
      load(group, Answer.MISS);
    } else if (seemsGated) {
      group.removeIf(caller -> !caller.terms.isOverdue());
      group.forEach(caller -> caller.answer(Answer.refusal(Status.SHED, busy.ttl())));
    } else {
      seemsGated = true;
      // If the lock has only just ended, a read is about to get it.
      quietFrom = System.nanoTime() + 2 * PATIENCE;
    }
  }
}
