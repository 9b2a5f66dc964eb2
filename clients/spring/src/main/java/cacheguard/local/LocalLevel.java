package cacheguard.local;

import static java.util.concurrent.CompletableFuture.completedFuture;

import cacheguard.base.Bytes;
import cacheguard.base.Threads;
import cacheguard.commands.Answer;
import cacheguard.commands.Commands;
import cacheguard.redis.Request;
import cacheguard.redis.Tracking;
import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import java.time.Duration;
import java.util.Arrays;
import java.util.concurrent.CompletableFuture;

/**
 * Copies of fresh values in Caffeine, each kept until Redis reports a change or its freshness ends.
 * A copy is only ever made from a tracked read, never from a load or a hand-over.
 */
public final class LocalLevel {
  /** Takes its place before its read is sent, so that no change can slip past it. */
  public static final class Copy {
    private long freshUntil;
    private volatile boolean hasArrived;

    /** Null for no such row. */
    public byte[] bytes;

    /** The decoded value, if callers may share it. */
    public volatile Object shared;
  }

  private final Tracking tracking;
  private final long maxAge;
  private final Cache<Bytes, Copy> copies;

  public LocalLevel(Tracking tracking, Threads threads, long size, Duration maxAge) {
    this.tracking = tracking;
    this.maxAge = maxAge.toNanos();
    this.copies = Caffeine.newBuilder().maximumSize(size).executor(threads::reply).build();
  }

  public Copy get(Bytes name) {
    Copy copy = copies.getIfPresent(name);
    return copy != null && copy.hasArrived && copy.freshUntil - System.nanoTime() > 0 ? copy : null;
  }

  /**
   * Reads under tracking, and keeps what stays fresh for longer than {@code margin}. Gives that,
   * else a miss, or null if it could not read.
   */
  public CompletableFuture<Answer> read(Bytes name, Duration margin, Commands commands) {
    Copy copy = new Copy();
    if (copies.asMap().merge(name, copy, (old, own) -> old.hasArrived ? own : old) != copy) {
      return completedFuture(null); // Another caller is making the copy.
    }
    long sent = System.nanoTime();
    return readTrusted(name, commands)
        .handle(
            (answer, error) -> {
              long fresh = answer == null ? 0 : freshness(answer, margin);
              if (fresh <= 0) {
                copies.asMap().remove(name, copy);
                return answer == null ? null : Answer.MISS;
              }
              // A logical expiry changes nothing in the key, so no message announces it.
              copy.freshUntil = sent + Math.min(maxAge, fresh);
              copy.bytes = answer.value();
              copy.hasArrived = true;
              return answer.copy();
            });
  }

  /** CACHE.GET tells the ttl, but only FRESH withholds a value that is distrusted or audited. */
  private CompletableFuture<Answer> readTrusted(Bytes name, Commands commands) {
    CompletableFuture<Object> fresh = tracking.read(new Request("CACHE.FRESH", name));
    return tracking
        .read(Commands.peeking(name))
        .thenCompose(
            reply -> {
              Answer answer = reply == null ? null : Answer.parse(reply, false);
              if (answer == null || !answer.isFresh()) {
                return completedFuture(answer);
              }
              CompletableFuture<Boolean> isTrusted =
                  answer.value() == null
                      ? commands.isTrusted(name)
                      : fresh.thenApply(value -> Arrays.equals((byte[]) value, answer.value()));
              return isTrusted.thenApply(trusted -> trusted ? answer : Answer.MISS);
            });
  }

  private static long freshness(Answer answer, Duration margin) {
    if (!answer.isFresh()) {
      return 0;
    }
    if (answer.ttl().isNegative()) {
      return Long.MAX_VALUE;
    }
    return answer.ttl().toNanos()
        - (margin == null || answer.value() == null ? 0 : margin.toNanos());
  }

  /** Drops a key's copy, or for null all. */
  public void drop(Bytes name) {
    if (name == null) {
      copies.invalidateAll();
    } else {
      copies.invalidate(name);
    }
  }
}
