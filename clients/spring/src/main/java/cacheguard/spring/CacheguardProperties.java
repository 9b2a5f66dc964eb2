package cacheguard.spring;

import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Function;
import java.util.stream.Stream;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;

/** The {@code cacheguard.*} properties, as typed. {@link Policy} checks them. */
@ConfigurationProperties(prefix = "cacheguard", ignoreUnknownFields = false)
record CacheguardProperties(Settings defaults, @DefaultValue Map<String, Settings> caches) {

  record Settings(
      String ttl,
      String jitter,
      String nullTtl,
      String stale,
      Boolean backgroundRefresh,
      String lockTtl,
      String maxWait,
      List<Class<? extends Throwable>> ignoredExceptions) {}

  /** The cache's own setting, else the default one, else null. */
  <T> T get(String cache, Function<Settings, T> setting) {
    return Stream.of(caches.get(cache), defaults)
        .filter(Objects::nonNull)
        .map(setting)
        .filter(Objects::nonNull)
        .findFirst()
        .orElse(null);
  }
}
