package cacheguard.spring;

import cacheguard.Cacheguard;
import cacheguard.GuardedCache;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.cache.CacheManager;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.util.Assert;

/** The bean that guards an application's own cache manager, and gives typed views of caches. */
public final class CacheguardCaches {
  private static final Log LOG = LogFactory.getLog(CacheguardCaches.class);
  private static final String SPRINGS_WRITER =
      "org.springframework.data.redis.cache.DefaultRedisCacheWriter";

  final List<CacheguardCacheManager> managers = new CopyOnWriteArrayList<>();
  volatile boolean hasExplained;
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

  /**
   * Gives a manager with the same caches, guarded. If that cannot be done, it logs why and gives
   * back the same manager.
   */
  public RedisCacheManager wrap(RedisCacheManager manager) {
    if (!properties.enabled() || manager instanceof CacheguardCacheManager) {
      return manager;
    }
    // Spring has no public way to ask a manager which Redis it uses.
    var writer =
        (RedisCacheWriter) new DirectFieldAccessor(manager).getPropertyValue("cacheWriter");
    if (!writer.getClass().getName().equals(SPRINGS_WRITER)) {
      return unguarded(
          manager,
          "Cacheguard would bypass %s. Use Spring's own RedisCacheWriter."
              .formatted(writer.getClass().getName()));
    }
    Object factory = new DirectFieldAccessor(writer).getPropertyValue("connectionFactory");
    if (!(factory instanceof LettuceConnectionFactory lettuce)) {
      return unguarded(manager, Clients.needsLettuce(factory));
    }
    Cacheguard client = clients.on(lettuce);
    CacheguardCacheManager guarded =
        new CacheguardCacheManager(
            manager,
            writer,
            client,
            name -> new Policy(properties, properties.keyFor(name)),
            failures);
    guarded.afterPropertiesSet();
    managers.add(guarded);
    return guarded;
  }

  private RedisCacheManager unguarded(RedisCacheManager manager, String reason) {
    LOG.warn("Caches are not guarded: " + reason);
    hasExplained = true;
    return manager;
  }

  /**
   * The entries of one of Spring's caches, for what annotations cannot say, such as getting many
   * keys with one query. The view does not follow transactions. Make it once, and keep it.
   */
  @SuppressWarnings("unchecked")
  public <K, V> GuardedCache<K, V> typed(String cacheName) {
    CacheguardCache cache =
        CacheguardCache.in(beans.getBean(CacheManager.class).getCache(cacheName));
    Assert.state(cache != null, () -> "Cache '" + cacheName + "' is not a guarded one");
    return (GuardedCache<K, V>) cache.<K>typed();
  }
}
