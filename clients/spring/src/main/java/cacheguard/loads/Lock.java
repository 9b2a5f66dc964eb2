package cacheguard.loads;

import static java.util.concurrent.CompletableFuture.completedFuture;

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
  /** What the callers who share the load are to do. */
  public sealed interface Outcome {}

  /** Take this. */
  record Loaded(Answer answer) implements Outcome {}

  /** Throw this. */
  public record Failed(Throwable error) implements Outcome {}

  public enum Retry implements Outcome {
    /** One of them loads for the rest. */
    TOGETHER,
    /** Each loads for itself. */
    APART
  }

  /** Completes when the server has answered the ending, or when the load outlasts max-load. */
  final CompletableFuture<Outcome> outcome = new CompletableFuture<>();

  /** Completes when the server has answered the ending. */
  public final CompletableFuture<Void> ended = new CompletableFuture<>();

  final boolean holdsConnection;
  final long view;

  /** The thread that loads, if others may wait for it and it is known. Its line's to use. */
  Thread loader;

  private final Server server;
  private final BiConsumer<String, Throwable> log;
  private final Read read;
  private final byte[] token;
  private final long granted = System.nanoTime();
  private final long deadline;
  private final AtomicBoolean open = new AtomicBoolean(true);
  private volatile long renewEvery;
  private long renewed = granted;

  Lock(
      Server server,
      BiConsumer<String, Throwable> log,
      Read read,
      byte[] token,
      View of,
      Duration maxLoad) {
    this.server = server;
    this.log = log;
    this.read = read;
    this.token = token;
    this.holdsConnection = of.holdsConnection();
    this.view = of.ofLoadAt(granted);
    this.deadline = granted + maxLoad.toNanos();
  }

  public boolean hasToken() {
    return token != null;
  }

  void lasts(Duration lockTtl) {
    renewEvery = lockTtl.toNanos() / 3 + 1;
  }

  /** Renews even a lock that has been voided, so that a gate knows that the load is alive. */
  void tick(long now) {
    if (!open.get()) {
      return;
    }
    if (now - deadline >= 0) {
      outcome.complete(Retry.TOGETHER);
    } else if (renewEvery > 0 && now - renewed >= renewEvery) {
      renewed = now;
      server
          .send(new Request("CACHE.RENEW", read.key()).add(token).add(read.lockTtl()))
          .whenComplete(
              (reply, error) -> {
                if (error != null && open.get()) {
                  log.accept("could not renew a lock", error);
                }
              });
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
        (stored, error) -> end(new Loaded(Answer.shared(write.value(), error == null && stored))));
  }

  /** After an error such as OOM, the lock and its place in a gate are still held. */
  private CompletableFuture<Boolean> unlockAfter(Throwable error) {
    CompletableFuture<Void> unlocked = unlock();
    return server.faults.isUnanswered(error)
        ? CompletableFuture.failedFuture(error) // The caller has paid one timeout already.
        : unlocked.thenCompose(done -> CompletableFuture.failedFuture(error));
  }

  /** Gives the token back with these words, and no fill. Never fails. */
  public CompletableFuture<Void> release(Outcome forSharers, Object... words) {
    return open.compareAndSet(true, false)
        ? unlock(words).thenRun(() -> end(forSharers))
        : completedFuture(null);
  }

  public CompletableFuture<Void> cancel() {
    return release(Retry.TOGETHER);
  }

  private CompletableFuture<Void> unlock(Object... words) {
    if (token == null) {
      return completedFuture(null);
    }
    Request request = new Request("CACHE.UNLOCK", read.key()).add(token);
    for (Object word : words) {
      request.add(word);
    }
    return server
        .send(request)
        .handle(
            (reply, error) -> {
              if (error != null) {
                log.accept("could not give a token back", error);
              }
              return null;
            });
  }

  private void end(Outcome forSharers) {
    outcome.complete(forSharers);
    ended.complete(null);
  }
}
