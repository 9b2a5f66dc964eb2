package cacheguard;

import java.time.Duration;

/**
 * There is no value to serve and this caller may not load one: a gate, a backoff or a limit that
 * the application has chosen is protecting the database. Degrade; do not query.
 */
public class ShedException extends RuntimeException {
  private static final long serialVersionUID = 1;

  private final Duration retryAfter;

  /** Public so that an application can test how it degrades. */
  public ShedException(String message, Duration retryAfter) {
    super(message);
    this.retryAfter = retryAfter;
  }

  /** The server's estimate of when another attempt can succeed. */
  public Duration getRetryAfter() {
    return retryAfter;
  }
}
