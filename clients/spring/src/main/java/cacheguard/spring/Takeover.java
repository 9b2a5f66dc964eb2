package cacheguard.spring;

import org.springframework.beans.factory.annotation.AnnotatedBeanDefinition;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.core.PriorityOrdered;
import org.springframework.data.redis.cache.RedisCacheManager;

/**
 * Replaces Spring's interceptor, and guards the manager that Boot has built. As Boot still builds
 * it, every property, configuration bean and customizer has had its say.
 */
record Takeover(ConfigurableListableBeanFactory beans)
    implements BeanPostProcessor, PriorityOrdered {

  @Override
  public Object postProcessAfterInitialization(Object bean, String name) {
    if (bean.getClass() == CacheInterceptor.class) {
      GuardingInterceptor ours = new GuardingInterceptor((CacheInterceptor) bean);
      ours.setBeanFactory(beans);
      return ours;
    }
    if (bean instanceof RedisCacheManager manager && isBoots(name)) {
      return beans.getBean(CacheguardCaches.class).wrap(manager);
    }
    return bean;
  }

  private boolean isBoots(String name) {
    return beans.containsBeanDefinition(name)
        && beans.getBeanDefinition(name) instanceof AnnotatedBeanDefinition definition
        && definition.getMetadata().getClassName().startsWith("org.springframework.boot.");
  }

  /** Early, since the interceptor is made as soon as any bean is considered for a proxy. */
  @Override
  public int getOrder() {
    return LOWEST_PRECEDENCE;
  }
}
