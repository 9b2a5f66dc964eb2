package cacheguard.spring;

import static java.util.Objects.requireNonNullElse;

import cacheguard.CacheBuilder;
import cacheguard.Cacheguard;
import cacheguard.Codec;
import cacheguard.Filter;
import cacheguard.GuardedCache;
import cacheguard.LoadContext;
import cacheguard.Lookup;
import cacheguard.Options;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiFunction;
import java.util.function.Function;
import java.util.function.Predicate;
import org.springframework.cache.Cache.ValueWrapper;
import org.springframework.cache.support.SimpleValueWrapper;
import org.springframework.data.redis.cache.CacheStatisticsCollector;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheWriter.TtlFunction;

/** Puts a cache's settings, Spring's and ours, into the client's terms. */
final class Store {
  static final Duration DEFAULT_TTL = Duration.ofMinutes(10);
  private static final Duration SERVERS_NULL_TTL = Duration.ofSeconds(60);
  private static final int REFRESHES_AT_ONCE = 8;
  private static final int DIRECT_LOADS_AT_ONCE = 32;

  final String name;
  final Cacheguard client;
  final Policy policy;
  final CacheStatisticsCollector statistics = CacheStatisticsCollector.create();
  final GuardedCache<String, Object> entries;

  private final boolean aware;
  private final RedisCacheConfiguration configuration;
  private final Codec<Object> codec;
  private final Function<String, byte[]> keys;
  private final Predicate<Throwable> isFailure;
  private final Filter guard;

  Store(
      CacheguardCache format, boolean aware, Cacheguard client, Failures failures, Policy policy) {
    this.name = format.getName();
    this.client = client;
    this.policy = policy;
    this.aware = aware;
    this.configuration = format.getCacheConfiguration();
    this.codec = Codec.of(format::encode, format::decode);
    this.keys = format::serializeKey;
    this.isFailure = thrown -> failures.isFailure(thrown, policy);
    this.guard = policy.guard == null ? null : client.filter(policy.guard);

    // Redis can prolong only a plain string, and doing so would void every local copy.
    policy.require(
        !configuration.isTimeToIdleEnabled() || policy.allowsTimeToIdle(),
        "cache '%s' has enableTimeToIdle(), which rules out stale, early, tags, version, clear-by: tag and local-size"
            .formatted(name));
    CacheBuilder<String, Object> builder = builder(Function.identity());
    this.entries =
        (policy.localSize > 0 ? builder.local(policy.localSize) : builder)
            .options(options -> options.failureIf(thrown -> Read.isFailure(thrown, isFailure)))
            .build();
  }

  private <K> CacheBuilder<K, Object> builder(Function<K, String> names) {
    CacheBuilder<K, Object> builder =
        client.<K, Object>cache(name, codec).binaryKeys(names.andThen(keys)).options(this::options);
    if (policy.backgroundRefresh) {
      builder.backgroundRefresh(REFRESHES_AT_ONCE);
    }
    return policy.loadsWithoutRedis ? builder.directLoads(DIRECT_LOADS_AT_ONCE) : builder;
  }

  private Options options(Options defaults) {
    Options options = defaults.maxWait(policy.maxWait).failureIf(isFailure);
    options = with(options, Options::jitter, policy.jitter);
    options = with(options, Options::jitterPercent, policy.jitterPercent);
    options = with(options, Options::stale, policy.stale);
    options = with(options, Options::early, policy.early);
    options = with(options, Options::lockTtl, policy.lockTtl);
    return with(options, Options::maxLoad, policy.maxLoad);
  }

  private static <T> Options with(Options options, BiFunction<Options, T, Options> set, T value) {
    return value == null ? options : set.apply(options, value);
  }

  boolean isTransactionAware() {
    return aware;
  }

  /** The same keys and values, for the typed API. */
  <K> GuardedCache<K, Object> typed(Function<K, String> names) {
    policy.require(
        !policy.storesTagsOrVersions() && policy.guardItem == null,
        "the typed view of cache '" + name + "' cannot apply tags, versions or a guard-item");
    GuardedCache<K, Object> typed =
        builder(names)
            .options(options -> options.ttl(ttl("", null)))
            .options(options -> with(options, Options::nullTtl, nullTtl("")))
            .build();
    return guard == null ? typed : typed.withGuard(guard, key -> key);
  }

  /** Takes no lock. A miss that a locking read will follow is left for that read to count. */
  ValueWrapper peek(Entry entry, boolean countsMiss) {
    try {
      return peeked(entry, entries.peek(entry.name()), countsMiss);
    } catch (RuntimeException e) {
      throw Futures.translate(e);
    }
  }

  CompletableFuture<ValueWrapper> peekAsync(Entry entry, boolean countsMiss) {
    return offEventLoop(entries.peekAsync(entry.name()))
        .thenApply(found -> peeked(entry, found, countsMiss));
  }

  private ValueWrapper peeked(Entry entry, Lookup<Object> found, boolean countsMiss) {
    if (found.hasValue() || countsMiss) {
      noteRead(entry, found);
    }
    return found.hasValue() ? new SimpleValueWrapper(found.value()) : null;
  }

  /** The application's code follows, and may block. */
  <T> CompletableFuture<T> offEventLoop(CompletableFuture<T> reply) {
    return Futures.translating(reply).whenCompleteAsync((value, error) -> {}, client.replies());
  }

  GuardedCache<String, Object> forReading(Entry entry) {
    if (guard == null) {
      return entries;
    }
    Object item =
        policy.guardItem == null
            ? entry.input().key()
            : policy.guardItem.value(entry.input(), null);
    return item == null ? entries : entries.withGuard(guard, key -> item);
  }

  GuardedCache<String, Object> forWriting(Entry entry, Object value) {
    return entries.with(
        defaults -> {
          Object key = entry.input().key();
          Options options =
              value == null
                  ? with(defaults, Options::nullTtl, nullTtl(key))
                  : defaults.ttl(ttl(key, value));
          return with(options.tags(tags(entry, value)), Options::version, version(entry, value));
        });
  }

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
  }

  /** Counts a read. With Spring's time-to-idle a hit starts the ttl again, which nobody awaits. */
  void noteRead(Entry entry, Lookup<Object> found) {
    statistics.incGets(name);
    if (!found.hasValue()) {
      statistics.incMisses(name);
      return;
    }
    statistics.incHits(name);
    if (found.value() != null && configuration.isTimeToIdleEnabled()) {
      entries.expireAsync(entry.name(), ttl(entry.input().key(), found.value()));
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
    return requireNonNullElse(givenTtl(key, value), DEFAULT_TTL);
  }

  private Duration givenTtl(Object key, Object value) {
    if (policy.ttl != null) {
      return policy.ttl;
    }
    Duration ttl = configuration.getTtlFunction().getTimeToLive(key, value);
    if (ttl == null || ttl.toMillis() <= 0) {
      return null;
    }
    return ttl.compareTo(Policy.LONGEST) < 0 ? ttl : Policy.LONGEST;
  }

  /** Whether Spring would keep values for ever. A ttl that is computed cannot be known here. */
  boolean lacksTtl() {
    return policy.ttl == null && configuration.getTtlFunction().equals(TtlFunction.persistent());
  }

  /** Null leaves it to the server. A null outlasts a value only if a setting says so. */
  private Duration nullTtl(Object key) {
    if (!configuration.getAllowCacheNullValues()) {
      return Policy.SHORTEST; // It still has to end the round, and displace the old value.
    }
    if (policy.nullTtl != null) {
      return policy.nullTtl;
    }
    Duration ttl = ttl(key, null);
    return ttl.compareTo(SERVERS_NULL_TTL) < 0 ? ttl : null;
  }
}
