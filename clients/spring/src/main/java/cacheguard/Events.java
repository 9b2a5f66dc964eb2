package cacheguard;

import cacheguard.base.Futures;
import cacheguard.base.Throttle;
import cacheguard.changes.Outbox;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BiConsumer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Reports one cache's events to the listener, and its troubles to the log. */
final class Events implements Outbox.Reports {
  private static final Logger LOG = LoggerFactory.getLogger("cacheguard.Cacheguard");

  private final String name;
  private final Listener listener;
  private final Map<String, Throttle> warnings = new ConcurrentHashMap<>();

  Events(String name, Listener listener) {
    this.name = name;
    this.listener = listener;
  }

  void hit(Listener.Hit kind) {
    if (listener != null) {
      tell((to, cache) -> to.hit(cache, kind));
    }
  }

  void load(long since, Ending ending) {
    tell((to, cache) -> to.load(cache, Duration.ofNanos(System.nanoTime() - since), ending));
  }

  void waited(long since) {
    tell((to, cache) -> to.waited(cache, Duration.ofNanos(System.nanoTime() - since)));
  }

  @Override
  public void dropped(int count, String why) {
    tell((to, cache) -> to.dropped(count));
    warn(
        "has dropped %s invalidations, as %s".formatted(count == 1 ? "one of its" : count, why),
        null);
  }

  void error(Throwable error) {
    tell((to, cache) -> to.error(cache, Futures.unwrap(error)));
  }

  /** Follows a future. */
  void ifFailed(Object result, Throwable error) {
    if (error != null) {
      error(error);
    }
  }

  /** For an error that no caller is given. */
  @Override
  public void error(String what, Throwable error) {
    warn(what, error);
    error(error);
  }

  /** Logs each kind of trouble at most once a second, since an outage hits every call. */
  void warn(String what, Throwable error) {
    if (warnings.computeIfAbsent(what, kind -> new Throttle(Duration.ofSeconds(1))).allows()) {
      LOG.warn("Cache '{}' {}", name, what, Futures.unwrap(error));
    }
  }

  void tell(BiConsumer<Listener, String> event) {
    try {
      if (listener != null) {
        event.accept(listener, name);
      }
    } catch (RuntimeException e) {
      warn("has a listener that failed", e);
    }
  }
}
