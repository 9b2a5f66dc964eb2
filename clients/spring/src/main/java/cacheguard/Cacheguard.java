package cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import cacheguard.base.Bytes;
import cacheguard.base.Futures;
import cacheguard.changes.Change;
import cacheguard.lettuce.LettuceConnector;
import cacheguard.redis.Connector;
import cacheguard.redis.Sweep;
import java.time.Duration;
import java.util.ServiceLoader;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.function.BiFunction;
import java.util.function.Supplier;

/**
 * The way into a Redis that has the Cacheguard module. Make one for the application, get caches and
 * filters from it, and close it before the client.
 *
 * <pre>{@code
 * Cacheguard guard = Cacheguard.on(redisClient).build();
 * GuardedCache<Long, String> names = guard.<Long, String>cache("names", Codec.text()).build();
 * String name = names.get(42L, id -> database.nameOf(id));
 * }</pre>
 *
 * <p>It opens connections of its own when they are first needed, with the client's settings, and
 * sends every command to a primary.
 */
public final class Cacheguard implements AutoCloseable {
  private final Engine engine;

  private Cacheguard(Engine engine) {
    this.engine = engine;
  }

  /**
   * On Lettuce's {@code RedisClient}, created with its URI, or its {@code RedisClusterClient}. The
   * type is not named, so that a framework can inspect this class where there is no Lettuce.
   */
  public static Builder on(Object client) {
    return on(LettuceConnector.on(requireNonNull(client)));
  }

  /** On any other client. */
  public static Builder on(Connector connector) {
    return new Builder(requireNonNull(connector));
  }

  /**
   * On Spring's connection factory for Lettuce, Jedis or Redisson, which need not have been
   * started.
   *
   * @throws IllegalArgumentException for anything else, with the reason
   */
  public static Builder onFactory(Object factory) {
    var providers = ServiceLoader.load(Connector.Provider.class, Connector.class.getClassLoader());
    return on(providers.iterator().next().connectorFor(requireNonNull(factory)));
  }

  public <K, V> CacheBuilder<K, V> cache(String name, Codec<V> codec) {
    return new CacheBuilder<>(engine, name, codec);
  }

  /** A few threads on which to carry on from a future that completes on the event loop. */
  public Executor replies() {
    return engine.threads::reply;
  }

  /** The threads on which a loader is started, where it may block. */
  public Executor loaders() {
    return engine.threads::load;
  }

  public Filter filter(String name) {
    return new Filter(engine, name, null);
  }

  /** Evicts every key that carries the tag, in any cache. It is retried like any eviction. */
  public void evictTag(String tag) {
    evictTag(tag, Eviction.plain());
  }

  public void evictTag(String tag, Eviction how) {
    Futures.await(evictTagAsync(tag, how));
  }

  public CompletableFuture<Void> evictTagAsync(String tag, Eviction how) {
    engine.checkOpen();
    Change change = how.of(Change.Kind.TAG, engine.name(Options.checkTag(tag)));
    return engine
        .change(change, how.retryForOr(Options.defaults().retryFor), engine.events)
        .thenApply(reply -> null);
  }

  /**
   * Deletes every key whose name begins so, by a scan of each primary, and evicts the tag of that
   * name. Outside a transaction it gives the number of keys. It is not atomic, and takes time for
   * all the keys in Redis: prefer a tag.
   */
  public long evictPrefix(String keyPrefix) {
    return Futures.await(evictPrefixAsync(keyPrefix.getBytes(UTF_8), Options.defaults().retryFor));
  }

  public CompletableFuture<Long> evictPrefixAsync(byte[] keyPrefix, Duration retryFor) {
    engine.checkOpen();
    byte[] whole = Bytes.concat(engine.prefix, keyPrefix);
    Options.require(whole.length > 0, "Evicting with no key prefix would empty Redis");
    Options.require(whole.length <= Options.LONGEST_TAG, "A prefix may have 512 bytes");
    return engine
        .change(Eviction.plain().of(Change.Kind.PREFIX, new Bytes(whole)), retryFor, engine.events)
        .thenApply(count -> count == null ? 0 : (Long) count);
  }

  /**
   * Asks every primary for the module. It needs no ACL permission.
   *
   * @throws ModuleException if one does not have the module, or has too old a one
   */
  public void checkModule() {
    Futures.await(checkModuleAsync());
  }

  public CompletableFuture<Void> checkModuleAsync() {
    engine.checkOpen();
    return engine.server.checkModule();
  }

  /**
   * Has every primary begin its history of changes. Otherwise that begins with the first load or
   * put that needs it, which is then not stored.
   */
  public CompletableFuture<?> beginHistory() {
    return Sweep.fence(engine.server, "cacheguard:history".getBytes(UTF_8));
  }

  /**
   * Stops workers and schedules, gives every token back, drains the outbox for up to 3 s, and
   * closes the library's connections and threads. Waiting callers get an {@link
   * IllegalStateException}. A loader that is running goes on, and its own caller gets the result.
   */
  @Override
  public void close() {
    engine.close();
  }

  /**
   * Gives every token back, drains the outbox, empties the local levels and closes the connections,
   * for a client that is about to be stopped. The next call connects again.
   */
  public void disconnect() {
    engine.hangUp(false);
  }

  /** Stops workers and schedules, which is the first step of {@link #close}. */
  public void stopJobs() {
    engine.stopJobs();
  }

  /** Sets what all caches share. */
  public static final class Builder {
    private final Connector connector;
    private final Engine.Setup setup = new Engine.Setup();

    private Builder(Connector connector) {
      this.connector = connector;
    }

    /** Goes before the name of every key, tag, filter and queue. */
    public Builder keyPrefix(String text) {
      setup.keyPrefix = requireNonNull(text);
      return this;
    }

    public Builder listener(Listener events) {
      setup.listener = requireNonNull(events);
      return this;
    }

    /** Starts asynchronous loaders and background refreshes, instead of the library's threads. */
    public Builder executor(Executor loaders) {
      setup.executor = requireNonNull(loaders);
      return this;
    }

    /** For how many keys at once callers wait in the server: 8 by default. The rest ask again. */
    public Builder waitConnections(int count) {
      Options.require(count >= 0, "wait connections must not be negative, but is " + count);
      setup.waitConnections = count;
      return this;
    }

    /** Makes the exception for a shed caller, from its message and when to retry. */
    public Builder shedException(BiFunction<String, Duration, ? extends ShedException> maker) {
      setup.shedException = requireNonNull(maker);
      return this;
    }

    /** Is asked on the caller's thread for its framework's transaction or session, or null. */
    public Builder transactions(Supplier<Transaction> current) {
      setup.transactions = requireNonNull(current);
      return this;
    }

    /** Does not connect yet. */
    public Cacheguard build() {
      return new Cacheguard(new Engine(connector, setup));
    }
  }
}
