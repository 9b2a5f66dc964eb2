package cacheguard.spring;

import cacheguard.Cacheguard;
import cacheguard.spring.reflect.Internals;
import cacheguard.spring.settings.CacheguardProperties;
import cacheguard.spring.settings.Failures;
import java.time.Duration;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.cache.CacheManager;
import org.springframework.cache.interceptor.CacheAspectSupport;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Conditional;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.DependsOn;
import org.springframework.context.annotation.Lazy;
import org.springframework.context.annotation.Role;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisConnectionFactory;

/** Guards Spring Boot's Redis caches, and offers the typed API, in Boot 3 and Boot 4. */
@AutoConfiguration(
    afterName = {
      "org.springframework.boot.autoconfigure.cache.CacheAutoConfiguration",
      "org.springframework.boot.cache.autoconfigure.CacheAutoConfiguration"
    })
@EnableConfigurationProperties(CacheguardProperties.class)
public final class CacheguardAutoConfiguration {

  @Bean
  @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
  static Clients cacheguardClients(ApplicationContext context) {
    return new Clients(context);
  }

  @Bean
  Failures cacheguardFailures(ApplicationContext context) {
    return new Failures(context);
  }

  @Bean
  CacheguardCaches cacheguardCaches(
      CacheguardProperties properties,
      Clients clients,
      Failures failures,
      ApplicationContext context) {
    return new CacheguardCaches(properties, clients, failures, context);
  }

  @Bean
  CacheAside cacheguardCacheAside(
      CacheguardProperties properties, Clients clients, Failures failures) {
    return new CacheAside(properties, clients, failures);
  }

  /** Like Spring's own annotations, it does nothing without {@code @EnableCaching}. */
  @Bean
  @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
  @ConditionalOnBean(CacheAspectSupport.class)
  static BatchAdvisor cacheguardBatchAdvisor(BeanFactory beans) {
    return new BatchAdvisor(beans);
  }

  /** Lazy, so that only an application that uses the typed API must have a factory that fits. */
  @Bean(destroyMethod = "")
  @Lazy
  @ConditionalOnMissingBean
  Cacheguard cacheguardClient(Clients clients, RedisConnectionFactory factory) {
    return clients.on(factory);
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnProperty(name = "cacheguard.enabled", matchIfMissing = true)
  static class Enabled {
    @Bean
    @DependsOn("cacheguardClients") // What is made first is destroyed last.
    static Takeover cacheguardTakeover(ConfigurableListableBeanFactory beans) {
      Internals.check();
      return new Takeover(beans);
    }

    @Bean
    @Conditional(HealthIndicatorFactory.Wanted.class)
    static HealthIndicatorFactory cacheguardHealthIndicator(ObjectProvider<Clients> clients) {
      return new HealthIndicatorFactory(clients);
    }

    @Bean
    StartUp cacheguardStartUp(
        CacheguardCaches caches,
        Clients clients,
        CacheguardProperties properties,
        ApplicationContext context) {
      return new StartUp(caches, clients, properties, context);
    }

    /** Boot makes no manager without {@code @EnableCaching}, but code may use one directly. */
    @Bean
    @ConditionalOnBean(RedisConnectionFactory.class)
    @ConditionalOnMissingBean(CacheManager.class)
    @ConditionalOnProperty(name = "spring.cache.type", havingValue = "redis", matchIfMissing = true)
    CacheManager cacheManager(
        RedisConnectionFactory factory,
        ObjectProvider<RedisCacheConfiguration> configuration,
        ApplicationContext context) {
      return RedisCacheManager.builder(factory)
          .cacheDefaults(configuration.getIfAvailable(() -> bootConfiguration(context)))
          .build();
    }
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
