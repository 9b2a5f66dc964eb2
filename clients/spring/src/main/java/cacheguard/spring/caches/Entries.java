package cacheguard.spring.caches;

import static java.nio.charset.StandardCharsets.UTF_8;

import cacheguard.CacheBuilder;
import cacheguard.Cacheguard;
import cacheguard.Codec;
import cacheguard.GuardedCache;
import cacheguard.LoadContext;
import cacheguard.Lookup;
import cacheguard.Options;
import cacheguard.Transaction;
import cacheguard.spring.reflect.Internals;
import cacheguard.spring.settings.Formula.Input;
import cacheguard.spring.settings.Policy;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.Supplier;
import org.springframework.cache.Cache.ValueWrapper;
import org.springframework.cache.support.NullValue;
import org.springframework.cache.support.SimpleValueWrapper;
import org.springframework.data.redis.cache.CacheStatisticsCollector;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;

/** Puts one of the application's caches, and our settings for it, into the core's terms. */
public final class Entries {
  /** How the application uses the caches of one name, as far as is known yet. */
  public static final class Usage {
    final String name;
    public volatile boolean hasLoaders;
    public volatile boolean isPutTo;
    public volatile boolean isCleared;

    public Usage(String name) {
      this.name = name;
    }
  }

  /** A value as it was when it was put. */
  private record Encoded(byte[] bytes) {}

  /** The application's own cache, which says how keys and values are written. */
  public final RedisCache spring;

  public final Usage usage;
  public final Cacheguard client;
  public final Policy policy;
  final CacheStatisticsCollector statistics;
  final GuardedCache<String, Object> core;
  private final RedisCacheConfiguration configuration;

  public Entries(RedisCache spring, Usage usage, Cacheguard client, Policy policy) {
    this.spring = spring;
    this.configuration = spring.getCacheConfiguration();
    this.statistics = CacheStatisticsCollector.create();
    this.usage = usage;
    this.client = client;
    this.policy = policy;
    if (configuration.isTimeToIdleEnabled()) {
      policy.checkTimeToIdle(spring.getName());
    }
    CacheBuilder<String, Object> builder = builder(Function.identity());
    this.core = (policy.localSize > 0 ? builder.local(policy.localSize) : builder).build();
  }

  /** The same entries, for a cache that differs only in its ttl or its prefix. */
  public Entries(Entries same, RedisCache spring) {
    this.spring = spring;
    this.configuration = spring.getCacheConfiguration();
    this.statistics = same.statistics;
    this.usage = same.usage;
    this.client = same.client;
    this.policy = same.policy;
    this.core = same.core;
  }

  private <K> CacheBuilder<K, Object> builder(Function<K, String> names) {
    CacheBuilder<K, Object> builder =
        client
            .<K, Object>cache(usage.name, Codec.of(this::encode, this::decode))
            .binaryKeys(names.andThen(this::bytes));
    return policy.applyTo(builder);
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

  public Entry entry(Input input) {
    return new Entry(input);
  }

  /** The cache's name stands in if its keys have none. */
  String prefix() {
    return configuration.usePrefix() ? Internals.name(spring, "") : spring.getName();
  }

  /**
   * Whether values carry a tag that clears them. A scan can only follow the commit, whereas a tag's
   * change is open before it. But Redis cannot prolong such a value.
   */
  private boolean hasCacheTag() {
    return policy.clearsByTag
        || usage.isCleared && configuration.usePrefix() && !configuration.isTimeToIdleEnabled();
  }

  /** A scan's tag is the prefix as Redis has it. */
  private String cacheTag(String prefix) {
    return policy.clearsByTag ? prefix : new String(bytes(prefix), UTF_8);
  }

  /** The same keys and values, for the typed API. */
  public <K> GuardedCache<K, Object> typed(Function<K, String> names) {
    policy.checkTyped(spring.getName());
    usage.hasLoaders = true;
    GuardedCache<K, Object> typed =
        builder(names).options(options -> policy.timed(options, ttl("", ""), nullTtl(""))).build();
    return policy.guard == null ? typed : typed.withGuard(client.filter(policy.guard), key -> key);
  }

  /** The application's code follows, and may block. */
  public <T> CompletableFuture<T> offEventLoop(CompletableFuture<T> reply) {
    return reply.handleAsync(
        (value, error) -> {
          if (error != null) {
            throw Outcomes.translate(error);
          }
          return value;
        },
        client.replies());
  }

  /** The cache behind its guard, if it has one and each of these entries has an item. */
  public GuardedCache<String, Object> forLoading(Collection<Entry> wanted) {
    if (!usage.hasLoaders) {
      usage.hasLoaders = true;
    }
    if (policy.guard == null) {
      return core;
    }
    Map<String, Object> items = new HashMap<>();
    wanted.forEach(entry -> items.put(entry.name, policy.guardItem(entry.input)));
    return items.containsValue(null)
        ? core
        : core.withGuard(client.filter(policy.guard), items::get);
  }

  private Duration ttl(Object key, Object value) {
    return policy.ttl(configuration.getTtlFunction().getTimeToLive(key, value));
  }

  /** A null that may not be cached still has to end the round, and displace the old value. */
  private Duration nullTtl(Object key) {
    return configuration.getAllowCacheNullValues()
        ? policy.nullTtl(ttl(key, null))
        : Policy.SHORTEST;
  }

  /** A key. It is made on the caller's thread, on which a prefix may depend, as a tenant's does. */
  public final class Entry {
    /** The key in Redis, before the key serializer has seen it. */
    public final String name;

    public final Input input;
    private final String taggedPrefix = hasCacheTag() ? prefix() : null;

    private Entry(Input input) {
      this.name = Internals.name(spring, input.key());
      this.input = input;
    }

    Entries entries() {
      return Entries.this;
    }

    public boolean isLoading() {
      return core.isLoading(name);
    }

    GuardedCache<String, Object> forLoading() {
      return Entries.this.forLoading(List.of(this));
    }

    /** Takes no lock. A miss that a locking read will follow is left for that read to count. */
    ValueWrapper peek(boolean isFinal) {
      Supplier<Lookup<Object>> peek = () -> isFinal ? core.peek(name) : core.probe(name);
      return peeked(Outcomes.translating(() -> looking(peek)), isFinal);
    }

    CompletableFuture<ValueWrapper> peekAsync(boolean isFinal) {
      return offEventLoop(looking(() -> isFinal ? core.peekAsync(name) : core.probeAsync(name)))
          .thenApply(found -> peeked(found, isFinal));
    }

    /** A transaction's changes hide no value that nothing could load instead. */
    private <T> T looking(Supplier<T> peek) {
      return usage.hasLoaders ? peek.get() : Transaction.session().call(peek);
    }

    private ValueWrapper peeked(Lookup<Object> found, boolean countsMiss) {
      if (found.hasValue() || countsMiss) {
        noteRead(found.hasValue(), found.value());
      }
      return found.hasValue() ? new SimpleValueWrapper(found.value()) : null;
    }

    GuardedCache<String, Object> forPutting(Object value) {
      return core.with(
          usual -> {
            Options options =
                value == null
                    ? policy.timed(usual, null, nullTtl(input.key()))
                    : usual.ttl(ttl(input.key(), value));
            Long version = policy.version(input, value);
            options = (version == null ? options : options.version(version)).tags(tags(value));
            if (usage.hasLoaders) {
              return options;
            }
            // Nothing would bring such a value back, so it lasts for all of its ttl.
            return (policy.hasJitter ? options : options.jitter(Duration.ZERO)).plainPuts();
          });
    }

    /** Says how the result of a load is to be stored. */
    public void describe(LoadContext load, Object value) {
      if (value != null) {
        load.ttl(ttl(input.key(), value));
      } else if (nullTtl(input.key()) != null) {
        load.nullTtl(nullTtl(input.key()));
      }
      load.tags(tags(value));
      Long version = policy.version(input, value);
      if (version != null) {
        load.version(version);
      }
      statistics.incPuts(spring.getName());
    }

    /** Counts a read. With time-to-idle a hit starts the ttl again, which nobody awaits. */
    public void noteRead(boolean hit, Object value) {
      statistics.incGets(spring.getName());
      if (!hit) {
        statistics.incMisses(spring.getName());
        return;
      }
      statistics.incHits(spring.getName());
      if (value != null && configuration.isTimeToIdleEnabled()) {
        Duration ttl = ttl(input.key(), value);
        if (!ttl.equals(Options.NEVER)) {
          core.expireAsync(name, ttl);
        }
      }
    }

    private List<String> tags(Object value) {
      List<String> tags = new ArrayList<>(policy.tags(input, value));
      if (taggedPrefix != null) {
        tags.add(cacheTag(taggedPrefix));
      }
      return tags;
    }
  }
}
