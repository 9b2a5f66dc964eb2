package cacheguard;

import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.OptionalLong;

/** What a loader can learn about its key, and say about its result. */
public interface LoadContext {
  /** The highest version that the key has been given. If there is one, the row has just changed. */
  OptionalLong floor();

  /** Adds tags to those of the call. */
  LoadContext tags(Collection<String> tags);

  default LoadContext tags(String... tags) {
    return tags(List.of(tags));
  }

  /** The version of the row that was read. */
  LoadContext version(long version);

  /** How long this value is fresh, instead of the cache's ttl. */
  LoadContext ttl(Duration ttl);

  /** How long "no such row" is cached, instead of the cache's null ttl. */
  LoadContext nullTtl(Duration ttl);

  /**
   * The result, or the exception, is for this caller alone: other callers load for themselves, and
   * a load around this one is not stored either.
   */
  LoadContext doNotCache();

  /** The same for a result that is only not worth storing: a load around this one may be stored. */
  LoadContext doNotStore();
}
