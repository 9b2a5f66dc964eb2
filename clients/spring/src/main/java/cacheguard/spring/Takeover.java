package cacheguard.spring;

import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.cache.CacheManager;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.cache.support.CompositeCacheManager;
import org.springframework.cache.support.SimpleCacheManager;
import org.springframework.cache.transaction.TransactionAwareCacheManagerProxy;
import org.springframework.core.PriorityOrdered;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.util.function.SingletonSupplier;

/**
 * Replaces Spring's interceptor, and puts a proxy before each cache manager. The application, or
 * Boot, still builds the manager, so all its configuration and its own code have their say.
 */
record Takeover(ConfigurableListableBeanFactory beans)
    implements BeanPostProcessor, PriorityOrdered {

  @Override
  public Object postProcessAfterInitialization(Object bean, String name) {
    if (bean.getClass() == CacheInterceptor.class) {
      GuardingInterceptor ours =
          new GuardingInterceptor((CacheInterceptor) bean, SingletonSupplier.of(this::caches));
      ours.setBeanFactory(beans);
      return ours;
    }
    boolean mayGiveRedisCaches =
        bean instanceof RedisCacheManager
            || bean instanceof SimpleCacheManager
            || bean instanceof CompositeCacheManager
            || bean instanceof TransactionAwareCacheManagerProxy;
    return mayGiveRedisCaches ? caches().proxy((CacheManager) bean) : bean;
  }

  private CacheguardCaches caches() {
    return beans.getBean(CacheguardCaches.class);
  }

  /** Early, since the interceptor is made as soon as any bean is considered for a proxy. */
  @Override
  public int getOrder() {
    return LOWEST_PRECEDENCE;
  }
}
