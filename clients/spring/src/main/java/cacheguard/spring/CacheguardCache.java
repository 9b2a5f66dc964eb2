package cacheguard.spring;

import cacheguard.Cacheguard;
import cacheguard.spring.Formula.Input;
import cacheguard.spring.Read.Target;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheOperationInvoker.ThrowableWrapper;
import org.springframework.cache.support.NullValue;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.data.redis.cache.CacheStatistics;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.util.Assert;

/**
 * Spring's cache contract, for code that uses a cache directly. As a {@link RedisCache} it writes
 * keys and values exactly as Spring does, so adopting or leaving the library keeps the cache warm,
 * and Actuator knows how to measure it.
 */
final class CacheguardCache extends RedisCache {
  final Store store;
  private final Writes writes;

  /** The application's own cache, which says how keys and values are written. */
  final RedisCache spring;

  CacheguardCache(
      RedisCache spring, boolean aware, Cacheguard client, Failures failures, Policy policy) {
    super(spring.getName(), spring.getNativeCache(), spring.getCacheConfiguration());
    this.spring = spring;
    this.store = new Store(this, aware, client, failures, policy);
    this.writes = new Writes(store);
  }

  /** The type that a transaction-aware manager gives. The cache itself waits for the commit. */
  static final class Aware extends TransactionAwareCacheDecorator {
    Aware(Cache cache) {
      super(cache);
    }

    @Override
    public void put(Object key, Object value) {
      getTargetCache().put(key, value);
    }

    @Override
    public void evict(Object key) {
      getTargetCache().evict(key);
    }

    @Override
    public void clear() {
      getTargetCache().clear();
    }
  }

  /** A subclass of Spring's decorator is the application's, and may do more. */
  static Cache undecorated(Cache cache) {
    return cache instanceof TransactionAwareCacheDecorator decorator
            && (cache instanceof Aware || cache.getClass() == TransactionAwareCacheDecorator.class)
        ? undecorated(decorator.getTargetCache())
        : cache;
  }

  /** The guarded cache that this one is, or null. */
  static CacheguardCache in(Cache cache) {
    return undecorated(cache) instanceof CacheguardCache ours ? ours : null;
  }

  @Override
  protected String createCacheKey(Object key) {
    return Internals.name(spring, key);
  }

  Writes writes() {
    return writes;
  }

  Entry entry(Input input) {
    return new Entry(createCacheKey(input.key()), cacheTag(), input);
  }

  private Entry entry(Object key) {
    return entry(new Input(null, key));
  }

  private String cacheTag() {
    if (!store.policy.clearsByTag) {
      return null;
    }
    return getCacheConfiguration().usePrefix() ? createCacheKey("") : getName();
  }

  byte[] serializeKey(String name) {
    return Internals.key(spring, name);
  }

  byte[] encode(Object value) {
    return Internals.encode(spring, value);
  }

  Object decode(byte[] bytes) {
    Object value = Internals.decode(spring, bytes);
    return value instanceof NullValue ? null : value;
  }

  @Override
  protected Object lookup(Object key) {
    ValueWrapper found = store.peek(entry(key), true);
    return found == null ? null : Objects.requireNonNullElse(found.get(), NullValue.INSTANCE);
  }

  @Override
  protected Object fromStoreValue(Object stored) {
    return stored instanceof NullValue ? null : stored;
  }

  @Override
  public CompletableFuture<ValueWrapper> retrieve(Object key) {
    return store.peekAsync(entry(key), true);
  }

  private Read read(Object key) {
    return new Read(List.of(new Target(store, entry(key), value -> true)), true);
  }

  @Override
  @SuppressWarnings("unchecked")
  public <T> T get(Object key, Callable<T> loader) {
    Supplier<Object> method =
        () -> {
          try {
            return loader.call();
          } catch (Exception e) {
            throw new ThrowableWrapper(e);
          }
        };
    try {
      return (T) read(key).fetch(method).value();
    } catch (ThrowableWrapper e) {
      throw new ValueRetrievalException(key, loader, e.getOriginal());
    } catch (CacheShedException e) {
      // Spring offers any other exception to the error handler, and a lenient one runs the loader.
      throw new ValueRetrievalException(key, loader, e);
    }
  }

  @Override
  @SuppressWarnings("unchecked")
  public <T> CompletableFuture<T> retrieve(Object key, Supplier<CompletableFuture<T>> loader) {
    return read(key)
        .fetchAsync(() -> (CompletableFuture<Object>) loader.get())
        .thenApply(result -> (T) result.value())
        .exceptionallyCompose(
            error ->
                CompletableFuture.failedFuture(
                    Futures.unwrap(error) instanceof ThrowableWrapper e ? e.getOriginal() : error));
  }

  @Override
  public void put(Object key, Object value) {
    Futures.awaitIfAllowed(writes.put(entry(key), value));
  }

  @Override
  public ValueWrapper putIfAbsent(Object key, Object value) {
    if (writes.putIfAbsent(entry(key), value)) {
      return null;
    }
    // The key exists, but may hold only a lock or a stale value.
    ValueWrapper existing = get(key);
    if (existing == null) {
      put(key, value);
    }
    return existing;
  }

  @Override
  public void evict(Object key) {
    Futures.awaitIfAllowed(writes.evict(entry(key), null, false));
  }

  @Override
  public boolean evictIfPresent(Object key) {
    return Futures.awaitIfAllowed(writes.evict(entry(key), null, true), false);
  }

  @Override
  public void clear() {
    Futures.awaitIfAllowed(removeAll(false));
  }

  @Override
  public boolean invalidate() {
    return Futures.awaitIfAllowed(removeAll(true), false);
  }

  boolean canBeCleared() {
    return store.policy.clearsByTag || getCacheConfiguration().usePrefix();
  }

  CompletableFuture<Boolean> removeAll(boolean immediate) {
    if (store.policy.clearsByTag) {
      return writes.clearTag(cacheTag(), immediate);
    }
    Assert.state(
        canBeCleared(),
        "Clearing a cache with no key prefix would empty Redis: set clear-by to tag");
    return writes.clearPrefix(serializeKey(createCacheKey("")), immediate);
  }

  @Override
  public CacheStatistics getStatistics() {
    return store.statistics.getCacheStatistics(getName());
  }

  @Override
  public void clearStatistics() {
    store.statistics.reset(getName());
  }
}
