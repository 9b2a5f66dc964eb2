package cacheguard;

import cacheguard.Answer.Status;
import cacheguard.internal.Threads;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;

/** The locks that the process holds, and the commands that may yet win or return one. */
final class Locks {
  private static final Duration USUAL_LOCK_TTL = Duration.ofSeconds(3);

  final Commands commands;
  final Threads threads;
  final Events events;
  private final Set<Lock> held = ConcurrentHashMap.newKeySet();
  private final Set<CompletableFuture<?>> unanswered = ConcurrentHashMap.newKeySet();
  private volatile Duration serverLockTtl;
  private volatile boolean closed;

  Locks(Commands commands, Threads threads, Events events) {
    this.commands = commands;
    this.threads = threads;
    this.events = events;
  }

  /** Has the first caller who is still there load. The others share that, or the old value. */
  void grant(List<Caller> group, Answer answer, Caller.Arbiter arbiter) {
    boolean miss = answer.status() == Status.MISS;
    Caller first = group.get(0);
    Lock lock = new Lock(this, first.read, answer.token(), miss ? group : List.of(), arbiter);
    if (hand(lock, group, answer)) {
      if (miss) {
        group.forEach(caller -> caller.startWaiting(threads, answer.ttl()));
      } else {
        group.forEach(caller -> caller.answer(answer));
      }
    }
  }

  /** Says whether somebody took the lock. If not, it has been given back. */
  boolean hand(Lock lock, List<Caller> group, Answer answer) {
    held.add(lock);
    for (Caller caller : group) {
      if (!closed && caller.complete(new Caller.Result(answer, lock))) {
        if (answer.token() != null) {
          timeOfLock(caller.read, answer).thenAccept(ttl -> lock.keep(ttl, caller.maxLoad));
        }
        return true;
      }
    }
    lock.release(Ending.CANCEL, null);
    return false;
  }

  /** Only a miss tells its lock's time. With a value, {@code WITHTTL} gives the value's. */
  private CompletableFuture<Duration> timeOfLock(Read read, Answer answer) {
    if (read.lockTtl() == null && answer.status() == Status.MISS) {
      serverLockTtl = answer.ttl();
    }
    Duration known = read.lockTtl() != null ? read.lockTtl() : serverLockTtl;
    if (known != null) {
      return CompletableFuture.completedFuture(known);
    }
    return commands
        .inspect(read.key().array())
        .handle(
            (fields, error) -> {
              if (error != null) {
                return USUAL_LOCK_TTL;
              }
              return fields.get("lock-ms") instanceof Long left && left > 0
                  ? serverLockTtl = Duration.ofMillis(left)
                  : USUAL_LOCK_TTL;
            });
  }

  void forget(Lock lock) {
    held.remove(lock);
  }

  /** Has {@link #close} wait for this command. */
  <T> CompletableFuture<T> beforeClose(CompletableFuture<T> command) {
    unanswered.add(command);
    command.whenComplete((reply, error) -> unanswered.remove(command));
    return command;
  }

  /** Gives every token back, and from now on each new one at once. */
  CompletableFuture<Void> close() {
    closed = true;
    return releaseAll();
  }

  CompletableFuture<Void> releaseAll() {
    held.forEach(lock -> lock.release(Ending.CANCEL, null));
    // A read that is answered now may win a token, whose return is one more command to wait for.
    return answered().thenCompose(reads -> answered());
  }

  private CompletableFuture<Void> answered() {
    return CompletableFuture.allOf(unanswered.toArray(CompletableFuture<?>[]::new))
        .exceptionally(error -> null);
  }
}
