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
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Copies of fresh values in Caffeine, each kept until Redis reports a change or its freshness ends.
 * A copy is only ever made from a tracked read, never from a load or a hand-over.
 */
public final class LocalLevel {
  private static final long TICK = Duration.ofSeconds(1).toNanos();
  private static final long AHEAD = Duration.ofSeconds(5).toNanos();

  /** Takes its place in the index before its read is sent, so that no change can slip past it. */
  public static final class Copy {
    private final Object key;
    public final Bytes name;
    private long freshUntil;
    private volatile boolean dropped;
    private volatile boolean arrived;

    /** Null for no such row. */
    public byte[] bytes;

    /** The decoded value, if callers may share it. */
    public volatile Object shared;

    private Copy(Object key, Bytes name) {
      this.key = key;
      this.name = name;
    }
  }

  private final Tracking tracking;
  private final long maxAge;

  /** By the application's key, so that a hit does not have to build the name in Redis. */
  private final Cache<Object, Copy> copies;

  /** By the name in Redis, which is how changes are reported. */
  private final Map<Bytes, Copy> index = new ConcurrentHashMap<>();

  /**
   * A time a few seconds ahead. A copy that is fresh until after it needs no look at the clock,
   * which would be most of a hit's cost. After a stall of the whole process it is as late as the
   * server's messages are.
   */
  private volatile long horizon;

  public LocalLevel(Tracking tracking, Threads threads, long size, Duration maxAge) {
    this.tracking = tracking;
    this.maxAge = maxAge.toNanos();
    this.copies =
        Caffeine.newBuilder()
            .maximumSize(size)
            .executor(threads::reply)
            .<Object, Copy>evictionListener((key, copy, cause) -> unlist(copy))
            .build();
    advance(threads);
  }

  private void advance(Threads threads) {
    horizon = System.nanoTime() + AHEAD;
    threads.after(TICK, () -> advance(threads));
  }

  public Copy get(Object key) {
    Copy copy = copies.getIfPresent(comparable(key));
    if (copy == null || copy.dropped) {
      return null;
    }
    return copy.freshUntil - horizon > 0 || copy.freshUntil - System.nanoTime() > 0 ? copy : null;
  }

  /**
   * Reads under tracking, and keeps what stays fresh for longer than {@code margin}. Gives that,
   * else a miss, or null if it could not read.
   */
  public CompletableFuture<Answer> read(
      Object key, Bytes name, Duration margin, Commands commands) {
    Copy copy = new Copy(comparable(key), name);
    Copy old = index.get(copy.name);
    if (old != null && old.arrived) {
      discard(old);
    }
    if (index.putIfAbsent(copy.name, copy) != null) {
      return completedFuture(null); // Another caller is making the copy.
    }
    long sent = System.nanoTime();
    return readTrusted(name, commands)
        .handle(
            (answer, error) -> {
              long fresh = answer == null ? 0 : freshness(answer, margin);
              if (fresh <= 0) {
                discard(copy);
                return answer == null ? null : Answer.MISS;
              }
              // A logical expiry changes nothing in the key, so no message announces it.
              keep(copy, answer.value(), sent + Math.min(maxAge, fresh));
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

  private void keep(Copy copy, byte[] bytes, long freshUntil) {
    copy.bytes = bytes;
    copy.freshUntil = freshUntil;
    copy.arrived = true;
    copies.put(copy.key, copy);
    if (copy.dropped) {
      discard(copy);
    }
  }

  /** Drops a key's copy, or for null all. */
  public void drop(Bytes name) {
    Copy copy = name == null ? null : index.get(name);
    if (copy != null) {
      discard(copy);
    } else if (name == null) {
      index.values().forEach(this::discard);
    }
  }

  public void discard(Copy copy) {
    unlist(copy);
    copies.asMap().remove(copy.key, copy);
  }

  private void unlist(Copy copy) {
    copy.dropped = true;
    index.remove(copy.name, copy);
  }

  private static Object comparable(Object key) {
    return key instanceof byte[] bytes ? new Bytes(bytes) : key;
  }
}
