package cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import cacheguard.local.LocalLevel;
import cacheguard.values.KeyText;
import java.time.Duration;
import java.util.function.Function;
import java.util.function.UnaryOperator;

/** Sets what is fixed for the life of a cache. Build each cache once, and keep it. */
public final class CacheBuilder<K, V> {
  private final Engine engine;
  private final String name;
  private final Codec<V> codec;
  private Function<? super K, byte[]> keys;
  private int refreshes;
  private int directLoads;
  private long localSize;
  private Duration localMaxAge = Duration.ofSeconds(60);
  private boolean sharesLocalValues;
  private Options options = Options.defaults();

  CacheBuilder(Engine engine, String name, Codec<V> codec) {
    this.engine = engine;
    this.name = requireNonNull(name, "name");
    this.codec = requireNonNull(codec, "codec");
    keys(key -> name + "::" + KeyText.of(key, "give the cache's builder keys(...)"));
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

  /** Keeps up to this many values in the process. It needs Caffeine. */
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
    LocalLevel local;
    try {
      local = localSize == 0 ? null : engine.newLocalLevel(localSize, localMaxAge);
    } catch (NoClassDefFoundError e) {
      throw new IllegalStateException(
          "The local level of cache '" + name + "' needs com.github.ben-manes.caffeine:caffeine",
          e);
    }
    var limits = new Store.Limits(refreshes, directLoads, local, sharesLocalValues);
    return new GuardedCache<>(
        new Plan<>(new Store<K, V>(engine, name, codec, keys, limits), options));
  }
}
