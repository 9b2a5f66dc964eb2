package cacheguard.spring;

import java.time.Duration;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.cache.CacheManager;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.util.Assert;

/** Takes the place of Spring Boot's Redis {@link CacheManager}, in Boot 3 and Boot 4. */
@AutoConfiguration(
    beforeName = {
      "org.springframework.boot.autoconfigure.cache.CacheAutoConfiguration",
      "org.springframework.boot.cache.autoconfigure.CacheAutoConfiguration"
    })
@ConditionalOnMissingBean(CacheManager.class)
@ConditionalOnProperty(name = "spring.cache.type", havingValue = "redis", matchIfMissing = true)
@EnableConfigurationProperties(CacheguardProperties.class)
public final class CacheguardAutoConfiguration {

  @Bean
  CacheManager cacheManager(
      RedisConnectionFactory factory,
      ObjectProvider<RedisCacheConfiguration> configuration,
      CacheguardProperties properties,
      ApplicationContext context) {
    Assert.isInstanceOf(LettuceConnectionFactory.class, factory, "Cacheguard needs Lettuce");
    return new CacheguardCacheManager(
        (LettuceConnectionFactory) factory,
        configuration.getIfAvailable(() -> bootConfiguration(context)),
        properties);
  }

  /** Boot's own class for these properties has a different name in each major version. */
  record BootProperties(
      @DefaultValue("0") Duration timeToLive,
      @DefaultValue("") String keyPrefix,
      @DefaultValue("true") boolean useKeyPrefix,
      @DefaultValue("true") boolean cacheNullValues) {}

  private static RedisCacheConfiguration bootConfiguration(ApplicationContext context) {
    BootProperties boot =
        Binder.get(context.getEnvironment())
            .bindOrCreate("spring.cache.redis", BootProperties.class);
    RedisCacheConfiguration configuration =
        RedisCacheConfiguration.defaultCacheConfig(context.getClassLoader())
            .entryTtl(boot.timeToLive())
            .prefixCacheNameWith(boot.keyPrefix());
    configuration = boot.useKeyPrefix() ? configuration : configuration.disableKeyPrefix();
    return boot.cacheNullValues() ? configuration : configuration.disableCachingNullValues();
  }
}
