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
import org.springframework.util.ClassUtils;

/** Publishes the client's events, and has Actuator measure each guarded cache. */
interface Metrics {
  Listener listener();

  /** The function gives a manager's cache of that name if it is guarded, else null. */
  void publish(ListableBeanFactory beans, BiFunction<CacheManager, String, Cache> guarded);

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
    public void publish(
        ListableBeanFactory beans, BiFunction<CacheManager, String, Cache> guarded) {
      MeterRegistry registry = beans.getBeanProvider(MeterRegistry.class).getIfUnique();
      if (registry == null) {
        return;
      }
      ours.add(registry);
      if (beans.containsBean(REGISTRAR)) {
        Object registrar = beans.getBean(REGISTRAR);
        beans
            .getBeansOfType(CacheManager.class)
            .forEach((bean, manager) -> register(manager, bean, registrar, registry, guarded));
      }
    }

    /** Boot registers only the caches that were configured, not those that annotations name. */
    private static void register(
        CacheManager manager,
        String bean,
        Object registrar,
        MeterRegistry registry,
        BiFunction<CacheManager, String, Cache> guarded) {
      Tag owner = Tag.of("cache.manager", bean.replaceFirst("(?i)(?<=.)cacheManager$", ""));
      for (String name : List.copyOf(manager.getCacheNames())) {
        Cache cache = guarded.apply(manager, name);
        var known =
            registry.find("cache.puts").tags("cache", name, owner.getKey(), owner.getValue());
        if (cache != null && known.meter() == null) {
          Internals.measure(registrar, cache, new Tag[] {owner});
        }
      }
    }
  }
}
