package cacheguard;

import cacheguard.base.Futures;
import cacheguard.base.Throttle;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Reports one cache's events to the listener, and its troubles to the log. */
final class Events {
  private static final Logger LOG = LoggerFactory.getLogger("cacheguard.Cacheguard");

  private final String cache;
  private final Listener listener;
  private final Map<String, Throttle> warnings = new ConcurrentHashMap<>();

  Events(String cache, Listener listener) {
    this.cache = cache;
    this.listener = listener;
  }

  void hit(Listener.Hit kind) {
    if (listener != null) {
      tell(to -> to.hit(cache, kind));
    }
  }

  void miss() {
    tell(to -> to.miss(cache));
  }

  void load(long since, Ending ending) {
    tell(to -> to.load(cache, Duration.ofNanos(System.nanoTime() - since), ending));
  }

  void waited(long since) {
    tell(to -> to.waited(cache, Duration.ofNanos(System.nanoTime() - since)));
  }

  void shed() {
    tell(to -> to.shed(cache));
  }

  void put() {
    tell(to -> to.put(cache));
  }

  void evict() {
    tell(to -> to.evict(cache));
  }

  void dropped(int count, String why) {
    tell(to -> to.dropped(count));
    warn(
        "has dropped %s invalidations, as %s".formatted(count == 1 ? "one of its" : count, why),
        null);
  }

  void error(Throwable error) {
    tell(to -> to.error(cache, Futures.unwrap(error)));
  }

  /** For an error that no caller is given. */
  void error(String what, Throwable error) {
    warn(what, error);
    error(error);
  }

  /** Logs each kind of trouble at most once a second, since an outage hits every call. */
  void warn(String what, Throwable error) {
    if (warnings.computeIfAbsent(what, kind -> new Throttle(Duration.ofSeconds(1))).allows()) {
      LOG.warn("Cache '{}' {}", cache, what, Futures.unwrap(error));
    }
  }

  private void tell(Consumer<Listener> event) {
    try {
      if (listener != null) {
        event.accept(listener);
      }
    } catch (RuntimeException e) {
      warn("has a listener that failed", e);
    }
  }
}
