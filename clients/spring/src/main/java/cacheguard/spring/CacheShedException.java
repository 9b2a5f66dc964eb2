package cacheguard.spring;

import cacheguard.ShedException;
import java.time.Duration;

/**
 * There is no value to serve and this caller may not load one: a gate or a backoff is protecting
 * the database, or another caller's load outlasted {@code max-wait}. Degrade; do not query.
 */
public final class CacheShedException extends ShedException {
  private static final long serialVersionUID = 1;

  /** Public so that an application can test how it degrades. */
  public CacheShedException(String message, Duration retryAfter) {
    super(message, retryAfter);
  }
}
