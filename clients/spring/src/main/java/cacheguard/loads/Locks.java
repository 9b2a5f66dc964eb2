package cacheguard.loads;

import cacheguard.base.Bytes;
import cacheguard.base.Futures;
import cacheguard.base.Threads;
import cacheguard.commands.Answer;
import cacheguard.commands.Answer.Status;
import cacheguard.commands.Commands;
import cacheguard.commands.Read;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BiConsumer;

/** The locks that are held, which it renews, and the commands that may yet win or return one. */
public final class Locks {
  private static final Duration USUAL_LOCK_TTL = Duration.ofSeconds(3);

  /** One timer for all locks: one for each would wake the timer's thread on every miss. */
  private static final long TICK = Duration.ofMillis(10).toNanos();

  /** The loads in the whole process whose callers have yet to get a database connection. */
  private static final AtomicInteger UNCONNECTED = new AtomicInteger();

  final Commands commands;
  final Threads threads;
  private final BiConsumer<String, Throwable> log;
  private final Set<Lock> held = ConcurrentHashMap.newKeySet();
  private final Set<CompletableFuture<?>> unanswered = ConcurrentHashMap.newKeySet();
  private final AtomicBoolean ticking = new AtomicBoolean();
  private volatile Duration serverLockTtl;

  public Locks(Commands commands, Threads threads, BiConsumer<String, Throwable> log) {
    this.commands = commands;
    this.threads = threads;
    this.log = log;
  }

  /** Whether a caller that holds a database connection may be keeping a loader from one. */
  static boolean mayBeStarved() {
    return UNCONNECTED.get() > 0;
  }

  /** Takes up the answer's token, or starts a load that has none. */
  public Lock hold(Read read, Answer answer, View view, Duration maxLoad) {
    Lock lock = new Lock(commands.server, log, read, answer.token(), view, maxLoad);
    int unconnected = view.holdsConnection() ? 0 : 1;
    UNCONNECTED.addAndGet(unconnected);
    lock.outcome.thenRun(() -> UNCONNECTED.addAndGet(-unconnected));
    held.add(lock);
    lock.ended.thenRun(() -> held.remove(lock));
    if (lock.hasToken()) {
      timeOfLock(read, answer).thenAccept(lock::lasts);
    }
    tickLater();
    return lock;
  }

  /** Gives a key's lock, or null if it is busy or has a value. Nobody shares it or waits for it. */
  public CompletableFuture<Lock> tryLock(Bytes key, View view, Duration maxLoad) {
    Read read = Read.plain(key);
    long now = System.nanoTime();
    return beforeClose(
        commands
            .lock(read, null, now - view.ofLoadAt(now))
            .thenApply(
                answer -> answer.token() == null ? null : hold(read, answer, view, maxLoad)));
  }

  private void tickLater() {
    if (!ticking.get() && ticking.compareAndSet(false, true)) {
      threads.after(TICK, this::tick);
    }
  }

  private void tick() {
    long now = System.nanoTime();
    ticking.set(false);
    held.forEach(lock -> lock.tick(now));
    if (held.stream().anyMatch(lock -> !lock.outcome.isDone())) {
      tickLater();
    }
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
        .inspect(read.key())
        .handle(
            (fields, error) ->
                error == null && fields.get("lock-ms") instanceof Long left && left > 0
                    ? serverLockTtl = Duration.ofMillis(left)
                    : USUAL_LOCK_TTL);
  }

  /** Has {@link #releaseAll} wait for this read. */
  <T> CompletableFuture<T> beforeClose(CompletableFuture<T> read) {
    unanswered.add(read);
    read.whenComplete((reply, error) -> unanswered.remove(read));
    return read;
  }

  /** Gives every token back, also those that reads in flight are about to win. */
  public CompletableFuture<Void> releaseAll() {
    held.forEach(Lock::cancel);
    return Futures.settled(List.copyOf(unanswered))
        .thenCompose(
            answered -> {
              held.forEach(Lock::cancel);
              return Futures.settled(held.stream().map(lock -> lock.ended).toList());
            });
  }
}
