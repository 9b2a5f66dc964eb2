package cacheguard.spring.settings;

import java.util.Map;
import org.springframework.boot.context.properties.source.ConfigurationPropertyName;
import org.springframework.boot.context.properties.source.ConfigurationPropertySources;
import org.springframework.boot.context.properties.source.ConfigurationPropertyState;
import org.springframework.context.ApplicationContextInitializer;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.core.env.MapPropertySource;

/**
 * Settings for caches mean that Redis is wanted. Left to itself, Boot would prefer any JCache
 * provider on the class path, such as the one that Hibernate's second-level cache uses.
 */
public final class RedisByDefault
    implements ApplicationContextInitializer<ConfigurableApplicationContext> {
  @Override
  public void initialize(ConfigurableApplicationContext context) {
    for (var source : ConfigurationPropertySources.get(context.getEnvironment())) {
      for (String group : new String[] {"cacheguard.defaults", "cacheguard.caches"}) {
        var name = ConfigurationPropertyName.of(group);
        if (source.containsDescendantOf(name) == ConfigurationPropertyState.PRESENT) {
          context
              .getEnvironment()
              .getPropertySources()
              .addLast(new MapPropertySource("cacheguard", Map.of("spring.cache.type", "redis")));
          return;
        }
      }
    }
  }
}
