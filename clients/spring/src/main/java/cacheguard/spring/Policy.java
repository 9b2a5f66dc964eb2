package cacheguard.spring;

import static java.util.Objects.requireNonNullElse;

import cacheguard.spring.CacheguardProperties.Settings;
import java.time.Duration;
import java.util.List;
import org.springframework.boot.convert.DurationStyle;

/** One cache's settings, checked at startup. A null leaves the choice to the server. */
record Policy(
    Duration ttl,
    String jitter,
    Duration nullTtl,
    Duration stale,
    boolean backgroundRefresh,
    Duration lockTtl,
    Duration maxWait,
    List<Class<? extends Throwable>> ignoredExceptions) {

  private static final Duration SHORTEST = Duration.ofMillis(1);
  private static final Duration LONGEST = Duration.ofDays(3650);
  private static final Duration LONGEST_LOCK = Duration.ofHours(1);

  static Policy of(CacheguardProperties properties, String cache) {
    String maxWait = requireNonNullElse(properties.get(cache, Settings::maxWait), "10s");
    String stale = requireNonNullElse(properties.get(cache, Settings::stale), "0");
    return new Policy(
        duration("ttl", properties.get(cache, Settings::ttl), SHORTEST, LONGEST),
        jitter(properties.get(cache, Settings::jitter)),
        duration("null-ttl", properties.get(cache, Settings::nullTtl), SHORTEST, LONGEST),
        duration("stale", stale, Duration.ZERO, LONGEST),
        Boolean.TRUE.equals(properties.get(cache, Settings::backgroundRefresh)),
        duration("lock-ttl", properties.get(cache, Settings::lockTtl), SHORTEST, LONGEST_LOCK),
        duration("max-wait", maxWait, Duration.ZERO, LONGEST_LOCK),
        requireNonNullElse(properties.get(cache, Settings::ignoredExceptions), List.of()));
  }

  boolean servesStale() {
    return !stale.isZero();
  }

  /** Whether the loader's exception says that the database is in trouble. */
  boolean isFailure(Throwable thrown) {
    for (Throwable cause = thrown; cause != null; cause = cause.getCause()) {
      for (Class<? extends Throwable> ignored : ignoredExceptions) {
        if (ignored.isInstance(cause)) {
          return false;
        }
      }
    }
    return true;
  }

  private static String jitter(String text) {
    if (text == null) {
      return null;
    }
    if (text.strip().matches("(100|\\d{1,2}(\\.\\d+)?) ?%")) {
      return text.replace(" ", "");
    }
    return duration("jitter (or 0% to 100%)", text, Duration.ZERO, LONGEST).toMillis() + "ms";
  }

  private static Duration duration(String name, String text, Duration least, Duration most) {
    if (text == null) {
      return null;
    }
    String refusal =
        "cacheguard %s must be a duration with a unit, from %dms to %s, not '%s'"
            .formatted(name, least.toMillis(), most == LONGEST ? "3650d" : "1h", text);
    Duration duration;
    try {
      duration = DurationStyle.detectAndParse(text.strip());
    } catch (IllegalArgumentException e) {
      throw new IllegalArgumentException(refusal, e);
    }
    // Spring reads a bare number as milliseconds and Redis as seconds.
    boolean ambiguous = text.strip().matches("\\+?\\d+") && !duration.isZero();
    if (ambiguous || duration.compareTo(least) < 0 || duration.compareTo(most) > 0) {
      throw new IllegalArgumentException(refusal);
    }
    return duration;
  }
}
