package cacheguard;

import static java.util.concurrent.CompletableFuture.completedFuture;

import cacheguard.Answer.Status;
import cacheguard.internal.Errors;
import cacheguard.internal.Request;
import cacheguard.internal.Verb;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicReference;

/**
 * The right to load a key, and the callers who share that load. It is renewed until it ends, which
 * it does once. A direct load's has no token.
 */
final class Lock {
  private static final long SHORTEST_RENEWAL = Duration.ofMillis(5).toNanos();

  /** Completes when the load no longer runs. */
  final CompletableFuture<Void> ended = new CompletableFuture<>();

  private final Locks locks;
  private final Read read;
  private final byte[] token;
  private final AtomicReference<List<Caller>> sharers;
  private final Caller.Arbiter arbiter;
  private final AtomicBoolean open = new AtomicBoolean(true);
  private volatile Future<?> renewal;
  private volatile boolean passed;

  Lock(Locks locks, Read read, byte[] token, List<Caller> sharers, Caller.Arbiter arbiter) {
    this.locks = locks;
    this.read = read;
    this.token = token;
    this.sharers = new AtomicReference<>(sharers);
    this.arbiter = arbiter;
  }

  void keep(Duration lockTtl, Duration maxLoad) {
    renewAfter(
        Math.max(SHORTEST_RENEWAL, lockTtl.toNanos() / 3), System.nanoTime() + maxLoad.toNanos());
  }

  private void renewAfter(long period, long deadline) {
    long left = deadline - System.nanoTime();
    renewal =
        left <= period
            ? locks.threads.after(left, () -> sendOn(takeSharers()))
            : locks.threads.after(period, () -> renew(period, deadline));
    if (!open.get()) {
      renewal.cancel(false);
    }
  }

  /** Goes on even when the lock has been voided, so that a gate knows that the load is alive. */
  private void renew(long period, long deadline) {
    if (!open.get()) {
      return;
    }
    locks
        .commands
        .send(new Request(Verb.RENEW, read.key().array()).add(token).add(read.lockTtl()))
        .whenComplete(
            (reply, error) -> {
              if (error != null && open.get()) {
                locks.events.warn("could not renew a lock", error);
              }
            });
    renewAfter(period, deadline);
  }

  /** Sends the write as a fill, and says whether it was stored. After an error it unlocks. */
  CompletableFuture<Boolean> fill(byte[] value, Request write, boolean evenAfterPass) {
    if (!end() && !(evenAfterPass && passed)) {
      return completedFuture(false);
    }
    CompletableFuture<Boolean> filled =
        token == null
            ? completedFuture(false)
            : locks.beforeClose(
                locks
                    .commands
                    .send(write.add("TOKEN", token))
                    .thenApply(reply -> reply != null)
                    .exceptionallyCompose(this::unlockAfter));
    Answer shared = Answer.of(Status.SHARED, value);
    takeSharers().forEach(caller -> caller.answer(shared));
    ended.complete(null);
    return filled;
  }

  /** After an error such as OOM, the lock and its place in a gate are still held. */
  private CompletableFuture<Boolean> unlockAfter(Throwable error) {
    CompletableFuture<Void> unlocked = unlock(Ending.CANCEL);
    return Errors.isUnanswered(error)
        ? CompletableFuture.failedFuture(error) // The caller has paid one timeout already.
        : unlocked.thenCompose(done -> CompletableFuture.failedFuture(error));
  }

  /** Gives the token back with no fill. Never fails. */
  CompletableFuture<Void> release(Ending ending, Throwable error) {
    if (!end()) {
      return completedFuture(null);
    }
    passed = ending == Ending.PASS;
    List<Caller> others = takeSharers();
    return unlock(ending)
        .thenRun(
            () -> {
              switch (ending) {
                case FAIL -> others.forEach(c -> c.completeExceptionally(new LoadException(error)));
                case PASS -> others.forEach(arbiter::joinAlone);
                default -> sendOn(others);
              }
              ended.complete(null);
            });
  }

  private CompletableFuture<Void> unlock(Ending ending) {
    if (token == null) {
      return completedFuture(null);
    }
    return locks.beforeClose(
        locks
            .commands
            .unlock(read.key().array(), token, ending)
            .handle(
                (reply, error) -> {
                  if (error != null) {
                    locks.events.warn("could not give a token back", error);
                  }
                  return null;
                }));
  }

  private void sendOn(List<Caller> others) {
    if (!others.isEmpty()) {
      arbiter.join(others);
    }
  }

  private List<Caller> takeSharers() {
    return sharers.getAndSet(List.of()).stream().filter(caller -> !caller.isDone()).toList();
  }

  private boolean end() {
    if (!open.compareAndSet(true, false)) {
      return false;
    }
    Future<?> timer = renewal;
    if (timer != null) {
      timer.cancel(false);
    }
    locks.forget(this);
    return true;
  }
}
