package cacheguard.spring;

import cacheguard.Codec;
import cacheguard.GuardedCache;
import cacheguard.LoadContext;
import cacheguard.spring.caches.Outcomes;
import cacheguard.spring.settings.CacheguardProperties;
import cacheguard.spring.settings.Failures;
import cacheguard.spring.settings.Policy;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import org.springframework.cache.interceptor.CacheOperationInvoker.ThrowableWrapper;
import org.springframework.data.redis.core.RedisTemplate;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.util.ReflectionUtils;

/**
 * The block that gets a key with a {@link RedisTemplate}, queries on a miss and sets the key, as
 * one guarded call. It uses the template's connection factory and serializers, so code that still
 * calls the template shares its entries. It follows the caller's transaction as annotations do.
 *
 * <pre>{@code
 * Member member = cacheAside.get(template, "member:" + id, ofHours(1), () -> members.find(id));
 * cacheAside.evict(template, "member:" + id);
 * }</pre>
 */
public final class CacheAside {
  /** The name that its meters and settings go by. */
  static final String NAME = "redisTemplate";

  private final Map<RedisTemplate<?, ?>, GuardedCache<Object, Object>> caches =
      new ConcurrentHashMap<>();
  private final boolean enabled;
  private final Policy policy;
  private final Clients clients;

  CacheAside(CacheguardProperties properties, Clients clients, Failures failures) {
    this.enabled = properties.enabled();
    this.policy = new Policy(properties, properties.keyFor(NAME), failures);
    this.clients = clients;
  }

  /**
   * Gives the key's value, or loads it once for all instances.
   *
   * @param ttl the longest that the value is kept, or null for ever
   * @param loader gives null if there is no such row, which only the setting null-ttl caches
   */
  @SuppressWarnings("unchecked")
  public <K, V, T extends V> T get(
      RedisTemplate<K, V> template, K key, Duration ttl, Supplier<T> loader) {
    if (!enabled) {
      T found = (T) template.opsForValue().get(key);
      T value = found != null ? found : loader.get();
      if (found == null && value != null) {
        put(template, key, ttl, value);
      }
      return value;
    }
    try {
      return (T)
          Outcomes.translating(
              () -> timed(template, ttl).get(key, (same, load) -> run(loader, load)));
    } catch (ThrowableWrapper e) {
      ReflectionUtils.rethrowRuntimeException(e.getOriginal());
      throw e;
    }
  }

  private Object run(Supplier<?> loader, LoadContext load) {
    try {
      Object value = loader.get();
      // Code that never cached a null has no eviction after its inserts.
      if (value == null && !policy.hasNullTtl()) {
        load.doNotStore();
      }
      return value;
    } catch (RuntimeException e) {
      throw new ThrowableWrapper(e);
    }
  }

  /** Stores a value, in a transaction after its commit. */
  public <K, V> void put(RedisTemplate<K, V> template, K key, Duration ttl, V value) {
    if (enabled) {
      Outcomes.translating(() -> timed(template, ttl).put(key, value));
    } else if (ttl == null) {
      template.opsForValue().set(key, value);
    } else {
      template.opsForValue().set(key, value, ttl);
    }
  }

  /** Removes a key, so that no row from before the caller's commit is served or stored after it. */
  public <K> void evict(RedisTemplate<K, ?> template, K key) {
    if (enabled) {
      Outcomes.translating(() -> cache(template).evict(key, Policy.ONCE));
    } else {
      template.delete(key);
    }
  }

  private GuardedCache<Object, Object> timed(RedisTemplate<?, ?> template, Duration given) {
    Duration ttl = policy.ttl(given);
    return cache(template).with(options -> policy.timed(options, ttl, policy.nullTtl(ttl)));
  }

  private GuardedCache<Object, Object> cache(RedisTemplate<?, ?> template) {
    GuardedCache<Object, Object> known = caches.get(template);
    return known != null ? known : caches.computeIfAbsent(template, this::build);
  }

  private GuardedCache<Object, Object> build(RedisTemplate<?, ?> template) {
    Codec<Object> values =
        Codec.of(
            value -> serializer(template.getValueSerializer()).serialize(value),
            bytes -> serializer(template.getValueSerializer()).deserialize(bytes));
    var builder =
        clients
            .on(template.getRequiredConnectionFactory())
            .<Object, Object>cache(NAME, values)
            .binaryKeys(key -> serializer(template.getKeySerializer()).serialize(key));
    return policy.applyTo(builder).build();
  }

  /** A template with no serializer takes bytes. */
  @SuppressWarnings("unchecked")
  private static RedisSerializer<Object> serializer(RedisSerializer<?> given) {
    return (RedisSerializer<Object>) (given != null ? given : RedisSerializer.byteArray());
  }
}
