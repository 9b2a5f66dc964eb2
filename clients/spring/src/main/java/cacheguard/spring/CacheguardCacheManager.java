package cacheguard.spring;

import java.util.Collection;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import org.springframework.cache.Cache;
import org.springframework.cache.support.AbstractCacheManager;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.scheduling.concurrent.CustomizableThreadFactory;

/** Makes the configured caches at startup, and any other when it is first named. */
final class CacheguardCacheManager extends AbstractCacheManager {
  private final CacheguardProperties properties;
  private final RedisCacheConfiguration configuration;
  private final RedisCacheWriter writer;
  private final Executor executor;
  private final Redis redis;

  CacheguardCacheManager(
      LettuceConnectionFactory factory,
      RedisCacheConfiguration configuration,
      CacheguardProperties properties) {
    this.properties = properties;
    this.configuration = configuration;
    this.writer = RedisCacheWriter.nonLockingRedisCacheWriter(factory);
    // Loaders run here and may use other caches, so a bounded pool could deadlock. Idle threads
    // end.
    CustomizableThreadFactory threads = new CustomizableThreadFactory("cacheguard-");
    threads.setDaemon(true);
    this.executor = Executors.newCachedThreadPool(threads);
    this.redis = new Redis(factory, executor);
  }

  @Override
  protected Collection<? extends Cache> loadCaches() {
    Policy.of(properties, ""); // Refuses bad defaults now, not at the first request.
    return properties.caches().keySet().stream().map(this::getMissingCache).toList();
  }

  @Override
  protected Cache getMissingCache(String name) {
    Format format = new Format(name, writer, configuration);
    return new CacheguardCache(new Store(redis, format, Policy.of(properties, name), executor));
  }
}
