package cacheguard.commands;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import cacheguard.base.Bytes;
import cacheguard.base.Futures;
import cacheguard.commands.Answer.Status;
import cacheguard.redis.Connection;
import cacheguard.redis.Faults;
import cacheguard.redis.Request;
import cacheguard.redis.Server;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;

/** The reads, each of which may take more than one command. */
public final class Commands {
  private static final long RECHECK = Duration.ofSeconds(30).toNanos();
  private static final long SLOW = Duration.ofMillis(100).toNanos();

  public final Server server;
  private final Faults faults;
  private final AtomicInteger troubles = new AtomicInteger();

  /** When CACHE.MFRESH was last refused. */
  private volatile long mfreshRefused = System.nanoTime() - RECHECK;

  public Commands(Server server) {
    this.server = server;
    this.faults = server.faults;
  }

  /** Gives a hit, or null if a locking read has to follow. */
  public CompletableFuture<Answer> fresh(Bytes key, Duration margin, boolean blocks) {
    Request request = new Request("CACHE.FRESH", key).add(margin).awaited(blocks);
    return server.send(request).thenApply(Commands::hit);
  }

  /** As {@link #fresh} for each key, but in one command, which costs far less, if that will do. */
  public List<CompletableFuture<Answer>> freshEach(List<Bytes> keys, Duration margin) {
    if (margin != null || server.isCluster() || System.nanoTime() - mfreshRefused < RECHECK) {
      return keys.stream().map(key -> fresh(key, margin, false)).toList();
    }
    CompletableFuture<List<?>> values = mfresh(keys);
    return IntStream.range(0, keys.size())
        .mapToObj(
            i ->
                values.thenCompose(
                    all ->
                        all == null
                            ? fresh(keys.get(i), null, false)
                            : completedFuture(hit(all.get(i)))))
        .toList();
  }

  /**
   * Gives null if the user may not run the command, or if a plain client is used with a cluster
   * that has one shard.
   */
  private CompletableFuture<List<?>> mfresh(List<Bytes> keys) {
    return server
        .send(Request.onKeys("CACHE.MFRESH", keys))
        .handle(
            (values, error) -> {
              if (error == null) {
                return (List<?>) values;
              }
              boolean isDenied =
                  faults.isReply(error, "NOPERM") && error.getMessage().contains("'cache.mfresh'");
              if (!isDenied && !faults.isReply(error, "CROSSSLOT")) {
                throw Futures.unchecked(error);
              }
              mfreshRefused = System.nanoTime();
              return null;
            });
  }

  private static Answer hit(Object value) {
    return value == null ? null : Answer.of(Status.HIT, (byte[]) value);
  }

  public static Request peeking(Bytes key) {
    return new Request("CACHE.GET", key).add("WITHTTL");
  }

  /** Reads without taking a lock. */
  public CompletableFuture<Answer> peek(Bytes key) {
    return server.send(peeking(key)).thenApply(reply -> Answer.parse(reply, false));
  }

  /** For a caller that has a loader, to whom a value from before a crash is a miss. */
  public CompletableFuture<Answer> peekTrusted(Bytes key) {
    return isTrusted(key)
        .thenCompose(trusted -> trusted ? peek(key) : completedFuture(Answer.MISS));
  }

  /** False also for a missing key, or if the server does not say. */
  public CompletableFuture<Boolean> isTrusted(Bytes key) {
    return inspect(key)
        .handle(
            (fields, error) ->
                error == null && !fields.isEmpty() && !fields.containsKey("distrusted"));
  }

  /** Reads, and takes the lock if it is free. */
  public CompletableFuture<Answer> lock(Read read, String batch, long lag) {
    if (read.filter() == null) {
      return lock(read, read.request(false, batch, lag));
    }
    if (!server.canCombine(read.key(), read.filter())) {
      return checkThenLock(read, batch, lag);
    }
    // While their slot moves, the key and the filter may be on different nodes.
    return lock(read, read.request(true, batch, lag))
        .exceptionallyCompose(
            error ->
                faults.isReply(error, "TRYAGAIN")
                    ? checkThenLock(read, batch, lag)
                    : failedFuture(error));
  }

  private CompletableFuture<Answer> checkThenLock(Read read, String batch, long lag) {
    return server
        .send(new Request("CACHE.BFCHECK", read.filter()).add(read.item()))
        .thenCompose(
            passed ->
                passed.equals(List.of(1L))
                    ? lock(read, read.request(false, batch, lag))
                    : peekTrusted(read.key())
                        .thenApply(
                            held -> canServe(read, held) ? held : Answer.of(Status.ABSENT, null)));
  }

  private CompletableFuture<Answer> lock(Read read, Request request) {
    long sent = System.nanoTime();
    return server
        .send(request)
        .handle(
            (reply, error) -> {
              if (error != null || System.nanoTime() - sent > SLOW) {
                troubles.incrementAndGet();
              }
              return error == null
                  ? completedFuture(Answer.parse(reply, false))
                  : peekAfter(read, error);
            })
        .thenCompose(answer -> answer);
  }

  /** While writes are refused, stale values and null markers can still be read. */
  private CompletableFuture<Answer> peekAfter(Read read, Throwable error) {
    return faults.isWriteRefused(error)
        ? peekTrusted(read.key())
            .thenCompose(held -> canServe(read, held) ? completedFuture(held) : failedFuture(error))
        : failedFuture(error);
  }

  private static boolean canServe(Read read, Answer answer) {
    return answer.isFresh() || answer.status() == Status.STALE && read.servesStale();
  }

  /** How many locking reads have failed or been slow, as when the server holds writes. */
  public int troubles() {
    return troubles.get();
  }

  /** Waits in the server, after a read has passed the guard. */
  public CompletableFuture<Answer> await(
      Connection on, Read read, String batch, long lag, Duration wait) {
    return on.park(read.request(false, batch, lag), wait)
        .thenApply(reply -> Answer.parse(reply, true));
  }

  /** The fields of {@code CACHE.INSPECT}, or none for a missing key. */
  public CompletableFuture<Map<String, Object>> inspect(Bytes key) {
    return server
        .send(new Request("CACHE.INSPECT", key))
        .thenApply(
            reply -> {
              List<?> pairs = reply == null ? List.of() : (List<?>) reply;
              Map<String, Object> fields = new HashMap<>();
              for (int i = 0; i < pairs.size(); i += 2) {
                fields.put(Bytes.text(pairs.get(i)), pairs.get(i + 1));
              }
              return fields;
            });
  }
}
