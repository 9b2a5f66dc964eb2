package cacheguard.spring;

import cacheguard.Cacheguard;
import cacheguard.GuardedCache;
import cacheguard.spring.caches.CacheguardCache;
import cacheguard.spring.caches.Entries;
import cacheguard.spring.caches.Entries.Usage;
import cacheguard.spring.reflect.Internals;
import cacheguard.spring.settings.CacheguardProperties;
import cacheguard.spring.settings.Failures;
import cacheguard.spring.settings.Policy;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.beans.factory.annotation.BeanFactoryAnnotationUtils;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.interceptor.AbstractCacheResolver;
import org.springframework.cache.interceptor.CacheAspectSupport;
import org.springframework.cache.support.AbstractCacheManager;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.util.Assert;

/** The bean that guards an application's own cache manager, and gives typed views of caches. */
public final class CacheguardCaches {
  private static final Log LOG = LogFactory.getLog(CacheguardCaches.class);

  /** For one name. A manager with a database for each tenant has a writer for each. */
  private static final int MOST_VARIANTS = 1000;

  /** Each of Spring's caches that has been seen, and what stands for it. */
  private final Map<Object, Cache> known = new ConcurrentHashMap<>();

  private final Map<String, AtomicInteger> variants = new ConcurrentHashMap<>();
  private final Set<String> refused = ConcurrentHashMap.newKeySet();
  private final Map<String, Usage> usages = new ConcurrentHashMap<>();
  private final CacheguardProperties properties;
  private final Clients clients;
  private final Failures failures;
  private final ListableBeanFactory beans;
  private volatile CacheManager usual;

  CacheguardCaches(
      CacheguardProperties properties,
      Clients clients,
      Failures failures,
      ListableBeanFactory beans) {
    this.properties = properties;
    this.clients = clients;
    this.failures = failures;
    this.beans = beans;
    // Refuses bad settings now, not at a cache's first use.
    new Policy(properties, null, failures);
    properties.caches().keySet().forEach(key -> new Policy(properties, key, failures));
  }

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

  <M extends CacheManager> M proxy(M manager) {
    if (!properties.enabled() || Internals.targetOf(manager) != manager) {
      return manager;
    }
    M proxy =
        Internals.classProxy(
            manager,
            (self, call) ->
                call.name().equals("getCache")
                        && call.arguments().length == 1
                        && call.argument() instanceof String name
                    ? guard((Cache) call.proceed(), name)
                    : call.proceed());
    if (proxy == null) {
      LOG.warn(
          "Only annotations are guarded on %s, not direct calls: the class or a method is final"
              .formatted(manager.getClass().getName()));
      return manager;
    }
    return proxy;
  }

  /**
   * What stands for the cache that a manager has just given for this name. The manager is asked on
   * each call, as its answer may depend on the caller, such as on the tenant.
   */
  Cache guard(Cache cache, String asked) {
    Cache plain = CacheguardCache.undecorated(cache);
    boolean aware = plain != cache;
    if (!properties.enabled()
        || !(plain instanceof RedisCache redis)
        || cache instanceof CacheguardCache.Aware) {
      return cache;
    }
    if (redis instanceof CacheguardCache ours) {
      return aware ? guard(new TransactionAwareCacheDecorator(ours.entries.spring), asked) : cache;
    }
    // A manager may make a new cache for each call, as when it draws a ttl.
    RedisCacheConfiguration format = redis.getCacheConfiguration();
    Object identity =
        List.of(
            redis.getClass() == RedisCache.class ? redis.getName() : redis,
            redis.getNativeCache(),
            format.getKeySerializationPair(),
            format.getValueSerializationPair(),
            aware);
    Cache found = known.get(identity);
    if (found == null && variants(redis).get() >= MOST_VARIANTS) {
      return refuse(
          cache,
          asked,
          "its manager makes a new subclass instance, writer or serializer for each call");
    }
    found =
        found != null ? found : known.computeIfAbsent(identity, same -> adopt(cache, redis, asked));
    CacheguardCache first = CacheguardCache.in(found);
    if (first == null) {
      return cache;
    }
    return first.entries.spring == redis
        ? found
        : CacheguardCache.of(new Entries(first.entries, redis), aware);
  }

  private AtomicInteger variants(RedisCache cache) {
    return variants.computeIfAbsent(cache.getName(), name -> new AtomicInteger());
  }

  private Cache refuse(Cache given, String asked, String reason) {
    if (refused.add(asked)) {
      LOG.warn("Cache '%s' is not guarded, and works as before: %s".formatted(asked, reason));
    }
    return given;
  }

  private Cache adopt(Cache given, RedisCache redis, String asked) {
    variants(redis).incrementAndGet();
    Cacheguard client;
    try {
      client = clientFor(redis);
    } catch (IllegalArgumentException obstacle) {
      return refuse(given, asked, obstacle.getMessage());
    }
    String key = properties.keyFor(redis.getName());
    Policy policy = new Policy(properties, key != null ? key : properties.keyFor(asked), failures);
    Entries entries = new Entries(redis, usage(asked), client, policy);
    return CacheguardCache.of(entries, given != redis);
  }

  private Cacheguard clientFor(RedisCache cache) {
    RedisConnectionFactory factory = Internals.factoryOf(cache.getNativeCache());
    Assert.notNull(
        factory, "its writer, " + cache.getNativeCache().getClass() + ", would be bypassed");
    Set<String> methods = Internals.ownBehaviour(cache);
    Assert.isTrue(methods.isEmpty(), cache.getClass() + " has its own " + methods);
    return clients.on(factory);
  }

  /** By the name that annotations use, before a manager has added anything to it. */
  Usage usage(String name) {
    return usages.computeIfAbsent(name, Usage::new);
  }

  Set<String> usedNames() {
    return usages.keySet();
  }

  /** The bean of this name, or for an empty name the manager that annotations use by default. */
  CacheManager manager(String name) {
    if (!name.isEmpty()) {
      return BeanFactoryAnnotationUtils.qualifiedBeanOfType(beans, CacheManager.class, name);
    }
    if (usual == null) {
      CacheAspectSupport aspect = beans.getBeanProvider(CacheAspectSupport.class).getIfUnique();
      usual =
          aspect != null && aspect.getCacheResolver() instanceof AbstractCacheResolver resolver
              ? resolver.getCacheManager()
              : beans.getBean(CacheManager.class);
    }
    return usual;
  }

  /** The guarded caches that have been asked for so far. */
  List<CacheguardCache> guarded() {
    return known.values().stream().map(CacheguardCache::in).filter(Objects::nonNull).toList();
  }

  /**
   * The entries of one of Spring's caches, for what annotations cannot say, such as getting many
   * keys with one query. Make it once, and keep it: the manager is still asked for the name of each
   * key.
   */
  @SuppressWarnings("unchecked")
  public <K, V> GuardedCache<K, V> typed(String cacheName) {
    CacheManager manager = manager("");
    Supplier<CacheguardCache> current =
        () -> {
          CacheguardCache cache = CacheguardCache.in(guard(manager.getCache(cacheName), cacheName));
          Assert.state(cache != null, () -> "Cache '" + cacheName + "' is not a guarded one");
          return cache;
        };
    return (GuardedCache<K, V>)
        current.get().entries.<K>typed(key -> Internals.name(current.get().entries.spring, key));
  }
}
