package cacheguard;

import static java.util.Objects.requireNonNull;

import cacheguard.commands.Payload;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.Collection;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.function.Consumer;
import java.util.function.Predicate;

/**
 * The options of a cache or of a call. Each method checks its argument, and returns a changed copy.
 */
public final class Options implements Cloneable {
  /** As a ttl: the value stays until it is evicted. */
  public static final Duration NEVER = ChronoUnit.FOREVER.getDuration();

  static final Duration SHORTEST = Duration.ofNanos(1);
  static final Duration HOUR = Duration.ofHours(1);
  static final Duration LONGEST = Duration.ofDays(3650);
  private static final int MOST_TAGS = 1000;
  static final int LONGEST_TAG = 512;
  private static final Options DEFAULTS = new Options();

  // A null leaves the choice to the server, or means "none".
  Duration ttl = Duration.ofMinutes(10);
  private Duration jitter;
  private Double jitterPercent;
  private boolean isJitterBelow;
  private Duration nullTtl;
  Duration stale;
  Duration early;
  Duration lockTtl;
  Duration maxWait = Duration.ofSeconds(10);
  Duration maxLoad = Duration.ofSeconds(60);
  Duration retryFor = Duration.ofSeconds(5);
  List<String> tags = List.of();
  Long version;
  Duration lag = Duration.ZERO;
  Duration backoff;
  boolean shedsAtMaxWait;
  boolean hasPlainPuts;
  private Predicate<Throwable> isFailure = error -> true;
  private Predicate<Throwable> isAnswer = error -> false;

  private Options() {}

  public static Options defaults() {
    return DEFAULTS;
  }

  /** How long a value is fresh: 10 minutes by default. */
  public Options ttl(Duration time) {
    return with(copy -> copy.ttl = checkTtl("ttl", time));
  }

  /** The most that is added to a value's ttl: by default the server's share of it. */
  public Options jitter(Duration time) {
    return withJitter(check("jitter", time, Duration.ZERO, LONGEST), null);
  }

  /** The same, as a share of the ttl from 0 to 100. */
  public Options jitterPercent(double percent) {
    require(percent >= 0 && percent <= 100, "jitter must be from 0% to 100%, not " + percent + "%");
    return withJitter(null, percent);
  }

  private Options withJitter(Duration time, Double percent) {
    return with(
        copy -> {
          copy.jitter = time;
          copy.jitterPercent = percent;
        });
  }

  /** Takes the jitter, 10% unless one is set, off the ttl, so that nothing outlives that. */
  public Options jitterBelowTtl() {
    return with(copy -> copy.isJitterBelow = true);
  }

  /** How long "no such row" is cached: by default the server's {@code cache.null-ttl-ms}. */
  public Options nullTtl(Duration time) {
    return with(copy -> copy.nullTtl = checkTtl("null ttl", time));
  }

  /** How long a value is served past its ttl, while one caller refreshes it or that fails. */
  public Options stale(Duration time) {
    return with(copy -> copy.stale = unlessZero(check("stale", time, Duration.ZERO, LONGEST)));
  }

  /** How long before the end of its ttl one caller refreshes a value. */
  public Options early(Duration time) {
    return with(copy -> copy.early = unlessZero(check("early", time, Duration.ZERO, LONGEST)));
  }

  /** How long a dead loader's lock lasts: by default the server's {@code cache.lock-ttl-ms}. */
  public Options lockTtl(Duration time) {
    return with(copy -> copy.lockTtl = check("lock ttl", time, SHORTEST, HOUR));
  }

  /** How long a caller waits for another's load of a key in another process: 10 s by default. */
  public Options maxWait(Duration time) {
    return with(copy -> copy.maxWait = check("max wait", time, Duration.ZERO, HOUR));
  }

  /** Whether a caller is shed at max-wait. By default one in each process loads for the rest. */
  public Options shedAtMaxWait(boolean sheds) {
    return with(copy -> copy.shedsAtMaxWait = sheds);
  }

  /** How long callers are shed after a load has failed. By default they load at once. */
  public Options backoff(Duration time) {
    return with(copy -> copy.backoff = unlessZero(check("backoff", time, Duration.ZERO, HOUR)));
  }

  /** How far the database that the loader reads may be behind its primary. */
  public Options lag(Duration time) {
    return with(copy -> copy.lag = check("lag", time, Duration.ZERO, HOUR));
  }

  /**
   * For a cache that has no loaders, where nothing could bring a removed value back. A put is then
   * one write, made at once even in a transaction, and never turns into an eviction.
   */
  public Options plainPuts() {
    return with(copy -> copy.hasPlainPuts = true);
  }

  /** How long a load's lock is renewed: 60 s by default. */
  public Options maxLoad(Duration time) {
    return with(copy -> copy.maxLoad = check("max load", time, SHORTEST, LONGEST));
  }

  /** How long an eviction is retried while Redis fails: 5 s by default. */
  public Options retryFor(Duration time) {
    return with(copy -> copy.retryFor = check("retry for", time, Duration.ZERO, HOUR));
  }

  /** Adds tags to what is stored. */
  public Options tags(Collection<String> more) {
    Set<String> all = new LinkedHashSet<>(tags);
    more.forEach(tag -> all.add(checkTag(tag)));
    require(all.size() <= MOST_TAGS, "A key may have 1000 tags, not " + all.size());
    return with(copy -> copy.tags = List.copyOf(all));
  }

  public Options tags(String... more) {
    return tags(List.of(more));
  }

  /** The version of the row that is stored. */
  public Options version(long number) {
    return with(copy -> copy.version = checkVersion(number));
  }

  /**
   * Adds to the exceptions that are answers, such as "not found" or "forbidden". An answer goes to
   * its own caller alone, and removes the old value. Any other exception is a failure.
   */
  public Options answerIf(Predicate<Throwable> test) {
    return with(copy -> copy.isAnswer = isAnswer.or(test));
  }

  /** Makes every other exception an answer. */
  public Options failureIf(Predicate<Throwable> test) {
    return with(copy -> copy.isFailure = requireNonNull(test));
  }

  boolean isAnswer(Throwable error) {
    return isAnswer.test(error) || !isFailure.test(error);
  }

  /** A write of a value, or for null of the null marker. */
  Payload payload(byte[] value, List<byte[]> tagNames) {
    Duration time = value == null ? nullTtl : ttl;
    // A jitter that is a time was chosen to suit the ttl of values.
    Duration spread = value == null ? null : jitter;
    if (NEVER.equals(time)) {
      return new Payload(value, "never", null, stale, version, tagNames);
    }
    if (time != null && isJitterBelow) {
      long whole = time.plusNanos(999_999).toMillis();
      double percent =
          jitterPercent != null ? jitterPercent : Duration.ZERO.equals(jitter) ? 0 : 10;
      long less =
          Math.min(whole - 1, spread != null ? spread.toMillis() : (long) (whole * percent / 100));
      return new Payload(value, whole - less + "ms", less + "ms", stale, version, tagNames);
    }
    boolean isShare = time != null && jitterPercent != null;
    Object share = isShare ? BigDecimal.valueOf(jitterPercent).toPlainString() + "%" : spread;
    return new Payload(value, time, share, stale, version, tagNames);
  }

  private Options with(Consumer<Options> change) {
    try {
      Options copy = (Options) clone();
      change.accept(copy);
      return copy;
    } catch (CloneNotSupportedException e) {
      throw new AssertionError(e);
    }
  }

  static Duration check(String name, Duration time, Duration least, Duration most) {
    if (time == null || time.compareTo(least) < 0 || time.compareTo(most) > 0) {
      throw new IllegalArgumentException(
          "%s must be %s and at most %s, not %s"
              .formatted(
                  name,
                  least.isZero() ? "zero or more," : "positive",
                  most.equals(HOUR) ? "1 hour" : "3650 days",
                  time));
    }
    return time;
  }

  private static Duration checkTtl(String name, Duration time) {
    return NEVER.equals(time) ? time : check(name, time, SHORTEST, LONGEST);
  }

  static String checkTag(String tag) {
    int length = tag.getBytes(StandardCharsets.UTF_8).length;
    require(length > 0 && length <= LONGEST_TAG, "A tag must have 1 to 512 bytes, not " + length);
    return tag;
  }

  static long checkVersion(long version) {
    require(version >= 0, "A version must not be negative, but is " + version);
    return version;
  }

  static void require(boolean condition, String otherwise) {
    if (!condition) {
      throw new IllegalArgumentException(otherwise);
    }
  }

  static Duration unlessZero(Duration time) {
    return time.isZero() ? null : time;
  }
}
