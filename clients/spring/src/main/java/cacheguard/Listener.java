package cacheguard;

import java.time.Duration;

/**
 * Is told what the caches do, each by its name. It is called on any thread, the client's event loop
 * included, so it must be quick and must not block. What it throws is logged.
 */
public interface Listener {
  /** Where a hit's answer came from. */
  enum Hit {
    LOCAL,
    FRESH,
    STALE,
    /** A null marker or a guard said that there is no such row. */
    ABSENT,
    /** Another caller in this process loaded it. */
    SHARED
  }

  /** A caller was answered by the cache, perhaps after a wait. */
  default void hit(String cache, Hit kind) {}

  /** A caller found nothing to serve. */
  default void miss(String cache) {}

  /** A loader ended. One call for many keys is one load. */
  default void load(String cache, Duration time, Ending ending) {}

  /** A caller has waited for another's load, whatever came of it. */
  default void waited(String cache, Duration time) {}

  default void shed(String cache) {}

  /** Redis, the codec or a loader failed, whether or not a caller was told. */
  default void error(String cache, Throwable error) {}

  /** The outbox was full or was closed, so this many invalidations may have been lost. */
  default void dropped(long count) {}
}
