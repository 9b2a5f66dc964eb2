package cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import java.time.Duration;
import java.util.function.Function;
import java.util.function.UnaryOperator;

/** Sets what is fixed for the life of a cache. Build each cache once, and keep it. */
public final class CacheBuilder<K, V> {
  final Cacheguard guard;
  final String name;
  final Codec<V> codec;
  Function<? super K, byte[]> keys;
  int refreshes;
  int directLoads;
  long localSize;
  Duration localMaxAge = Duration.ofSeconds(60);
  boolean sharesLocalValues;
  boolean reports = true;
  private Options options = Options.defaults();

  CacheBuilder(Cacheguard guard, String name, Codec<V> codec) {
    this.guard = guard;
    this.name = requireNonNull(name, "name");
    this.codec = requireNonNull(codec, "codec");
    keys(key -> name + "::" + text(key, "a key of: give the cache keys()"));
  }

  /** An identity hash differs from one object and one process to the next, so nothing would hit. */
  static String text(Object key, String use) {
    String text = key.toString();
    if (text.indexOf('@') >= 0
        && text.equals(key.getClass().getName() + "@" + Integer.toHexString(key.hashCode()))) {
      throw new IllegalArgumentException(
          key.getClass().getName() + " has no toString() to make " + use);
    }
    return text;
  }

  /** A key's name in Redis. By default it is {@code name::key}, as in Spring's cache. */
  public CacheBuilder<K, V> keys(Function<? super K, String> names) {
    return binaryKeys(key -> names.apply(key).getBytes(UTF_8));
  }

  public CacheBuilder<K, V> binaryKeys(Function<? super K, byte[]> names) {
    keys = requireNonNull(names);
    return this;
  }

  public CacheBuilder<K, V> options(UnaryOperator<Options> change) {
    options = change.apply(options);
    return this;
  }

  /**
   * Refreshes stale and early values on another thread, this many at a time. A refresh for which
   * there is no room is left to a later caller. By default the caller refreshes.
   */
  public CacheBuilder<K, V> backgroundRefresh(int atOnce) {
    Options.require(atOnce > 0, "background refresh must be positive, not " + atOnce);
    refreshes = atOnce;
    return this;
  }

  /**
   * When Redis fails, loads without it, this many at a time. By default the caller gets the error.
   */
  public CacheBuilder<K, V> directLoads(int atOnce) {
    Options.require(atOnce > 0, "direct loads must be positive, not " + atOnce);
    directLoads = atOnce;
    return this;
  }

  /**
   * Keeps up to this many values in the process. It needs Caffeine. Keys are then compared with
   * {@code equals}, so equal keys must have the same name in Redis, on every thread.
   */
  public CacheBuilder<K, V> local(long size) {
    Options.require(size > 0, "local size must be positive, not " + size);
    localSize = size;
    return this;
  }

  /** How long a local copy is kept at most: 60 s by default. */
  public CacheBuilder<K, V> localMaxAge(Duration age) {
    localMaxAge = Options.check("local max age", age, Options.SHORTEST, Options.LONGEST);
    return this;
  }

  /** Gives all local hits the same object, instead of decoding one each. Nobody may change it. */
  public CacheBuilder<K, V> shareLocalValues() {
    sharesLocalValues = true;
    return this;
  }

  public GuardedCache<K, V> build() {
    if (localSize > 0 && !guard.connector.canConnectPlainly()) {
      throw new IllegalStateException(
          "Cache '%s' cannot have a local level: Lettuce does not track keys under a static list of primary and replicas"
              .formatted(name));
    }
    try {
      return new GuardedCache<>(new Store<>(this), options, null, null, null);
    } catch (NoClassDefFoundError e) {
      throw new IllegalStateException(
          "The local level of cache '" + name + "' needs com.github.ben-manes.caffeine:caffeine",
          e);
    }
  }
}
