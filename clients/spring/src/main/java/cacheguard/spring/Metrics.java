package cacheguard.spring;

import cacheguard.Listener;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tag;
import io.micrometer.core.instrument.composite.CompositeMeterRegistry;
import java.lang.reflect.Method;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/** Publishes the client's events, and has Actuator measure each guarded cache. */
interface Metrics {
  Listener listener();

  void publish(ListableBeanFactory beans);

  /** Null without Micrometer. */
  static Metrics ifMicrometerIsPresent() {
    boolean present = ClassUtils.isPresent("io.micrometer.core.instrument.MeterRegistry", null);
    return present ? new Micrometer() : null;
  }

  /** The application's registry is joined late, as beans that it needs may need a cache. */
  final class Micrometer implements Metrics {
    private static final String REGISTRAR = "cacheMetricsRegistrar";

    private final CompositeMeterRegistry ours = new CompositeMeterRegistry();
    private final Listener listener = new MicrometerListener(ours);

    @Override
    public Listener listener() {
      return listener;
    }

    @Override
    public void publish(ListableBeanFactory beans) {
      MeterRegistry registry = beans.getBeanProvider(MeterRegistry.class).getIfUnique();
      if (registry == null) {
        return;
      }
      ours.add(registry);
      if (beans.containsBean(REGISTRAR)) {
        Object registrar = beans.getBean(REGISTRAR);
        beans
            .getBeansOfType(CacheManager.class)
            .forEach((bean, manager) -> register(manager, bean, registrar, registry));
      }
    }

    /** Boot registers only the caches that were configured, not those that annotations name. */
    private static void register(
        CacheManager manager, String bean, Object registrar, MeterRegistry registry) {
      Tag owner = Tag.of("cache.manager", bean.replaceFirst("(?i)(?<=.)cacheManager$", ""));
      // Boot 4 has moved the registrar's class.
      Method bind =
          ReflectionUtils.findMethod(
              registrar.getClass(), "bindCacheToRegistry", Cache.class, Tag[].class);
      for (String name : manager.getCacheNames()) {
        Cache cache = manager.getCache(name);
        var known =
            registry.find("cache.puts").tags("cache", name, owner.getKey(), owner.getValue());
        if (CacheguardCache.in(cache) != null && known.meter() == null) {
          ReflectionUtils.invokeMethod(bind, registrar, cache, new Tag[] {owner});
        }
      }
    }
  }
}
