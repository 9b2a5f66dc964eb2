package cacheguard.spring;

import static cacheguard.spring.Redis.await;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import cacheguard.spring.Answer.Status;
import cacheguard.spring.Format.Key;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.function.IntConsumer;
import java.util.function.Supplier;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.cache.Cache;
import org.springframework.cache.support.SimpleValueWrapper;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.util.Assert;

/**
 * Spring's cache contract. Only the two methods that are handed the loader can lock and fence, and
 * Spring calls those for {@code sync = true}.
 */
final class CacheguardCache implements Cache {
  private static final Log LOG = LogFactory.getLog(CacheguardCache.class);

  private final Store store;
  private final Executor executor;

  CacheguardCache(Store store) {
    this.store = store;
    this.executor = store.executor();
  }

  @Override
  public String getName() {
    return store.format().getName();
  }

  @Override
  public Object getNativeCache() {
    return this;
  }

  @Override
  public <T> T get(Object source, Callable<T> loader) {
    Key key = key(source);
    CompletableFuture<Answer> reading = store.read(key);
    Answer answer;
    try {
      answer = await(reading);
    } catch (RuntimeException e) {
      // After an interrupt the read goes on, and may yet win a lock that nobody would use.
      reading.thenAcceptAsync(late -> release(key, late, false), executor);
      throw e;
    }
    try {
      return serve(key, answer, () -> callNow(loader)).get();
    } catch (ExecutionException e) {
      // Spring rethrows this one's cause. It would offer any other to the CacheErrorHandler, and
      // a lenient handler answers a shed by running the loader.
      throw new ValueRetrievalException(source, loader, e.getCause());
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new ValueRetrievalException(source, loader, e);
    }
  }

  @Override
  public <T> CompletableFuture<T> retrieve(Object source, Supplier<CompletableFuture<T>> loader) {
    Key key = key(source);
    // A copy, so that a caller who cancels does not leave a lock unused.
    return store.read(key).thenComposeAsync(answer -> serve(key, answer, loader), executor).copy();
  }

  private <T> CompletableFuture<T> serve(
      Key key, Answer answer, Supplier<CompletableFuture<T>> loader) {
    if (answer.status() == Status.BUSY || answer.status() == Status.SHED) {
      String reason = answer.status() == Status.BUSY ? "is still loading" : "is shedding loads";
      return failedFuture(
          new CacheShedException("Cache '" + getName() + "' " + reason, answer.ttl()));
    }
    if (answer.token() == null) {
      return completedFuture(decode(answer));
    }
    if (answer.status() == Status.MISS) {
      return load(key, answer, loader);
    }
    if (store.policy().backgroundRefresh()) {
      executor.execute(() -> refresh(key, answer, loader));
      return completedFuture(decode(answer));
    }
    return refresh(key, answer, loader);
  }

  /** Falls back on the stale value if the database fails. */
  private <T> CompletableFuture<T> refresh(
      Key key, Answer stale, Supplier<CompletableFuture<T>> loader) {
    return load(key, stale, loader)
        .exceptionallyCompose(
            error -> {
              if (!store.policy().isFailure(error)) {
                return failedFuture(error);
              }
              LOG.warn("Cache '" + getName() + "' serves a stale value: its refresh failed", error);
              return completedFuture(decode(stale));
            });
  }

  /** Starts the loader on this thread, and gives the token back however that ends. */
  private <T> CompletableFuture<T> load(
      Key key, Answer lock, Supplier<CompletableFuture<T>> loader) {
    return completedFuture(loader)
        .thenCompose(Supplier::get)
        .thenCompose(value -> fill(key, lock, value).thenApply(done -> value))
        .exceptionallyComposeAsync(
            error -> {
              Throwable cause = error instanceof CompletionException ? error.getCause() : error;
              return release(key, lock, store.policy().isFailure(cause))
                  .thenCompose(done -> failedFuture(cause));
            },
            executor);
  }

  /** After an error such as OOM, the lock and its place in a gate are still held. */
  private CompletableFuture<?> fill(Key key, Answer lock, Object value) {
    return store
        .write(key, value, "TOKEN", lock.token())
        .exceptionallyComposeAsync(
            error -> {
              LOG.warn("Cache '" + getName() + "' could not store a value", error);
              return release(key, lock, false).thenApply(done -> false);
            },
            executor);
  }

  private CompletableFuture<?> release(Key key, Answer lock, boolean failed) {
    return lock.token() == null
        ? completedFuture(null)
        : quietly(store.unlock(key, lock.token(), failed));
  }

  /** Once the loader has run, its outcome matters more to the caller than a fault in Redis. */
  private CompletableFuture<?> quietly(CompletableFuture<?> command) {
    return command.handleAsync(
        (reply, error) -> {
          if (error != null) {
            LOG.warn("Cache '" + getName() + "' could not give a token back", error);
          }
          return null;
        },
        executor);
  }

  private static <T> CompletableFuture<T> callNow(Callable<T> loader) {
    try {
      return completedFuture(loader.call());
    } catch (Exception e) {
      return failedFuture(e);
    }
  }

  @Override
  public ValueWrapper get(Object key) {
    return fresh(await(store.peek(key(key))));
  }

  @Override
  public <T> T get(Object key, Class<T> type) {
    Answer answer = await(store.peek(key(key)));
    T value = answer.status() == Status.HIT ? decode(answer) : null;
    Assert.state(
        value == null || type == null || type.isInstance(value),
        () -> "Cached value is not of required type " + type.getName());
    return value;
  }

  @Override
  public CompletableFuture<ValueWrapper> retrieve(Object key) {
    return store.peek(key(key)).thenApplyAsync(this::fresh, executor);
  }

  /** Without a lock nobody is chosen to refresh a stale value, so it counts as a miss. */
  private ValueWrapper fresh(Answer answer) {
    boolean fresh = answer.status() == Status.HIT || answer.status() == Status.ABSENT;
    return fresh ? new SimpleValueWrapper(decode(answer)) : null;
  }

  @SuppressWarnings("unchecked")
  private <T> T decode(Answer answer) {
    return (T) store.format().decode(answer.value());
  }

  @Override
  public void put(Object source, Object value) {
    Key key = key(source);
    await(store.write(key, value));
    undoOnRollback(key);
  }

  @Override
  public ValueWrapper putIfAbsent(Object source, Object value) {
    Key key = key(source);
    if (await(store.write(key, value, "NX"))) {
      undoOnRollback(key);
      return null;
    }
    // The key exists, but may hold only a lock or a stale value.
    return Cache.super.putIfAbsent(source, value);
  }

  @Override
  public void evict(Object key) {
    evictIfPresent(key);
  }

  /** Repeated when the transaction ends: until then, other loaders still read the old row. */
  @Override
  public boolean evictIfPresent(Object source) {
    Key key = key(source);
    afterTransaction(status -> store.invalidate(key));
    return store.invalidate(key);
  }

  @Override
  public void clear() {
    invalidate();
  }

  @Override
  public boolean invalidate() {
    String prefix = store.format().prefix();
    afterTransaction(status -> store.redis().removeAll(prefix));
    return store.redis().removeAll(prefix);
  }

  private Key key(Object source) {
    return store.format().key(source);
  }

  private void undoOnRollback(Key key) {
    afterTransaction(
        status -> {
          if (status != TransactionSynchronization.STATUS_COMMITTED) {
            store.invalidate(key);
          }
        });
  }

  private static void afterTransaction(IntConsumer action) {
    if (TransactionSynchronizationManager.isSynchronizationActive()) {
      TransactionSynchronizationManager.registerSynchronization(
          new TransactionSynchronization() {
            @Override
            public void afterCompletion(int status) {
              action.accept(status);
            }
          });
    }
  }
}
