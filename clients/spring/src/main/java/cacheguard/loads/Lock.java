package cacheguard.loads;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import cacheguard.commands.Answer;
import cacheguard.commands.Payload;
import cacheguard.commands.Read;
import cacheguard.redis.Request;
import cacheguard.redis.Server;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.BiConsumer;

/** The right to load a key, with the server's token or with none. It ends once. */
public final class Lock {
  /** An answer, and the lock if the caller is to load; or the error of a load that it shared. */
  public record Outcome(Answer answer, Lock lock, Throwable loadError) {
    /** Of a load that gave no result: one of those who shared it loads for the rest. */
    public static final Outcome TOGETHER = of(Answer.BUSY);

    /** Of a load whose result is its own caller's: the others each load for themselves. */
    public static final Outcome APART = of(Answer.MISS);

    static Outcome of(Answer answer) {
      return new Outcome(answer, null, null);
    }
  }

  /** Half a second of them. */
  private static final int TICKS_UNTIL_STUCK = 50;

  /**
   * What those who share the load get, once the server has answered its ending or it has outlasted
   * max-load.
   */
  public final CompletableFuture<Outcome> outcome = new CompletableFuture<>();

  public final Read read;

  /** When the view of its load began. */
  public final long view;

  final long granted = System.nanoTime();
  final Terms terms;
  private final Server server;
  private final BiConsumer<String, Throwable> log;
  private final byte[] token;
  private final Duration ttl;
  private final AtomicBoolean open = new AtomicBoolean(true);
  private long renewed = granted;
  private volatile int ticksLockedOut;

  Lock(
      Server server,
      BiConsumer<String, Throwable> log,
      Read read,
      byte[] token,
      Duration ttl,
      Terms terms) {
    this.server = server;
    this.log = log;
    this.read = read;
    this.token = token;
    this.ttl = ttl;
    this.terms = terms;
    this.view = terms.view().ofLoadAt(granted);
  }

  public boolean hasToken() {
    return token != null;
  }

  public boolean isOpen() {
    return open.get();
  }

  /** Whether its loader has long been kept from a monitor or a lock, which a waiter may hold. */
  boolean isStuck() {
    return ticksLockedOut >= TICKS_UNTIL_STUCK;
  }

  /** Renews even a lock that has been voided, so that a gate knows that the load is alive. */
  void tick(long now) {
    ticksLockedOut = Monitors.mayBeDeadlocked(terms.thread()) ? ticksLockedOut + 1 : 0;
    if (isOpen() && now - granted >= terms.maxLoad().toNanos()) {
      outcome.complete(Outcome.TOGETHER);
    } else if (isOpen() && hasToken() && now - renewed >= ttl.toNanos() / 3) {
      renewed = now;
      send(new Request("CACHE.RENEW", read.key()).add(token).add(read.lockTtl()), "renew a lock");
    }
  }

  /** Sends the write as a fill, and says whether it was stored as fresh. */
  public CompletableFuture<Boolean> fill(Payload write) {
    if (!open.compareAndSet(true, false)) {
      return completedFuture(false);
    }
    long lag = granted - view;
    CompletableFuture<Boolean> filled;
    if (token == null || lag > Read.LONGEST_LAG) {
      filled = unlock().thenApply(unlocked -> false);
    } else {
      Request request = write.request(read.key()).add("TOKEN", token);
      filled =
          server
              .send(request.add("LAG", lag > 0 ? Duration.ofNanos(lag) : null))
              .thenApply(reply -> reply != null && !reply.equals(0L))
              .exceptionallyCompose(this::unlockAfter);
    }
    return filled.whenComplete(
        (stored, error) ->
            outcome.complete(Outcome.of(Answer.shared(write.value(), error == null && stored))));
  }

  /** After an error such as OOM, the lock and its place in a gate are still held. */
  private CompletableFuture<Boolean> unlockAfter(Throwable error) {
    CompletableFuture<?> unlocked = unlock();
    return server.faults.isUnanswered(error)
        ? failedFuture(error) // The caller has paid one timeout already.
        : unlocked.thenCompose(done -> failedFuture(error));
  }

  /** Gives the token back with these words, and no fill. Never fails. */
  public CompletableFuture<Void> release(Outcome forSharers, Object... words) {
    return open.compareAndSet(true, false)
        ? unlock(words).thenRun(() -> outcome.complete(forSharers))
        : completedFuture(null);
  }

  public CompletableFuture<Void> cancel() {
    return release(Outcome.TOGETHER);
  }

  private CompletableFuture<?> unlock(Object... words) {
    Request request = new Request("CACHE.UNLOCK", read.key()).add(token).addAll(words);
    return token == null ? completedFuture(null) : send(request, "give a token back");
  }

  private CompletableFuture<?> send(Request request, String purpose) {
    return server
        .send(request)
        .exceptionally(
            error -> {
              log.accept("could not " + purpose, error);
              return null;
            });
  }
}
