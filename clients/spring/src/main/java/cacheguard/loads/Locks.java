package cacheguard.loads;

import cacheguard.base.Futures;
import cacheguard.base.Threads;
import cacheguard.commands.Answer;
import cacheguard.commands.Answer.Status;
import cacheguard.commands.Read;
import cacheguard.redis.Server;
import java.time.Duration;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.function.BiConsumer;
import java.util.stream.IntStream;

/** The locks that are held, which it renews. */
final class Locks {
  /** How many loads there are in the whole process, for each {@link View.Connected}. */
  private static final AtomicIntegerArray LOADS = new AtomicIntegerArray(3);

  private final Server server;
  final Threads threads;
  private final BiConsumer<String, Throwable> log;
  private final Set<Lock> held = ConcurrentHashMap.newKeySet();

  /** One timer for all locks: one for each would wake the timer's thread on every miss. */
  private final Runnable tickSoon;

  /** Only a miss tells the server's. Until one has, a low guess costs just a few renewals. */
  private volatile Duration usualTtl = Duration.ofMillis(300);

  Locks(Server server, Threads threads, BiConsumer<String, Throwable> log) {
    this.server = server;
    this.threads = threads;
    this.log = log;
    this.tickSoon = threads.alarm(Duration.ofMillis(10), this::tick);
  }

  /** Whether a loader is less sure of a database connection than this caller, who may have it. */
  static boolean mayBeStarvedBy(View caller) {
    return IntStream.range(0, caller.connected().ordinal()).anyMatch(less -> LOADS.get(less) > 0);
  }

  /** Takes up the answer's token, or starts a load that has none. */
  Lock hold(Read read, Answer answer, Terms terms) {
    if (read.lockTtl() == null && answer.token() != null && answer.status() == Status.MISS) {
      usualTtl = answer.ttl();
    }
    Duration ttl = read.lockTtl() == null ? usualTtl : read.lockTtl();
    Lock lock = new Lock(server, log, read, answer.token(), ttl, terms);
    LOADS.incrementAndGet(terms.view().connected().ordinal());
    held.add(lock);
    lock.outcome.thenRun(
        () -> {
          LOADS.decrementAndGet(terms.view().connected().ordinal());
          held.remove(lock);
        });
    tickSoon.run();
    return lock;
  }

  private void tick() {
    long now = System.nanoTime();
    held.forEach(lock -> lock.tick(now));
    if (!held.isEmpty()) {
      tickSoon.run();
    }
  }

  CompletableFuture<Void> cancelAll() {
    held.forEach(Lock::cancel);
    return Futures.settled(held.stream().map(lock -> lock.outcome).toList());
  }
}
