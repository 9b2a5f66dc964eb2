package cacheguard.spring;

import cacheguard.GuardedCache;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.support.AbstractCacheManager;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.util.Assert;

/** The bean that guards an application's own cache manager, and gives typed views of caches. */
public final class CacheguardCaches {
  private static final Log LOG = LogFactory.getLog(CacheguardCaches.class);

  /** Each of Spring's caches that has been seen, and what stands for it. */
  private final Map<Object, Cache> known = new ConcurrentHashMap<>();

  private final CacheguardProperties properties;
  private final Clients clients;
  private final Failures failures;
  private final ListableBeanFactory beans;

  CacheguardCaches(CacheguardProperties properties, Clients clients, ListableBeanFactory beans) {
    this.properties = properties;
    this.clients = clients;
    this.failures = new Failures(beans);
    this.beans = beans;
    // Refuses bad settings now, not at a cache's first use.
    new Policy(properties, null);
    properties.caches().keySet().forEach(key -> new Policy(properties, key));
  }

  /** Marks a manager whose caches come out guarded. */
  public interface Guarding {}

  /**
   * Gives a manager of the same class, whose caches are guarded also when code uses them directly.
   * Only a manager that is no bean needs this.
   */
  public <M extends CacheManager> M wrap(M manager) {
    if (manager instanceof AbstractCacheManager own && own.getCacheNames().isEmpty()) {
      own.initializeCaches();
    }
    return proxy(manager);
  }

  @SuppressWarnings("unchecked")
  <M extends CacheManager> M proxy(M manager) {
    if (!properties.enabled() || manager instanceof Guarding) {
      return manager;
    }
    Object proxy =
        Internals.subclassProxy(
            manager,
            Guarding.class,
            "getCache",
            call ->
                call.getArguments().length == 1 && call.getArguments()[0] instanceof String name
                    ? guard((Cache) call.proceed(), name)
                    : call.proceed());
    if (proxy == null) {
      LOG.warn(
          "Only annotations are guarded on %s, not direct calls: the class or a method is final"
              .formatted(manager.getClass().getName()));
      return manager;
    }
    return (M) proxy;
  }

  /**
   * What stands for the cache that a manager has just given for this name. The manager is asked on
   * each call, as its answer may depend on the caller, such as on the tenant.
   */
  Cache guard(Cache cache, String asked) {
    Cache plain = CacheguardCache.undecorated(cache);
    boolean aware = plain != cache;
    if (!(plain instanceof RedisCache redis) || cache instanceof CacheguardCache.Aware) {
      return cache;
    }
    if (redis instanceof CacheguardCache ours) {
      return aware ? guard(new TransactionAwareCacheDecorator(ours.spring), asked) : cache;
    }
    // A manager may make a new, equal cache for each call.
    Object state = redis.getClass() == RedisCache.class ? redis.getCacheConfiguration() : redis;
    Object identity = List.of(redis.getName(), redis.getNativeCache(), state, aware);
    Cache found = known.get(identity);
    return found != null
        ? found
        : known.computeIfAbsent(identity, same -> adopt(cache, redis, asked));
  }

  private Cache adopt(Cache given, RedisCache redis, String asked) {
    RedisConnectionFactory factory = Internals.factoryOf(redis.getNativeCache());
    Set<String> overridden = Internals.overriddenBehaviour(redis);
    String obstacle;
    if (factory == null) {
      obstacle = "its writer, %s, would be bypassed".formatted(redis.getNativeCache().getClass());
    } else if (!overridden.isEmpty()) {
      obstacle = "%s overrides %s".formatted(redis.getClass(), overridden);
    } else if (!(factory instanceof LettuceConnectionFactory lettuce)) {
      obstacle = Clients.needsLettuce(factory);
    } else {
      String key = properties.keyFor(redis.getName());
      Policy policy = new Policy(properties, key != null ? key : properties.keyFor(asked));
      var ours = new CacheguardCache(redis, given != redis, clients.on(lettuce), failures, policy);
      return given == redis ? ours : new CacheguardCache.Aware(ours);
    }
    LOG.warn("Cache '%s' is not guarded, and works as before: %s".formatted(asked, obstacle));
    return given;
  }

  /** The guarded caches that have been asked for so far. */
  List<CacheguardCache> guarded() {
    return known.values().stream().map(CacheguardCache::in).filter(Objects::nonNull).toList();
  }

  /**
   * The entries of one of Spring's caches, for what annotations cannot say, such as getting many
   * keys with one query. The view does not follow transactions. Make it once, and keep it.
   */
  @SuppressWarnings("unchecked")
  public <K, V> GuardedCache<K, V> typed(String cacheName) {
    CacheManager manager = beans.getBean(CacheManager.class);
    Supplier<CacheguardCache> current =
        () -> {
          CacheguardCache cache = CacheguardCache.in(guard(manager.getCache(cacheName), cacheName));
          Assert.state(cache != null, () -> "Cache '" + cacheName + "' is not a guarded one");
          return cache;
        };
    return (GuardedCache<K, V>)
        current.get().store.<K>typed(key -> Internals.name(current.get().spring, key));
  }
}
