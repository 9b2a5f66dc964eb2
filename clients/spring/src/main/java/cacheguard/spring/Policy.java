package cacheguard.spring;

import static java.util.Objects.requireNonNullElse;

import cacheguard.CacheBuilder;
import cacheguard.Options;
import cacheguard.spring.CacheguardProperties.ClearBy;
import cacheguard.spring.CacheguardProperties.Reaction;
import cacheguard.spring.CacheguardProperties.Settings;
import java.time.Duration;
import java.util.List;
import java.util.function.BiFunction;
import java.util.function.Function;
import java.util.function.Predicate;
import org.springframework.boot.convert.DurationStyle;
import org.springframework.expression.ParseException;
import org.springframework.util.Assert;
import org.springframework.util.ClassUtils;
import org.springframework.util.StringUtils;

/** One cache's settings, checked at start-up. A null leaves the choice to the client or server. */
final class Policy {
  static final Duration SHORTEST = Duration.ofMillis(1);
  static final Duration LONGEST = Duration.ofDays(3650);
  private static final Duration HOUR = Duration.ofHours(1);
  private static final Duration SERVERS_NULL_TTL = Duration.ofSeconds(60);
  private static final int REFRESHES_AT_ONCE = 8;
  private static final int DIRECT_LOADS_AT_ONCE = 32;

  private final CacheguardProperties properties;
  private final String key;

  private final Duration ttl;
  private final Duration defaultTtl;
  private final Double jitterPercent;
  private final Duration jitter;
  private final Duration nullTtl;
  final Duration stale;
  final Duration early;
  private final boolean backgroundRefresh;
  private final Duration lockTtl;
  private final Duration maxWait;
  private final Duration maxLoad;
  final Duration lag;
  private final Duration backoff;
  final List<Class<? extends Throwable>> ignoredExceptions;
  final List<Class<? extends Throwable>> failureExceptions;
  private final Reaction whenShed;
  private final boolean loadsWithoutRedis;
  final String guard;
  final Formula guardItem;
  final List<Formula> tags;
  final Formula version;
  final Duration evictStale;
  final Duration evictAgain;
  final Formula evictVersion;
  final List<Formula> evictTags;
  final boolean clearsByTag;
  final long localSize;

  /** The settings under this key of {@code cacheguard.caches}; the defaults for a null key. */
  Policy(CacheguardProperties properties, String key) {
    this.properties = properties;
    this.key = key;

    ttl = key == null ? null : lifetime(properties.caches().get(key).ttl());
    defaultTtl = lifetime(properties.get(null, Settings::ttl));
    String spread = get(Settings::jitter);
    boolean share = spread != null && spread.strip().matches("(100|\\d{1,2}(\\.\\d+)?) ?%");
    jitterPercent = share ? Double.valueOf(spread.replace("%", "")) : null;
    jitter = share ? null : duration("jitter (or 0% to 100%)", spread, Duration.ZERO, LONGEST);
    nullTtl = duration("null-ttl", get(Settings::nullTtl), SHORTEST, LONGEST);
    stale = optional("stale", get(Settings::stale), LONGEST);
    early = optional("early", get(Settings::early), LONGEST);
    backgroundRefresh = Boolean.TRUE.equals(get(Settings::backgroundRefresh));

    lockTtl = duration("lock-ttl", get(Settings::lockTtl), SHORTEST, HOUR);
    String wait = requireNonNullElse(get(Settings::maxWait), "10s");
    maxWait = duration("max-wait", wait, Duration.ZERO, HOUR);
    maxLoad = duration("max-load", get(Settings::maxLoad), SHORTEST, HOUR);

    lag = optional("lag", get(Settings::lag), HOUR);
    backoff = optional("backoff", get(Settings::backoff), HOUR);
    ignoredExceptions = requireNonNullElse(get(Settings::ignoredExceptions), List.of());
    failureExceptions = requireNonNullElse(get(Settings::failureExceptions), List.of());
    whenShed = get(Settings::whenShed);
    loadsWithoutRedis = get(Settings::whenRedisFails) == Reaction.LOAD;

    guard = StringUtils.hasText(get(Settings::guard)) ? get(Settings::guard).strip() : null;
    guardItem = formula("guard-item", get(Settings::guardItem));
    tags = formulas("tags", get(Settings::tags));
    version = formula("version", get(Settings::version));

    evictStale = optional("evict-stale", get(Settings::evictStale), LONGEST);
    evictAgain = optional("evict-again", get(Settings::evictAgain), HOUR);
    evictVersion = formula("evict-version", get(Settings::evictVersion));
    evictTags = formulas("evict-tags", get(Settings::evictTags));
    clearsByTag = get(Settings::clearBy) == ClearBy.TAG;

    localSize = requireNonNullElse(get(Settings::localSize), 0L);
    require(localSize >= 0, "local-size must not be negative");
    require(
        localSize == 0 || ClassUtils.isPresent("com.github.benmanes.caffeine.cache.Caffeine", null),
        "local-size needs the dependency com.github.ben-manes.caffeine:caffeine");
    require(guardItem == null || !guardItem.uses("result"), "guard-item cannot use #result");
    if (key != null) {
      require(guardItem == null || guard != null, "guard-item needs a guard");
      require(evictStale == null || stale != null, "evict-stale has no effect without stale");
    }
  }

  /** Gives a cache the settings that are the same for all its keys. */
  <K, V> CacheBuilder<K, V> applyTo(CacheBuilder<K, V> builder, Predicate<Throwable> isFailure) {
    builder.options(options -> options(options.failureIf(isFailure)));
    if (backgroundRefresh) {
      builder.backgroundRefresh(REFRESHES_AT_ONCE);
    }
    return loadsWithoutRedis ? builder.directLoads(DIRECT_LOADS_AT_ONCE) : builder;
  }

  private Options options(Options usual) {
    Options options = usual.maxWait(maxWait).shedAtMaxWait(whenShed == Reaction.FAIL);
    options = hasJitter() ? options : options.jitterBelowTtl();
    options = with(options, Options::jitter, jitter);
    options = with(options, Options::jitterPercent, jitterPercent);
    options = with(options, Options::stale, stale);
    options = with(options, Options::early, early);
    options = with(options, Options::lockTtl, lockTtl);
    options = with(options, Options::lag, lag);
    options = with(options, Options::backoff, backoff);
    return with(options, Options::maxLoad, maxLoad);
  }

  private static <T> Options with(Options options, BiFunction<Options, T, Options> set, T value) {
    return value == null ? options : set.apply(options, value);
  }

  boolean hasNullTtl() {
    return nullTtl != null;
  }

  boolean hasJitter() {
    return jitter != null || jitterPercent != null;
  }

  /** A setting for this very cache, else the application's ttl, else the default, else none. */
  Duration ttl(Duration applications) {
    if (ttl != null) {
      return ttl;
    }
    if (applications == null || applications.isNegative() || applications.isZero()) {
      return requireNonNullElse(defaultTtl, Options.NEVER);
    }
    return applications.compareTo(LONGEST) < 0 ? applications : LONGEST;
  }

  /** Null leaves it to the server. A null outlasts a value only if a setting says so. */
  Duration nullTtl(Duration ofValues) {
    return nullTtl == null && ofValues.compareTo(SERVERS_NULL_TTL) < 0 ? ofValues : nullTtl;
  }

  boolean loadsWhenShed(boolean sync) {
    return whenShed == null ? !sync : whenShed == Reaction.LOAD;
  }

  boolean storesTagsOrVersions() {
    return clearsByTag || !tags.isEmpty() || version != null;
  }

  boolean allowsTimeToIdle() {
    return stale == null && early == null && !storesTagsOrVersions() && localSize == 0;
  }

  private <T> T get(Function<Settings, T> setting) {
    return properties.get(key, setting);
  }

  private String where() {
    return key == null ? "cacheguard.defaults: " : "cacheguard.caches." + key + ": ";
  }

  void require(boolean condition, String message) {
    if (!condition) {
      throw new Refusal(where() + message);
    }
  }

  /** A setting does not fit its cache. */
  @SuppressWarnings("serial")
  static final class Refusal extends IllegalArgumentException {
    Refusal(String message) {
      super(message);
    }
  }

  private List<Formula> formulas(String name, List<String> texts) {
    return texts == null
        ? List.of()
        : texts.stream().filter(StringUtils::hasText).map(text -> formula(name, text)).toList();
  }

  private Formula formula(String name, String text) {
    try {
      return StringUtils.hasText(text) ? new Formula(where() + name, text) : null;
    } catch (ParseException e) {
      throw new IllegalArgumentException(
          where() + name + " must be SpEL, such as \"'user:' + #id\". " + e.getMessage());
    }
  }

  private Duration lifetime(String text) {
    return text != null && text.strip().equalsIgnoreCase("never")
        ? Options.NEVER
        : duration("ttl", text, SHORTEST, LONGEST);
  }

  /** Zero turns the setting off, so that a cache can undo a default. */
  private Duration optional(String name, String text, Duration most) {
    Duration duration = duration(name, text, Duration.ZERO, most);
    return duration == null || duration.isZero() ? null : duration;
  }

  private Duration duration(String name, String text, Duration least, Duration most) {
    if (text == null) {
      return null;
    }
    String refusal =
        "%s%s must be a duration with a unit, from %dms to %s, not '%s'"
            .formatted(where(), name, least.toMillis(), most == HOUR ? "1h" : "3650d", text);
    Duration duration;
    try {
      duration = DurationStyle.detectAndParse(text.strip());
    } catch (IllegalArgumentException e) {
      throw new IllegalArgumentException(refusal);
    }
    // Spring reads a bare number as milliseconds and Redis as seconds.
    boolean ambiguous = text.strip().matches("\\+?\\d+") && !duration.isZero();
    Assert.isTrue(
        !ambiguous && duration.compareTo(least) >= 0 && duration.compareTo(most) <= 0, refusal);
    return duration;
  }
}
