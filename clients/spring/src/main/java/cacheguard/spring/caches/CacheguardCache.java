package cacheguard.spring.caches;

import cacheguard.ShedException;
import cacheguard.spring.caches.Entries.Entry;
import cacheguard.spring.caches.ReadThrough.Place;
import cacheguard.spring.caches.Updates.Timing;
import cacheguard.spring.settings.Formula.Input;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheOperationInvoker.ThrowableWrapper;
import org.springframework.cache.interceptor.SimpleCacheErrorHandler;
import org.springframework.cache.support.NullValue;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.data.redis.cache.CacheStatistics;
import org.springframework.data.redis.cache.RedisCache;

/**
 * Spring's cache contract, for code that uses a cache directly. As a {@link RedisCache} it writes
 * keys and values exactly as Spring does, so adopting or leaving the library keeps the cache warm,
 * and Actuator knows how to measure it.
 */
public final class CacheguardCache extends RedisCache {
  public final Entries entries;
  public final Updates updates;

  public static Cache of(Entries entries, boolean transactionAware) {
    CacheguardCache cache = new CacheguardCache(entries, transactionAware);
    return transactionAware ? new Aware(cache) : cache;
  }

  private CacheguardCache(Entries entries, boolean transactionAware) {
    super(
        entries.spring.getName(),
        entries.spring.getNativeCache(),
        entries.spring.getCacheConfiguration());
    this.entries = entries;
    this.updates = new Updates(entries, transactionAware);
  }

  /** The type that a transaction-aware manager gives. The cache itself waits for the commit. */
  public static final class Aware extends TransactionAwareCacheDecorator {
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
  public static Cache undecorated(Cache cache) {
    return cache instanceof TransactionAwareCacheDecorator decorator
            && (cache instanceof Aware || cache.getClass() == TransactionAwareCacheDecorator.class)
        ? undecorated(decorator.getTargetCache())
        : cache;
  }

  /** The guarded cache that this one is, or null. */
  public static CacheguardCache in(Cache cache) {
    return undecorated(cache) instanceof CacheguardCache ours ? ours : null;
  }

  @Override
  protected String createCacheKey(Object key) {
    return entry(key).name;
  }

  private Entry entry(Object key) {
    return entries.entry(new Input(null, key));
  }

  @Override
  protected Object lookup(Object key) {
    ValueWrapper found = entry(key).peek(true);
    return found == null ? null : Objects.requireNonNullElse(found.get(), NullValue.INSTANCE);
  }

  @Override
  protected Object fromStoreValue(Object stored) {
    return stored instanceof NullValue ? null : stored;
  }

  @Override
  public CompletableFuture<ValueWrapper> retrieve(Object key) {
    return entry(key).peekAsync(true);
  }

  private ReadThrough read(Object key) {
    Place place = new Place(this, key, entry(key), value -> true);
    return new ReadThrough(List.of(place), true, false, new SimpleCacheErrorHandler());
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
    } catch (ShedException e) {
      // Spring offers any other exception to the error handler, and a lenient one runs the loader.
      throw new ValueRetrievalException(key, loader, e);
    }
  }

  @Override
  @SuppressWarnings("unchecked")
  public <T> CompletableFuture<T> retrieve(Object key, Supplier<CompletableFuture<T>> loader) {
    return read(key)
        .fetchAsync(() -> (CompletableFuture<Object>) loader.get())
        .thenApply(value -> (T) value);
  }

  @Override
  public void put(Object key, Object value) {
    Outcomes.awaitIfAllowed(updates.put(entry(key), value, Timing.ofCaller(false)), null);
  }

  @Override
  public ValueWrapper putIfAbsent(Object key, Object value) {
    if (updates.putIfAbsent(entry(key), value)) {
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
    Outcomes.awaitIfAllowed(updates.evict(entry(key), null, Timing.ofCaller(false)), null);
  }

  @Override
  public boolean evictIfPresent(Object key) {
    return Outcomes.awaitIfAllowed(updates.evict(entry(key), null, Timing.ofCaller(true)), false);
  }

  @Override
  public void clear() {
    Outcomes.awaitIfAllowed(updates.clear(Timing.ofCaller(false)), null);
  }

  @Override
  public boolean invalidate() {
    return Outcomes.awaitIfAllowed(updates.clear(Timing.ofCaller(true)), false);
  }

  @Override
  public CacheStatistics getStatistics() {
    return entries.statistics.getCacheStatistics(getName());
  }

  @Override
  public void clearStatistics() {
    entries.statistics.reset(getName());
  }
}
