package cacheguard.spring;

import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.cache.Cache;
import org.springframework.cache.Cache.ValueWrapper;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.cache.interceptor.CacheOperation;
import org.springframework.cache.interceptor.CacheOperationInvoker.ThrowableWrapper;
import org.springframework.cache.interceptor.CacheableOperation;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.util.Assert;
import org.springframework.util.ObjectUtils;

/**
 * Spring's interceptor, with a scope around each call.
 *
 * <p>Spring still reads the annotations, makes the keys and decides what happens in which order.
 * But it hands a cache the method only for {@code sync = true}, and never its arguments. So each
 * cache is tied to its {@link Call}, and whatever Spring then asks of the cache goes to that call.
 */
@SuppressWarnings("serial")
final class GuardingInterceptor extends CacheInterceptor {
  /** Carries a call only as far as {@link #getOperationContext}, which is on the same thread. */
  private static final ThreadLocal<Call> STARTING = new ThreadLocal<>();

  private final Supplier<CacheguardCaches> registry;

  GuardingInterceptor(CacheInterceptor spring, Supplier<CacheguardCaches> registry) {
    this.registry = registry;
    configure(spring::getErrorHandler, spring::getKeyGenerator, spring::getCacheResolver, null);
    setCacheOperationSource(spring.getCacheOperationSource());
  }

  @Override
  public Object invoke(MethodInvocation invocation) throws Throwable {
    Call call = new Call(invocation, this);
    Call outer = STARTING.get();
    STARTING.set(call);
    try {
      return call.finish(
          execute(call, invocation.getThis(), invocation.getMethod(), invocation.getArguments()));
    } catch (ThrowableWrapper wrapper) {
      throw wrapper.getOriginal();
    } finally {
      STARTING.set(outer);
    }
  }

  @Override
  protected CacheOperationContext getOperationContext(
      CacheOperation operation, Method method, Object[] args, Object target, Class<?> targetClass) {
    return new Operation(getCacheOperationMetadata(operation, method, targetClass), args, target);
  }

  /** One annotation, in one call. */
  final class Operation extends CacheOperationContext {
    private final Call call = STARTING.get();
    private final List<Cache> tied = new ArrayList<>(1);

    private final List<Cache> caches = new ArrayList<>(1);
    private Object result;

    Operation(CacheOperationMetadata metadata, Object[] args, Object target) {
      super(metadata, args, target);
      for (Cache cache : super.getCaches()) {
        caches.add(registry.get().guard(cache, cache.getName()));
        tied.add(new Tied(caches.get(tied.size()), this));
      }
      call.add(this);
    }

    @Override
    protected Collection<? extends Cache> getCaches() {
      return call.isGuarded() ? tied : caches();
    }

    /** Spring asks this before it evicts, and it is the only place where the result shows. */
    @Override
    protected boolean isConditionPassing(Object result) {
      // Before the method has run, Spring passes a bare Object as a marker.
      boolean real = result != null && result.getClass() != Object.class;
      this.result = real ? ObjectUtils.unwrapOptional(result) : null;
      return super.isConditionPassing(result);
    }

    Collection<? extends Cache> caches() {
      return caches;
    }

    boolean reads() {
      return getOperation() instanceof CacheableOperation;
    }

    boolean applies() {
      return isConditionPassing(null);
    }

    boolean accepts(Object result) {
      return canPutToCache(result);
    }

    Object key() {
      Object key = getGeneratedKey() != null ? getGeneratedKey() : generateKey(null);
      Assert.notNull(key, () -> "Null key returned for cache operation " + getOperation());
      return key;
    }
  }

  /** The superclass is here only to delegate: the methods below unwrap this before any write. */
  private static final class Tied extends TransactionAwareCacheDecorator {
    final Operation operation;
    final Call call;

    Tied(Cache cache, Operation operation) {
      super(cache);
      this.operation = operation;
      this.call = operation.call;
    }
  }

  private static Cache untie(Cache cache) {
    return cache instanceof Tied tied ? tied.getTargetCache() : cache;
  }

  @Override
  protected ValueWrapper doGet(Cache cache, Object key) {
    return cache instanceof Tied tied ? tied.call.get() : super.doGet(cache, key);
  }

  @Override
  protected CompletableFuture<?> doRetrieve(Cache cache, Object key) {
    return cache instanceof Tied tied ? tied.call.retrieve() : super.doRetrieve(cache, key);
  }

  @Override
  @SuppressWarnings("unchecked")
  protected <T> T doGet(Cache cache, Object key, Callable<T> loader) {
    return cache instanceof Tied tied ? (T) tied.call.getSync() : super.doGet(cache, key, loader);
  }

  @Override
  protected <T> CompletableFuture<T> doRetrieve(
      Cache cache, Object key, Supplier<CompletableFuture<T>> loader) {
    return cache instanceof Tied tied
        ? tied.call.retrieveSync(loader)
        : super.doRetrieve(cache, key, loader);
  }

  @Override
  protected void doPut(Cache cache, Object key, Object value) {
    if (!(cache instanceof Tied tied && tied.call.put(tied.operation, untie(cache), key, value))) {
      super.doPut(untie(cache), key, value);
    }
  }

  @Override
  protected void doEvict(Cache cache, Object key, boolean immediate) {
    if (!(cache instanceof Tied tied
        && tied.call.evict(untie(cache), key, tied.operation.result, immediate))) {
      super.doEvict(untie(cache), key, immediate);
    }
  }

  @Override
  protected void doClear(Cache cache, boolean immediate) {
    if (!(cache instanceof Tied tied && tied.call.clear(untie(cache), immediate))) {
      super.doClear(untie(cache), immediate);
    }
  }
}
