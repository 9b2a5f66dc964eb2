package cacheguard.spring;

import static java.util.Arrays.asList;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.delayedExecutor;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import cacheguard.spring.Answer.Status;
import cacheguard.spring.Format.Key;
import cacheguard.spring.Redis.Command;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.ThreadLocalRandom;
import org.springframework.data.redis.cache.RedisCacheConfiguration;

/** Turns one cache's operations into the module's commands, according to its policy. */
record Store(Redis redis, Format format, Policy policy, Executor executor) {
  private static final Duration DEFAULT_TTL = Duration.ofMinutes(10);
  private static final long FIRST_PAUSE = Duration.ofMillis(5).toNanos();
  private static final long LONGEST_PAUSE = Duration.ofMillis(100).toNanos();

  /** Reads without taking a lock. */
  CompletableFuture<Answer> peek(Key key) {
    return redis.call(Command.GET, key.bytes(), List.of("WITHTTL")).thenApply(Answer::of);
  }

  /**
   * Reads, and takes the lock if it is free. {@code WAIT} would park the shared connection, and the
   * awaited fill behind it, so a {@code busy} key is asked for again until {@code max-wait}.
   */
  CompletableFuture<Answer> read(Key key) {
    return read(key.bytes(), System.nanoTime() + policy.maxWait().toNanos(), FIRST_PAUSE);
  }

  private CompletableFuture<Answer> read(byte[] key, long deadline, long pause) {
    Command command = policy.servesStale() ? Command.LOGICALGET : Command.GETLOCK;
    return redis
        .call(command, key, asList(policy.lockTtl(), "WITHTTL"))
        .thenApply(Answer::of)
        .thenCompose(
            answer -> {
              long left = deadline - System.nanoTime();
              if (answer.status() != Status.BUSY || left <= 0) {
                return completedFuture(answer);
              }
              long delay = Math.min(left, ThreadLocalRandom.current().nextLong(pause / 2, pause));
              return completedFuture(Math.min(2 * pause, LONGEST_PAUSE))
                  .thenComposeAsync(
                      next -> read(key, deadline, next),
                      delayedExecutor(delay, NANOSECONDS, executor));
            });
  }

  /** Says whether the value was stored. The condition is none, {@code NX} or a token's. */
  CompletableFuture<Boolean> write(Key key, Object value, Object... condition) {
    Command command;
    List<Object> args = new ArrayList<>();
    if (value == null) {
      command = Command.SETNULL;
      // Even where nulls are not cached, one has to end the round and displace the old value.
      Duration ttl =
          configuration().getAllowCacheNullValues() ? policy.nullTtl() : Duration.ofMillis(1);
      args.add(ttl);
    } else if (policy.servesStale()) {
      command = Command.LOGICALSET;
      args.addAll(
          asList(format.encode(value), ttl(key, value), policy.jitter(), "STALE", policy.stale()));
    } else {
      command = Command.SETJITTER;
      args.addAll(asList(format.encode(value), ttl(key, value), policy.jitter()));
    }
    args.addAll(asList(condition));
    return redis.call(command, key.bytes(), args).thenApply(reply -> reply.get(0) != null);
  }

  CompletableFuture<?> unlock(Key key, byte[] token, boolean failed) {
    return redis.call(Command.UNLOCK, key.bytes(), asList(token, failed ? "FAILED" : null));
  }

  boolean invalidate(Key key) {
    return Redis.await(redis.call(Command.INVALIDATE, key.bytes(), List.of())).get(0).equals(1L);
  }

  private Duration ttl(Key key, Object value) {
    if (policy.ttl() != null) {
      return policy.ttl();
    }
    Duration ttl = configuration().getTtlFunction().getTimeToLive(key.source(), value);
    return ttl == null || ttl.toMillis() <= 0 ? DEFAULT_TTL : ttl;
  }

  private RedisCacheConfiguration configuration() {
    return format.getCacheConfiguration();
  }
}
