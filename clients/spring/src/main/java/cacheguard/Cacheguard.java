package cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;
import static java.util.concurrent.TimeUnit.SECONDS;

import cacheguard.internal.Bytes;
import cacheguard.internal.Connector;
import cacheguard.internal.FactoryConnector;
import cacheguard.internal.Futures;
import cacheguard.internal.Link;
import cacheguard.internal.Outages;
import cacheguard.internal.Server;
import cacheguard.internal.Sweep;
import cacheguard.internal.Threads;
import cacheguard.internal.Tracking;
import cacheguard.internal.Verb;
import cacheguard.internal.WaitPool;
import io.lettuce.core.AbstractRedisClient;
import java.time.Duration;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.BiFunction;
import java.util.function.Function;
import java.util.function.Supplier;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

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
  private static final long CLOSING_SECONDS = 2;

  final Connector connector;
  final byte[] prefix;
  final Listener listener;
  final BiFunction<String, Duration, ? extends ShedException> shedException;
  final Threads threads;
  final Server server;
  final Commands commands;
  final Outages outages;
  final Tracking tracking;
  final Locks locks;
  final Flights flights;

  /** Workers and schedules. */
  final Set<Job> jobs = ConcurrentHashMap.newKeySet();

  private final Events events;
  private final WaitPool waits;
  private final Set<Caller> callers = ConcurrentHashMap.newKeySet();
  private final AtomicBoolean closing = new AtomicBoolean();
  private volatile boolean closed;

  private Cacheguard(Builder settings) {
    connector = settings.connector;
    prefix = settings.keyPrefix.getBytes(UTF_8);
    listener = settings.listener;
    shedException = settings.shedException;
    events = new Events("*", listener);
    threads = new Threads(settings.executor);
    server = new Server(connector, threads);
    waits = new WaitPool(server, settings.waitConnections);
    commands = new Commands(server, waits, prefix);
    outages = new Outages(server);
    tracking = new Tracking(connector, server, threads);
    locks = new Locks(commands, threads, events);
    flights = new Flights(commands, locks, threads);
  }

  /** On a {@code RedisClient} that was created with its URI, or a {@code RedisClusterClient}. */
  public static Builder on(AbstractRedisClient client) {
    requireNonNull(client);
    return new Builder(() -> client);
  }

  /** On Spring's connection factory, which need not have been started yet. */
  public static Builder onFactory(LettuceConnectionFactory factory) {
    return new Builder(new FactoryConnector(requireNonNull(factory)));
  }

  public <K, V> CacheBuilder<K, V> cache(String name, Codec<V> codec) {
    return new CacheBuilder<>(this, name, codec);
  }

  /** A few threads on which to carry on from a future that completes on the event loop. */
  public Executor replies() {
    return threads::reply;
  }

  /** The threads on which a loader is started, where it may block. */
  public Executor loaders() {
    return threads::load;
  }

  public Filter filter(String name) {
    return new Filter(this, name);
  }

  /** Evicts every key that carries the tag, in any cache. It is retried like any eviction. */
  public void evictTag(String tag) {
    evictTag(tag, Eviction.plain());
  }

  public void evictTag(String tag, Eviction how) {
    Futures.await(evictTagAsync(tag, how));
  }

  public CompletableFuture<Void> evictTagAsync(String tag, Eviction how) {
    checkOpen();
    Options.require(how.version == null, "A tag is evicted without a version");
    byte[] name = commands.name(Options.checkTag(tag));
    return evicting(commands.invalidate(Verb.INVALIDATETAG, name, how, Options.defaults().retryFor))
        .thenApply(reply -> null);
  }

  /**
   * Deletes every key whose name begins so, by a scan of each primary, and gives their number. It
   * is not atomic, and takes time for all the keys in Redis: prefer a tag.
   */
  public long evictPrefix(String keyPrefix) {
    return Futures.await(evictPrefixAsync(keyPrefix.getBytes(UTF_8)));
  }

  public CompletableFuture<Long> evictPrefixAsync(byte[] keyPrefix) {
    return evictPrefixAsync(keyPrefix, Options.defaults().retryFor);
  }

  public CompletableFuture<Long> evictPrefixAsync(byte[] keyPrefix, Duration retryFor) {
    checkOpen();
    byte[] whole = Bytes.concat(prefix, keyPrefix);
    Options.require(whole.length > 0, "Evicting with no key prefix would empty Redis");
    return evicting(Sweep.run(server, whole, retryFor));
  }

  /** Which keys have gone is not known here, and the server's messages come only later. */
  private <T> CompletableFuture<T> evicting(CompletableFuture<T> reply) {
    return reply.whenComplete(
        (result, error) -> {
          tracking.dropAll();
          if (error != null) {
            events.error("could not evict a group of keys", error);
          }
        });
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
    checkOpen();
    return commands.checkModule();
  }

  /**
   * Stops workers and schedules, gives every token back, and closes the library's connections and
   * threads. Waiting callers get an {@link IllegalStateException}. A loader that is running goes
   * on, and its own caller gets the result.
   */
  @Override
  public void close() {
    if (!closing.compareAndSet(false, true)) {
      return;
    }
    jobs.forEach(Job::stop);
    jobs.forEach(Job::close);
    closed = true;
    callers.forEach(caller -> caller.completeExceptionally(closedError()));
    hangUp(Link::close, locks::close);
    threads.close();
  }

  /**
   * Gives every token back, empties the local levels and closes the connections, for a client that
   * is about to be stopped. The next call connects again.
   */
  public void disconnect() {
    hangUp(Link::disconnect, locks::releaseAll);
  }

  /** Waiters go first, or the server would pass them the locks that are given back. */
  private void hangUp(
      Function<Link, CompletableFuture<Void>> end, Supplier<CompletableFuture<Void>> release) {
    briefly(Futures.all(waits.links().stream().map(end).toList()));
    briefly(end.apply(tracking.stop()));
    briefly(release.get());
    briefly(end.apply(server.link()));
  }

  private static void briefly(CompletableFuture<?> step) {
    step.exceptionally(error -> null).completeOnTimeout(null, CLOSING_SECONDS, SECONDS).join();
  }

  /** Has {@link #close} end this caller's wait. */
  Caller enrol(Caller caller) {
    callers.add(caller);
    caller.whenComplete((result, error) -> callers.remove(caller));
    if (closed) {
      caller.completeExceptionally(closedError());
    }
    return caller;
  }

  boolean isClosed() {
    return closed;
  }

  void checkOpen() {
    if (closed) {
      throw closedError();
    }
  }

  private static IllegalStateException closedError() {
    return new IllegalStateException("Cacheguard is closed");
  }

  /** Sets what all caches share. */
  public static final class Builder {
    private final Connector connector;
    private String keyPrefix = "";
    private Listener listener;
    private Executor executor;
    private int waitConnections = 8;
    private BiFunction<String, Duration, ? extends ShedException> shedException =
        ShedException::new;

    private Builder(Connector connector) {
      this.connector = connector;
    }

    /** Goes before the name of every key, tag, filter and queue. */
    public Builder keyPrefix(String text) {
      keyPrefix = requireNonNull(text);
      return this;
    }

    public Builder listener(Listener events) {
      listener = requireNonNull(events);
      return this;
    }

    /** Starts asynchronous loaders and background refreshes, instead of the library's threads. */
    public Builder executor(Executor loaders) {
      executor = requireNonNull(loaders);
      return this;
    }

    /** For how many keys at once callers wait in the server: 8 by default. The rest ask again. */
    public Builder waitConnections(int count) {
      Options.require(count >= 0, "wait connections must not be negative, but is " + count);
      waitConnections = count;
      return this;
    }

    /** Makes the exception for a shed caller, from its message and when to retry. */
    public Builder shedException(BiFunction<String, Duration, ? extends ShedException> maker) {
      shedException = requireNonNull(maker);
      return this;
    }

    /** Does not connect yet. */
    public Cacheguard build() {
      return new Cacheguard(this);
    }
  }
}
