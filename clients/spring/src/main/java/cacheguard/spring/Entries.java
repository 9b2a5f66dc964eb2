package cacheguard.spring;

import static java.nio.charset.StandardCharsets.UTF_8;

import cacheguard.CacheBuilder;
import cacheguard.Cacheguard;
import cacheguard.Codec;
import cacheguard.GuardedCache;
import cacheguard.LoadContext;
import cacheguard.Lookup;
import cacheguard.Options;
import cacheguard.Transaction;
import cacheguard.spring.Formula.Input;
import cacheguard.spring.database.Transactions;
import cacheguard.spring.reflect.Internals;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.function.Supplier;
import org.springframework.cache.Cache.ValueWrapper;
import org.springframework.cache.support.NullValue;
import org.springframework.cache.support.SimpleValueWrapper;
import org.springframework.data.redis.cache.CacheStatisticsCollector;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;

/** Puts one of the application's caches, and our settings for it, into the core's terms. */
final class Entries {
  /**
   * A key, with all that is made on the caller's thread: a prefix may depend on that thread, as a
   * tenant's does.
   *
   * @param name the key in Redis, before the key serializer has seen it
   * @param cacheTag the tag that clears the whole cache, or null
   */
  record Entry(String name, String cacheTag, Input input) {}

  /** How the application uses the caches of one name, as far as is known yet. */
  static final class Usage {
    final String name;
    volatile boolean hasLoaders;
    volatile boolean isPutTo;
    volatile boolean isCleared;

    Usage(String name) {
      this.name = name;
    }
  }

  /** A value as it was when it was put. */
  private record Encoded(byte[] bytes) {}

  /** The application's own cache, which says how keys and values are written. */
  final RedisCache spring;

  final String name;
  final Usage usage;
  final Cacheguard client;
  final Policy policy;
  final CacheStatisticsCollector statistics;
  final GuardedCache<String, Object> core;
  private final RedisCacheConfiguration configuration;
  private final Predicate<Throwable> isFailure;

  Entries(RedisCache spring, Usage usage, Cacheguard client, Policy policy, Failures failures) {
    this.spring = spring;
    this.statistics = CacheStatisticsCollector.create();
    this.name = spring.getName();
    this.usage = usage;
    this.client = client;
    this.policy = policy;
    this.configuration = spring.getCacheConfiguration();
    this.isFailure = thrown -> failures.isFailure(thrown, policy);
    // Redis can prolong only a plain string, and doing so would void every local copy.
    policy.require(
        !configuration.isTimeToIdleEnabled() || policy.allowsTimeToIdle(),
        "cache '%s' has enableTimeToIdle(), which rules out stale, early, tags, version, clear-by: tag and local-size"
            .formatted(name));
    CacheBuilder<String, Object> builder = builder(Function.identity());
    this.core = (policy.localSize > 0 ? builder.local(policy.localSize) : builder).build();
  }

  /** The same entries, for a cache that differs only in its ttl or its prefix. */
  Entries(Entries same, RedisCache spring) {
    this.spring = spring;
    this.configuration = spring.getCacheConfiguration();
    this.statistics = same.statistics;
    this.name = same.name;
    this.usage = same.usage;
    this.client = same.client;
    this.policy = same.policy;
    this.isFailure = same.isFailure;
    this.core = same.core;
  }

  private <K> CacheBuilder<K, Object> builder(Function<K, String> names) {
    CacheBuilder<K, Object> builder =
        client
            .<K, Object>cache(usage.name, Codec.of(this::encode, this::decode))
            .binaryKeys(names.andThen(this::bytes));
    return policy.applyTo(builder, isFailure);
  }

  byte[] bytes(String key) {
    return Internals.key(spring, key);
  }

  private byte[] encode(Object value) {
    return value instanceof Encoded encoded ? encoded.bytes() : Internals.encode(spring, value);
  }

  private Object decode(byte[] bytes) {
    Object value = Internals.decode(spring, bytes);
    return value instanceof NullValue ? null : value;
  }

  /** What to put so that later changes to the object do not show. */
  Object snapshot(Object value) {
    return value == null ? null : new Encoded(encode(value));
  }

  Entry entry(Input input) {
    return new Entry(Internals.name(spring, input.key()), cacheTag(), input);
  }

  /** Any code may clear a cache, so a load whose view may be older is always fenced. */
  Entry toLoad(Input input) {
    boolean isFenced = usage.isCleared || policy.lag != null || Transactions.mayHaveOlderView();
    return new Entry(Internals.name(spring, input.key()), cacheTag(isFenced), input);
  }

  /** Null if the cache's keys have none. */
  String prefix() {
    return configuration.usePrefix() ? Internals.name(spring, "") : null;
  }

  String cacheTag() {
    return cacheTag(usage.isCleared);
  }

  /** A scan cannot find a key that an older view is about to fill, but a tag refuses that fill. */
  private String cacheTag(boolean isFenced) {
    if (policy.clearsByTag) {
      return configuration.usePrefix() ? prefix() : name;
    }
    return isFenced && configuration.usePrefix() && !configuration.isTimeToIdleEnabled()
        ? new String(bytes(prefix()), UTF_8)
        : null;
  }

  /** The same keys and values, for the typed API. */
  <K> GuardedCache<K, Object> typed(Function<K, String> names) {
    policy.require(
        !policy.storesTagsOrVersions() && policy.guardItem == null,
        "the typed view of cache '" + name + "' cannot apply tags, versions or a guard-item");
    usage.hasLoaders = true;
    GuardedCache<K, Object> typed =
        builder(names).options(options -> timed(timed(options, "", ""), "", null)).build();
    return policy.guard == null ? typed : typed.withGuard(client.filter(policy.guard), key -> key);
  }

  /** Takes no lock. A miss that a locking read will follow is left for that read to count. */
  ValueWrapper peek(Entry entry, boolean isFinal) {
    Supplier<Lookup<Object>> peek =
        () -> isFinal ? core.peek(entry.name()) : core.probe(entry.name());
    return peeked(entry, Outcomes.translating(() -> looking(peek)), isFinal);
  }

  CompletableFuture<ValueWrapper> peekAsync(Entry entry, boolean isFinal) {
    String key = entry.name();
    return offEventLoop(looking(() -> isFinal ? core.peekAsync(key) : core.probeAsync(key)))
        .thenApply(found -> peeked(entry, found, isFinal));
  }

  /** A transaction's changes hide no value that nothing could load instead. */
  private <T> T looking(Supplier<T> peek) {
    return usage.hasLoaders ? peek.get() : Transaction.session().call(peek);
  }

  private ValueWrapper peeked(Entry entry, Lookup<Object> found, boolean countsMiss) {
    if (found.hasValue() || countsMiss) {
      noteRead(entry, found.hasValue(), found.hasValue() ? found.value() : null);
    }
    return found.hasValue() ? new SimpleValueWrapper(found.value()) : null;
  }

  /** The application's code follows, and may block. */
  <T> CompletableFuture<T> offEventLoop(CompletableFuture<T> reply) {
    return Outcomes.translating(reply).whenCompleteAsync((value, error) -> {}, client.replies());
  }

  /** The cache behind its guard, if it has one and each of these entries has an item. */
  GuardedCache<String, Object> forLoading(Collection<Entry> wanted) {
    if (!usage.hasLoaders) {
      usage.hasLoaders = true;
    }
    if (policy.guard == null) {
      return core;
    }
    Map<String, Object> items = new HashMap<>();
    for (Entry entry : wanted) {
      Input input = entry.input();
      Object item = policy.guardItem == null ? input.key() : policy.guardItem.value(input, null);
      items.put(entry.name(), item);
    }
    return items.containsValue(null)
        ? core
        : core.withGuard(client.filter(policy.guard), items::get);
  }

  GuardedCache<String, Object> forPutting(Entry entry, Object value) {
    return core.with(
        usual -> {
          Options options = timed(usual, entry.input().key(), value).tags(tags(entry, value));
          Long version = version(entry, value);
          options = version == null ? options : options.version(version);
          if (usage.hasLoaders) {
            return options;
          }
          // Nothing would bring such a value back, so it lasts for all of its ttl.
          return (policy.hasJitter() ? options : options.jitter(Duration.ZERO)).plainPuts();
        });
  }

  private Options timed(Options options, Object key, Object value) {
    if (value != null) {
      return options.ttl(ttl(key, value));
    }
    return nullTtl(key) == null ? options : options.nullTtl(nullTtl(key));
  }

  /** Says how the result of a load is to be stored. */
  void describe(LoadContext load, Entry entry, Object value) {
    Object key = entry.input().key();
    if (value != null) {
      load.ttl(ttl(key, value));
    } else if (nullTtl(key) != null) {
      load.nullTtl(nullTtl(key));
    }
    load.tags(tags(entry, value));
    Long version = version(entry, value);
    if (version != null) {
      load.version(version);
    }
    statistics.incPuts(name);
  }

  /** Counts a read. With Spring's time-to-idle a hit starts the ttl again, which nobody awaits. */
  void noteRead(Entry entry, boolean hit, Object value) {
    statistics.incGets(name);
    if (!hit) {
      statistics.incMisses(name);
      return;
    }
    statistics.incHits(name);
    if (value != null && configuration.isTimeToIdleEnabled()) {
      Duration ttl = ttl(entry.input().key(), value);
      if (!ttl.equals(Options.NEVER)) {
        core.expireAsync(entry.name(), ttl);
      }
    }
  }

  private List<String> tags(Entry entry, Object value) {
    List<String> tags = new ArrayList<>();
    policy.tags.forEach(formula -> tags.addAll(formula.tags(entry.input(), value)));
    if (entry.cacheTag() != null) {
      tags.add(entry.cacheTag());
    }
    return tags;
  }

  private Long version(Entry entry, Object value) {
    return policy.version == null ? null : policy.version.version(entry.input(), value);
  }

  private Duration ttl(Object key, Object value) {
    return policy.ttl(configuration.getTtlFunction().getTimeToLive(key, value));
  }

  private Duration nullTtl(Object key) {
    if (!configuration.getAllowCacheNullValues()) {
      return Policy.SHORTEST; // It still has to end the round, and displace the old value.
    }
    return policy.nullTtl(ttl(key, null));
  }
}
