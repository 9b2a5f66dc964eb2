package cacheguard;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.CompletableFuture.completedFuture;

import cacheguard.Listener.Hit;
import cacheguard.base.Bytes;
import cacheguard.base.Slots;
import cacheguard.commands.Answer;
import cacheguard.commands.Payload;
import cacheguard.loads.Nesting;
import cacheguard.local.LocalLevel;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.function.Function;

/** What a cache and all of its views share: keys, codec, limits and the local level. */
final class Store<K, V> {
  /** Stands for nothing to serve, where null is a value. */
  static final Object NOTHING = new Object();

  private static final double OFTEN = 0.1;
  private static final double WEIGHT = 1.0 / 64;

  final Engine engine;
  final String name;
  final Events events;
  final Codec<V> codec;
  final LocalLevel local;

  /** Null if the caller refreshes. */
  final Semaphore refreshes;

  /** Null if callers are to get Redis's errors. */
  final Slots<Boolean> directLoads;

  private final Function<? super K, byte[]> keys;
  private final boolean sharesValues;

  /** Moving averages need not be exact, so threads race for this one. */
  private volatile double missRate;

  private volatile int troubles;

  /** See the builder's methods of these names. Zero turns each off. */
  record Limits(int refreshes, int directLoads, LocalLevel local, boolean sharesLocalValues) {
    static final Limits NONE = new Limits(0, 0, null, false);
  }

  Store(
      Engine engine, String name, Codec<V> codec, Function<? super K, byte[]> keys, Limits limits) {
    this.engine = engine;
    this.name = name;
    this.codec = codec;
    this.keys = keys;
    events = new Events(name, engine.listener);
    refreshes = limits.refreshes == 0 ? null : new Semaphore(limits.refreshes);
    directLoads =
        limits.directLoads == 0 ? null : new Slots<>(Collections.nCopies(limits.directLoads, true));
    sharesValues = limits.sharesLocalValues || codec.isImmutable();
    local = limits.local;
  }

  /** The name in Redis. It is made on the caller's thread, on which it may depend. */
  Bytes key(K key) {
    engine.checkOpen();
    return new Bytes(
        Bytes.concat(engine.prefix, keys.apply(requireNonNull(key, "The key is null"))));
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

  Payload payload(V value, Options options) {
    List<byte[]> tags = new ArrayList<>(0);
    for (String tag : options.tags) {
      byte[] whole = engine.name(tag).array();
      Options.require(
          whole.length <= Options.LONGEST_TAG, "A tag may have 512 bytes, its key prefix included");
      tags.add(whole);
    }
    return options.payload(encode(value), tags);
  }

  /** Whether the cache may hold a value for this key that the caller knows to be old. */
  boolean isOutdated(Bytes key, Transaction transaction) {
    return engine.outbox.hasUnsent(key)
        || transaction != null && transaction.hasChanged(engine.outbox, key);
  }

  /**
   * The value of the local copy, or {@link #NOTHING}. A loader gets none: a copy can lag behind
   * Redis, and what is built from it would be stored for a whole ttl.
   */
  Object local(Bytes key, Transaction transaction) {
    LocalLevel.Copy copy = local == null ? null : local.get(key);
    if (copy == null || Nesting.innermost() != null || isOutdated(key, transaction)) {
      return NOTHING;
    }
    Object value = copy.shared;
    if (value == null && copy.bytes != null) {
      try {
        value = codec.decode(copy.bytes.clone());
      } catch (Exception e) {
        local.drop(key);
        return NOTHING;
      }
      copy.shared = sharesValues ? value : null;
    }
    events.hit(Hit.LOCAL);
    return value;
  }

  /** The first read of a call. Gives something fresh, or null if a locking read has to follow. */
  CompletableFuture<Answer> readFresh(Bytes name, Duration early, boolean blocks) {
    if (local == null) {
      return engine.commands.fresh(name, early, blocks);
    }
    return local
        .read(name, early, engine.commands)
        .thenCompose(
            answer ->
                answer == null
                    ? engine.commands.fresh(name, early, false)
                    : completedFuture(answer.isFresh() ? answer : null));
  }

  /** Gives the marker of a queued deletion, or null if there is none or Redis does not say. */
  CompletableFuture<Answer> readDeletion(Bytes name) {
    return engine
        .commands
        .peekTrusted(name)
        .handle((held, error) -> error == null && held.isDeleted() ? held : null);
  }

  /** Counts a fetch that needed a locking read, or one that {@code FRESH} could have served. */
  void count(boolean neededLock) {
    double rate = missRate;
    if (neededLock || rate > WEIGHT / 2) {
      missRate = rate + ((neededLock ? 1 : 0) - rate) * WEIGHT;
    }
  }

  /** Whether a fetch should begin with its locking read, which saves a miss one round trip. */
  boolean missesOften() {
    int now = engine.commands.troubles();
    if (troubles != now) {
      troubles = now;
      missRate = 0;
    }
    return missRate > OFTEN && local == null;
  }

  /** Decodes an answer that has something to serve. Gives {@link #NOTHING} if the codec fails. */
  Object serve(Answer answer) {
    V value;
    try {
      value = answer.value() == null ? null : codec.decode(answer.value());
    } catch (Exception e) {
      events.error("cannot decode a stored value, and loads it again", e);
      return NOTHING;
    }
    events.hit(
        switch (answer.status()) {
          case STALE -> Hit.STALE;
          case ABSENT -> Hit.ABSENT;
          case SHARED -> Hit.SHARED;
          default -> Hit.FRESH;
        });
    return value;
  }

  /** Whether the key is to be loaded directly, without waiting for the client's timeout. */
  boolean isDown(Bytes key) {
    return directLoads != null && engine.outages.isDown(key);
  }

  /** Reports an error of a read, and says whether its caller may load directly instead. */
  boolean canDoWithout(Bytes key, Throwable error) {
    if (directLoads == null || !engine.server.faults.isRedisFailure(error) || engine.isClosed()) {
      events.error(error);
      return false;
    }
    engine.outages.note(key, error);
    events.error("loads directly, as Redis has failed", error);
    return true;
  }
}
