package cacheguard.spring.settings;

import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.function.Function;
import java.util.stream.Stream;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;

/**
 * The {@code cacheguard.*} properties, as typed. {@link Policy} checks them. IDEs show the
 * descriptions below, so they are plain text.
 *
 * @param enabled Whether to guard caches. If false, Spring's own Redis cache is used.
 * @param defaults Settings for every cache.
 * @param caches Settings for one cache, by its name. They override the defaults.
 */
@ConfigurationProperties(prefix = "cacheguard", ignoreUnknownFields = false)
public record CacheguardProperties(
    @DefaultValue("true") boolean enabled,
    Settings defaults,
    @DefaultValue Map<String, Settings> caches) {

  /**
   * What can be set for a cache.
   *
   * @param ttl How long a value is fresh. Under defaults, only for caches that have no ttl.
   * @param jitter The most that is added to a value's ttl, such as 20% or 30s. By default up to 10%
   *     is taken off.
   * @param nullTtl How long a null or an empty Optional is cached.
   * @param stale How long a value is served past its ttl, while it is refreshed or cannot be.
   * @param early How long before the end of its ttl one caller refreshes a value.
   * @param backgroundRefresh Whether stale and early refreshes run on another thread.
   * @param lockTtl How long a lock outlives an instance that dies while loading.
   * @param maxWait How long a caller waits for another's load. Defaults to 10s.
   * @param maxLoad How long a load's lock is renewed. Defaults to 60s.
   * @param lag How far behind the database that the methods read may be, as a replica is.
   * @param backoff How long a key's callers are shed after its load has failed.
   * @param ignoredExceptions More exceptions that do not mean that the database is failing.
   * @param failureExceptions The only exceptions that mean that the database is failing.
   * @param whenShed What a caller with nothing to serve does if it may not load. Defaults to fail
   *     for a method with sync = true, and to load for any other. Setting it to fail also sheds at
   *     max-wait.
   * @param whenRedisFails What a reader does if Redis fails. Defaults to fail.
   * @param guard The Bloom filter that is asked before a load.
   * @param guardItem SpEL for the item to look for in the filter. Defaults to #key.
   * @param tags SpEL for each tag, or collection of tags, that a value is stored with.
   * @param version SpEL for the version that a value is stored with.
   * @param evictStale How long an evicted value may still be served as stale.
   * @param evictAgain The delay after which the server repeats an eviction.
   * @param evictVersion SpEL for the version that an eviction announces.
   * @param evictTags SpEL for each tag, or collection of tags, that an eviction also invalidates.
   * @param clearBy How allEntries = true finds the entries. Defaults to scan.
   * @param localSize How many values each instance also keeps in memory. Needs Caffeine.
   */
  public record Settings(
      String ttl,
      String jitter,
      String nullTtl,
      String stale,
      String early,
      Boolean backgroundRefresh,
      String lockTtl,
      String maxWait,
      String maxLoad,
      String lag,
      String backoff,
      List<Class<? extends Throwable>> ignoredExceptions,
      List<Class<? extends Throwable>> failureExceptions,
      Reaction whenShed,
      Reaction whenRedisFails,
      String guard,
      String guardItem,
      List<String> tags,
      String version,
      String evictStale,
      String evictAgain,
      String evictVersion,
      List<String> evictTags,
      ClearBy clearBy,
      Long localSize) {}

  public enum Reaction {
    FAIL,
    LOAD
  }

  public enum ClearBy {
    SCAN,
    TAG
  }

  /** The setting under this key of {@code caches}, else the default one, else null. */
  <T> T get(String key, Function<Settings, T> setting) {
    return Stream.of(key == null ? null : caches.get(key), defaults)
        .filter(Objects::nonNull)
        .map(setting)
        .filter(Objects::nonNull)
        .findFirst()
        .orElse(null);
  }

  /** The key of {@code caches} that holds this cache's settings, or null. */
  public String keyFor(String cache) {
    return spellings(cache).filter(caches::containsKey).findFirst().orElse(null);
  }

  /**
   * What a cache's name may have become on its way into the map. Boot drops a character such as ':'
   * unless the name is in brackets, and an environment variable loses its case and dashes too.
   */
  public static Stream<String> spellings(String cache) {
    return Stream.of(
        cache,
        cache.replaceAll("[^A-Za-z0-9_-]", ""),
        cache.replaceAll("[^A-Za-z0-9]", "").toLowerCase(Locale.ROOT));
  }
}
