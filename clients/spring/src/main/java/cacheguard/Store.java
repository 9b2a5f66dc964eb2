package cacheguard;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import cacheguard.Answer.Status;
import cacheguard.Listener.Hit;
import cacheguard.internal.Bytes;
import cacheguard.internal.Errors;
import io.lettuce.core.RedisConnectionException;
import java.time.Duration;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.function.Function;
import java.util.function.Supplier;

/** What a cache and all of its views share: keys, codec, limits and the local level. */
final class Store<K, V> {
  /** From {@link #local}, where null is a value. */
  static final Object NO_COPY = new Object();

  final Cacheguard guard;
  final String name;
  final Events events;
  final Codec<V> codec;
  final LocalLevel local;

  /** Null if callers are to get Redis's errors. */
  final DirectLoads direct;

  private final Function<? super K, byte[]> keys;
  private final Semaphore refreshes;
  private final boolean sharesValues;

  Store(CacheBuilder<K, V> settings) {
    guard = settings.guard;
    name = settings.name;
    events = new Events(name, settings.reports ? guard.listener : null);
    codec = settings.codec;
    keys = settings.keys;
    refreshes = settings.refreshes == 0 ? null : new Semaphore(settings.refreshes);
    direct = settings.directLoads == 0 ? null : new DirectLoads(guard.locks, settings.directLoads);
    sharesValues = settings.sharesLocalValues || codec.isImmutable();
    local =
        settings.localSize == 0
            ? null
            : new LocalLevel(
                guard.tracking, guard.threads, settings.localSize, settings.localMaxAge);
    if (local != null) {
      guard.tracking.register(local);
    }
  }

  /** The name in Redis. It is made on the caller's thread, on which it may depend. */
  byte[] key(K key) {
    guard.checkOpen();
    return Bytes.concat(guard.prefix, keys.apply(requireNonNull(key, "The key is null")));
  }

  byte[] encode(V value) {
    try {
      return value == null ? null : requireNonNull(codec.encode(value), "The codec gave null");
    } catch (Exception e) {
      events.error(e);
      throw e instanceof RuntimeException known
          ? known
          : new IllegalArgumentException(
              "The codec of cache '" + name + "' cannot encode a " + value.getClass().getName(), e);
    }
  }

  /** The value of the local copy, or {@link #NO_COPY}. */
  Object local(K key) {
    LocalLevel.Copy copy = local == null ? null : local.get(key);
    if (copy == null) {
      return NO_COPY;
    }
    Object value = copy.shared;
    if (value == null && copy.bytes != null) {
      try {
        value = codec.decode(copy.bytes.clone());
      } catch (Exception e) {
        local.discard(copy);
        return NO_COPY;
      }
      copy.shared = sharesValues ? value : null;
    }
    events.hit(Hit.LOCAL);
    return value;
  }

  /** The first read of a call. Gives something fresh, or null if a locking read has to follow. */
  CompletableFuture<Answer> readFresh(K key, byte[] name, Duration early) {
    if (direct != null && guard.outages.isDown(name)) {
      return failedFuture(new KnownOutage());
    }
    if (local == null) {
      return guard.commands.fresh(name, early);
    }
    return local
        .read(key, name, early)
        .thenCompose(
            answer ->
                answer == null
                    ? guard.commands.fresh(name, early)
                    : completedFuture(answer.isFresh() ? answer : null));
  }

  /** As {@link #readFresh}, for each key. */
  Map<K, CompletableFuture<Answer>> readFresh(Map<K, Read> reads, Duration early) {
    Map<K, CompletableFuture<Answer>> answers = new LinkedHashMap<>();
    List<byte[]> names = reads.values().stream().map(read -> read.key().array()).toList();
    if (local != null || direct != null && names.stream().anyMatch(guard.outages::isDown)) {
      reads.forEach((key, read) -> answers.put(key, readFresh(key, read.key().array(), early)));
    } else {
      Iterator<CompletableFuture<Answer>> each = guard.commands.freshEach(names, early).iterator();
      reads.keySet().forEach(key -> answers.put(key, each.next()));
    }
    return answers;
  }

  /** Decodes an answer that has something to serve. Gives null, and logs, if the codec fails. */
  Lookup<V> serve(Answer answer, Load<V> refresh) {
    V value;
    try {
      value = answer.value() == null ? null : codec.decode(answer.value());
    } catch (Exception e) {
      events.error("cannot decode a stored value, and loads it again", e);
      return null;
    }
    events.hit(
        switch (answer.status()) {
          case STALE -> Hit.STALE;
          case ABSENT -> Hit.ABSENT;
          case SHARED -> Hit.SHARED;
          default -> Hit.FRESH;
        });
    return new Lookup<>(this, true, value, answer.status() == Status.STALE, refresh);
  }

  /** Reports an error of a read, and says whether its caller may load directly instead. */
  boolean canDoWithout(byte[] key, Throwable error) {
    if (Errors.unwrap(error) instanceof KnownOutage) {
      return true;
    }
    if (direct == null || !Errors.isRedisFailure(error) || guard.isClosed()) {
      events.error(error);
      return false;
    }
    guard.outages.note(key, error);
    events.error("loads directly, as Redis has failed", error);
    return true;
  }

  RuntimeException shed(Answer refusal) {
    String reason = refusal.status() == Status.BUSY ? "is still loading" : "is shedding loads";
    return guard.shedException.apply("Cache '" + name + "' " + reason, refusal.ttl());
  }

  /**
   * Says whether refreshes are done in the background. One for which there is no room is skipped.
   */
  boolean refreshInBackground(Supplier<CompletableFuture<?>> refresh, Runnable skip) {
    if (refreshes == null) {
      return false;
    }
    if (!refreshes.tryAcquire()) {
      skip.run();
      return true;
    }
    guard.threads.load(
        () ->
            refresh
                .get()
                .whenComplete(
                    (value, error) -> {
                      refreshes.release();
                      if (error != null) {
                        events.warn("could not refresh a value in the background", error);
                      }
                    }));
    return true;
  }

  /** Stands in for the timeout that a read would have met. No caller is given it. */
  private static final class KnownOutage extends RedisConnectionException {
    private static final long serialVersionUID = 1;

    KnownOutage() {
      super("Redis is down");
    }
  }
}
