package cacheguard.spring;

import cacheguard.Listener;
import cacheguard.spring.reflect.Internals;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tag;
import io.micrometer.core.instrument.composite.CompositeMeterRegistry;
import java.util.List;
import java.util.function.BiFunction;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;

/**
 * Publishes the client's events, and has Actuator measure each guarded cache. The application's
 * registry is joined late, as beans that it needs may need a cache.
 */
final class Metrics {
  private static final String REGISTRAR = "cacheMetricsRegistrar";

  private final CompositeMeterRegistry ours = new CompositeMeterRegistry();
  final Listener listener = new MicrometerListener(ours);

  /** The function gives a manager's cache of that name if it is guarded, else null. */
  void publish(ListableBeanFactory beans, BiFunction<CacheManager, String, Cache> guarded) {
    MeterRegistry registry = beans.getBeanProvider(MeterRegistry.class).getIfUnique();
    if (registry == null) {
      return;
    }
    ours.add(registry);
    if (!beans.containsBean(REGISTRAR)) {
      return;
    }
    // Boot registers only the caches that were configured, not those that annotations name.
    for (var bean : beans.getBeansOfType(CacheManager.class).entrySet()) {
      Tag owner =
          Tag.of("cache.manager", bean.getKey().replaceFirst("(?i)(?<=.)cacheManager$", ""));
      for (String name : List.copyOf(bean.getValue().getCacheNames())) {
        Cache cache = guarded.apply(bean.getValue(), name);
        var known = registry.find("cache.puts").tag("cache", name).tags(List.of(owner));
        if (cache != null && known.meter() == null) {
          Internals.measure(beans.getBean(REGISTRAR), cache, new Tag[] {owner});
        }
      }
    }
  }
}
