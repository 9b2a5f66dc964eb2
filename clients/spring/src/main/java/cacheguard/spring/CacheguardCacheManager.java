package cacheguard.spring;

import cacheguard.Cacheguard;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.cache.Cache;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;

/** Asks Spring's manager for each cache, so that its configuration holds, and guards that cache. */
final class CacheguardCacheManager extends RedisCacheManager {
  private static final Log LOG = LogFactory.getLog(CacheguardCacheManager.class);

  final Cacheguard client;
  final Failures failures;
  private final RedisCacheManager spring;
  private final Function<String, Policy> policies;

  CacheguardCacheManager(
      RedisCacheManager spring,
      RedisCacheWriter writer,
      Cacheguard client,
      Function<String, Policy> policies,
      Failures failures) {
    super(writer, RedisCacheConfiguration.defaultCacheConfig());
    this.spring = spring;
    this.client = client;
    this.policies = policies;
    this.failures = failures;
    setTransactionAware(spring.isTransactionAware());
  }

  /** Spring calls this again if the manager is a bean, which must not replace the caches. */
  @Override
  public void afterPropertiesSet() {
    if (getCacheNames().isEmpty()) {
      super.afterPropertiesSet();
    }
  }

  @Override
  protected Collection<RedisCache> loadCaches() {
    spring.initializeCaches();
    return List.copyOf(spring.getCacheNames()).stream().map(this::getMissingCache).toList();
  }

  @Override
  protected RedisCache getMissingCache(String name) {
    RedisCache cache = (RedisCache) undecorated(spring.getCache(name));
    if (cache == null) {
      return null;
    }
    if (cache.getClass() != RedisCache.class) {
      LOG.warn(
          "Cache '%s' is not guarded: it is a %s, whose behaviour Cacheguard cannot take over"
              .formatted(name, cache.getClass().getName()));
      return cache;
    }
    return new CacheguardCache(cache, this, policies.apply(cache.getName()));
  }

  private static Cache undecorated(Cache cache) {
    return cache instanceof TransactionAwareCacheDecorator d ? d.getTargetCache() : cache;
  }

  @Override
  public boolean isAllowRuntimeCacheCreation() {
    return spring.isAllowRuntimeCacheCreation();
  }

  @Override
  public Map<String, RedisCacheConfiguration> getCacheConfigurations() {
    Map<String, RedisCacheConfiguration> all = new HashMap<>();
    for (String name : getCacheNames()) {
      all.put(name, ((RedisCache) undecorated(getCache(name))).getCacheConfiguration());
    }
    return Map.copyOf(all);
  }

  @Override
  protected Cache decorateCache(Cache cache) {
    return isTransactionAware() && cache instanceof CacheguardCache
        ? new AlreadyAware(cache)
        : super.decorateCache(cache);
  }

  /** The type that applications expect. The cache itself knows to wait for the commit. */
  private static final class AlreadyAware extends TransactionAwareCacheDecorator {
    AlreadyAware(Cache cache) {
      super(cache);
    }

    @Override
    public void put(Object key, Object value) {
      getTargetCache().put(key, value);
    }

    @Override
    public void evict(Object key) {
      getTargetCache().evict(key);
    }

    @Override
    public void clear() {
      getTargetCache().clear();
    }
  }
}
