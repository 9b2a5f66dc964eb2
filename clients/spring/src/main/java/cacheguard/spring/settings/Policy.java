package cacheguard.spring.settings;

import static java.util.Objects.requireNonNullElse;

import cacheguard.CacheBuilder;
import cacheguard.Eviction;
import cacheguard.Options;
import cacheguard.spring.settings.CacheguardProperties.ClearBy;
import cacheguard.spring.settings.CacheguardProperties.Reaction;
import cacheguard.spring.settings.CacheguardProperties.Settings;
import cacheguard.spring.settings.Formula.Input;
import java.lang.reflect.Method;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.function.BiFunction;
import java.util.function.Function;
import java.util.function.Supplier;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.boot.convert.DurationStyle;
import org.springframework.cache.interceptor.CacheEvictOperation;
import org.springframework.cache.interceptor.CacheOperation;
import org.springframework.cache.interceptor.CachePutOperation;
import org.springframework.expression.ParseException;
import org.springframework.util.Assert;
import org.springframework.util.ClassUtils;
import org.springframework.util.StringUtils;

/** One cache's settings, checked at start-up. A null leaves the choice to the client or server. */
public final class Policy {
  /** The caller hears of a fault as soon as from Spring's own cache, and the outbox goes on. */
  public static final Eviction ONCE = Eviction.plain().retryFor(Duration.ZERO);

  public static final Duration SHORTEST = Duration.ofMillis(1);
  private static final Duration LONGEST = Duration.ofDays(3650);
  private static final Duration HOUR = Duration.ofHours(1);
  private static final Duration SERVERS_NULL_TTL = Duration.ofSeconds(60);
  private static final int REFRESHES_AT_ONCE = 8;
  private static final int DIRECT_LOADS_AT_ONCE = 32;
  private static final Log LOG = LogFactory.getLog(Policy.class);

  public final boolean hasJitter;
  public final String guard;
  public final Eviction eviction;
  public final boolean clearsByTag;
  public final long localSize;

  private final CacheguardProperties properties;
  private final String key;
  private final Duration ttl;
  private final Duration defaultTtl;
  private final Duration nullTtl;
  private final Duration stale;
  private final Duration early;
  private final Reaction whenShed;
  private final Formula guardItem;
  private final List<Formula> tags;
  private final Formula version;
  private final Formula evictVersion;
  private final List<Formula> evictTags;

  /** What is the same for all the cache's keys. */
  private Options options = Options.defaults();

  /** The settings under this key of {@code cacheguard.caches}; the defaults for a null key. */
  public Policy(CacheguardProperties properties, String key, Failures failures) {
    this.properties = properties;
    this.key = key;

    ttl = key == null ? null : lifetime(properties.caches().get(key).ttl());
    defaultTtl = lifetime(properties.get(null, Settings::ttl));
    String jitter = get(Settings::jitter);
    hasJitter = jitter != null;
    if (!hasJitter) {
      options = options.jitterBelowTtl();
    } else if (jitter.strip().matches("(100|\\d{1,2}(\\.\\d+)?) ?%")) {
      options = options.jitterPercent(Double.parseDouble(jitter.replace("%", "")));
    } else {
      options = options.jitter(duration("jitter (or 0% to 100%)", jitter, Duration.ZERO, LONGEST));
    }
    nullTtl = duration("null-ttl", get(Settings::nullTtl), SHORTEST, LONGEST);
    stale = set(Options::stale, optional("stale", get(Settings::stale), LONGEST));
    early = set(Options::early, optional("early", get(Settings::early), LONGEST));

    set(Options::lockTtl, duration("lock-ttl", get(Settings::lockTtl), SHORTEST, HOUR));
    set(Options::maxWait, duration("max-wait", get(Settings::maxWait), Duration.ZERO, HOUR));
    set(Options::maxLoad, duration("max-load", get(Settings::maxLoad), SHORTEST, HOUR));
    set(Options::lag, optional("lag", get(Settings::lag), HOUR));
    set(Options::backoff, optional("backoff", get(Settings::backoff), HOUR));

    var ignored = requireNonNullElse(get(Settings::ignoredExceptions), List.<Class<?>>of());
    var only = requireNonNullElse(get(Settings::failureExceptions), List.<Class<?>>of());
    whenShed = get(Settings::whenShed);
    options =
        options
            .failureIf(thrown -> failures.isFailure(thrown, ignored, only))
            .shedAtMaxWait(whenShed == Reaction.FAIL);

    guard = StringUtils.hasText(get(Settings::guard)) ? get(Settings::guard).strip() : null;
    guardItem = formula("guard-item", get(Settings::guardItem));
    tags = formulas("tags", get(Settings::tags));
    version = formula("version", get(Settings::version));

    Duration evictStale = optional("evict-stale", get(Settings::evictStale), LONGEST);
    Duration evictAgain = optional("evict-again", get(Settings::evictAgain), HOUR);
    Eviction how = evictStale == null ? ONCE : ONCE.stale(evictStale);
    eviction = evictAgain == null ? how : how.again(evictAgain);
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

  private Duration set(BiFunction<Options, Duration, Options> option, Duration value) {
    options = value == null ? options : option.apply(options, value);
    return value;
  }

  /** Gives a cache the settings that are the same for all its keys. */
  public <K, V> CacheBuilder<K, V> applyTo(CacheBuilder<K, V> builder) {
    builder.options(usual -> options);
    if (Boolean.TRUE.equals(get(Settings::backgroundRefresh))) {
      builder.backgroundRefresh(REFRESHES_AT_ONCE);
    }
    boolean loadsWithoutRedis = get(Settings::whenRedisFails) == Reaction.LOAD;
    return loadsWithoutRedis ? builder.directLoads(DIRECT_LOADS_AT_ONCE) : builder;
  }

  /** Sets those of the two times that are not null. */
  public Options timed(Options usual, Duration ofValue, Duration ofNull) {
    Options timed = ofValue == null ? usual : usual.ttl(ofValue);
    return ofNull == null ? timed : timed.nullTtl(ofNull);
  }

  public boolean hasNullTtl() {
    return nullTtl != null;
  }

  /** A setting for this very cache, else the application's ttl, else the default, else none. */
  public Duration ttl(Duration applications) {
    if (ttl != null) {
      return ttl;
    }
    if (applications == null || applications.isNegative() || applications.isZero()) {
      return requireNonNullElse(defaultTtl, Options.NEVER);
    }
    return applications.compareTo(LONGEST) < 0 ? applications : LONGEST;
  }

  /** Null leaves it to the server. A null outlasts a value only if a setting says so. */
  public Duration nullTtl(Duration ofValues) {
    return nullTtl == null && ofValues.compareTo(SERVERS_NULL_TTL) < 0 ? ofValues : nullTtl;
  }

  public boolean loadsWhenShed(boolean sync) {
    return whenShed == null ? !sync : whenShed == Reaction.LOAD;
  }

  /** Whether a value is loaded again while it can still be served. */
  public boolean refreshes() {
    return stale != null || early != null;
  }

  public Object guardItem(Input input) {
    return guardItem == null ? input.key() : guardItem.value(input, null);
  }

  public List<String> tags(Input input, Object value) {
    return tags.stream().flatMap(formula -> formula.tags(input, value).stream()).toList();
  }

  public Long version(Input input, Object value) {
    return version == null ? null : version.version(input, value);
  }

  public List<String> evictTags(Input input, Object result) {
    List<String> all = new ArrayList<>();
    evictTags.forEach(formula -> orLogged(() -> all.addAll(formula.tags(input, result))));
    return all;
  }

  public Long evictVersion(Input input, Object result) {
    return evictVersion == null ? null : orLogged(() -> evictVersion.version(input, result));
  }

  /** A setting that does not fit one method must not stop its eviction. */
  private static <T> T orLogged(Supplier<T> formula) {
    try {
      return formula.get();
    } catch (IllegalArgumentException e) {
      LOG.error("Only the key is evicted: " + e.getMessage());
      return null;
    }
  }

  /**
   * Throws unless the method has every argument that the settings use for it.
   *
   * @param operation null for {@code @CacheableAll}
   */
  public void check(CacheOperation operation, Method method) {
    if (operation instanceof CacheEvictOperation evict && evict.isCacheWide()) {
      return;
    }
    boolean evicts = operation instanceof CacheEvictOperation;
    List<Formula> formulas = new ArrayList<>(evicts ? evictTags : tags);
    formulas.add(evicts ? evictVersion : version);
    formulas.add(evicts || operation instanceof CachePutOperation ? null : guardItem);
    formulas.removeIf(Objects::isNull);
    formulas.forEach(formula -> formula.check(method, operation == null));
  }

  /** Redis can prolong only a plain string, and doing so would void every local copy. */
  public void checkTimeToIdle(String cache) {
    require(
        !refreshes() && !storesTagsOrVersions() && localSize == 0,
        "cache '%s' has enableTimeToIdle(), which rules out stale, early, tags, version, clear-by: tag and local-size"
            .formatted(cache));
  }

  public void checkTyped(String cache) {
    require(
        !storesTagsOrVersions() && guardItem == null,
        "the typed view of cache '" + cache + "' cannot apply tags, versions or a guard-item");
  }

  private boolean storesTagsOrVersions() {
    return clearsByTag || !tags.isEmpty() || version != null;
  }

  private <T> T get(Function<Settings, T> setting) {
    return properties.get(key, setting);
  }

  private String where() {
    return key == null ? "cacheguard.defaults: " : "cacheguard.caches." + key + ": ";
  }

  private void require(boolean condition, String message) {
    if (!condition) {
      throw new Refusal(where() + message);
    }
  }

  /** A setting does not fit its cache. */
  @SuppressWarnings("serial")
  public static final class Refusal extends IllegalArgumentException {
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
