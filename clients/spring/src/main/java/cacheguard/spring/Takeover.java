package cacheguard.spring;

import cacheguard.spring.calls.GuardingInterceptor;
import cacheguard.spring.database.ReactiveTransactions;
import cacheguard.spring.database.Transactions;
import cacheguard.spring.database.WatchedConnection;
import java.util.ArrayList;
import java.util.function.Supplier;
import javax.sql.DataSource;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.cache.CacheManager;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.cache.support.CompositeCacheManager;
import org.springframework.cache.support.SimpleCacheManager;
import org.springframework.cache.transaction.TransactionAwareCacheManagerProxy;
import org.springframework.core.PriorityOrdered;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.transaction.ConfigurableTransactionManager;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.util.function.SingletonSupplier;

/**
 * Replaces Spring's interceptor, and puts a proxy before each cache manager and data source. The
 * application, or Boot, still builds them, so all its configuration and its own code have their
 * say.
 */
record Takeover(ConfigurableListableBeanFactory beans)
    implements BeanPostProcessor, PriorityOrdered {
  private static final Log LOG = LogFactory.getLog(Takeover.class);

  @Override
  public Object postProcessAfterInitialization(Object bean, String name) {
    if (bean.getClass() == CacheInterceptor.class) {
      Supplier<CacheguardCaches> caches = SingletonSupplier.of(this::caches);
      GuardingInterceptor ours =
          new GuardingInterceptor(
              (CacheInterceptor) bean, (cache, asked) -> caches.get().guard(cache, asked));
      ours.setBeanFactory(beans);
      return ours;
    }
    if (bean instanceof DataSource source) {
      return watch(source, name);
    }
    if (bean instanceof ConfigurableTransactionManager manager) {
      var listeners = new ArrayList<>(manager.getTransactionExecutionListeners());
      listeners.add(
          bean instanceof PlatformTransactionManager
              ? Transactions.LISTENER
              : ReactiveTransactions.LISTENER);
      manager.setTransactionExecutionListeners(listeners);
    }
    boolean mayGiveRedisCaches =
        bean instanceof RedisCacheManager
            || bean instanceof SimpleCacheManager
            || bean instanceof CompositeCacheManager
            || bean instanceof TransactionAwareCacheManagerProxy;
    return mayGiveRedisCaches ? caches().proxy((CacheManager) bean) : bean;
  }

  private static DataSource watch(DataSource source, String name) {
    DataSource watched = WatchedConnection.watch(source);
    if (watched == null) {
      LOG.warn(
          ("The data source '%s' cannot be watched, as its class or a method is final. Spring's transactions on it"
                  + " count as writing unless they are read-only, and others are not seen.")
              .formatted(name));
    }
    return watched != null ? watched : source;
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
