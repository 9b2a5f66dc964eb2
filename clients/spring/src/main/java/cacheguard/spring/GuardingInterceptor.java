package cacheguard.spring;

import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Iterator;
import java.util.List;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.cache.Cache;
import org.springframework.cache.Cache.ValueWrapper;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.cache.interceptor.CacheOperation;
import org.springframework.cache.interceptor.CacheOperationInvoker.ThrowableWrapper;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.util.Assert;
import org.springframework.util.ObjectUtils;

/**
 * Spring's interceptor, with a scope around each call.
 *
 * <p>Spring still reads the annotations, makes the keys and decides what happens in which order.
 * But it hands a cache the method only for {@code sync = true}, and never its arguments. So each
 * cache is tied to its {@link CachedCall}, and whatever Spring then asks of the cache goes to that
 * call.
 */
@SuppressWarnings("serial")
final class GuardingInterceptor extends CacheInterceptor {
  /** Carries a call only as far as {@link #getOperationContext}, which is on the same thread. */
  private static final ThreadLocal<CachedCall> STARTING = new ThreadLocal<>();

  private final Supplier<CacheguardCaches> registry;

  GuardingInterceptor(CacheInterceptor spring, Supplier<CacheguardCaches> registry) {
    this.registry = registry;
    configure(spring::getErrorHandler, spring::getKeyGenerator, spring::getCacheResolver, null);
    setCacheOperationSource(spring.getCacheOperationSource());
  }

  @Override
  public Object invoke(MethodInvocation invocation) throws Throwable {
    CachedCall call = new CachedCall(invocation, this::getErrorHandler);
    CachedCall outer = STARTING.get();
    STARTING.set(call);
    try {
      return call.finish(
          execute(call, invocation.getThis(), invocation.getMethod(), invocation.getArguments()));
    } catch (ThrowableWrapper wrapper) {
      throw wrapper.getOriginal();
    } finally {
      STARTING.set(outer);
      call.abandon();
    }
  }

  @Override
  protected CacheOperationContext getOperationContext(
      CacheOperation operation, Method method, Object[] args, Object target, Class<?> targetClass) {
    CachedCall call = STARTING.get();
    Evaluation evaluation =
        new Evaluation(
            getCacheOperationMetadata(operation, method, targetClass), args, target, call);
    call.add(evaluation);
    return evaluation;
  }

  /** One annotation, in one call. */
  private final class Evaluation extends CacheOperationContext implements CachedCall.Operation {
    private final CacheOperationMetadata metadata;
    private final Object[] arguments;
    private final CachedCall call;
    private final List<Cache> tied = new ArrayList<>(1);
    private final List<Cache> caches = new ArrayList<>(1);
    private Object key;
    private Object result;

    Evaluation(CacheOperationMetadata metadata, Object[] args, Object target, CachedCall call) {
      super(metadata, args, target);
      this.metadata = metadata;
      this.arguments = args;
      this.call = call;
      Set<String> asked = getOperation().getCacheNames();
      Iterator<String> names = asked.size() == super.getCaches().size() ? asked.iterator() : null;
      for (Cache given : super.getCaches()) {
        Cache cache = registry.get().guard(given, names != null ? names.next() : given.getName());
        caches.add(cache);
        tied.add(new Tied(cache, this));
      }
    }

    @Override
    public Evaluation inAdvance() {
      return new Evaluation(metadata, arguments, getTarget(), call);
    }

    @Override
    protected Object generateKey(Object result) {
      key = super.generateKey(result);
      return key;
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

    @Override
    public Collection<? extends Cache> caches() {
      return caches;
    }

    @Override
    public boolean applies() {
      return isConditionPassing(null);
    }

    @Override
    public boolean accepts(Object result) {
      return canPutToCache(result);
    }

    @Override
    public Object key() {
      if (key == null) {
        generateKey(null);
      }
      Assert.notNull(key, () -> "Null key returned for cache operation " + getOperation());
      return key;
    }
  }

  /** The superclass is here only to delegate: the methods below unwrap this before any write. */
  private static final class Tied extends TransactionAwareCacheDecorator {
    final Evaluation operation;
    final CachedCall call;

    Tied(Cache cache, Evaluation operation) {
      super(cache);
      this.operation = operation;
      this.call = operation.call;
    }

    // Spring 6.1 calls these three itself, and later versions through the methods below.

    @Override
    @SuppressWarnings("unchecked")
    public <T> T get(Object key, Callable<T> loader) {
      return (T) call.getSync();
    }

    @Override
    public CompletableFuture<?> retrieve(Object key) {
      return call.retrieve();
    }

    @Override
    public <T> CompletableFuture<T> retrieve(Object key, Supplier<CompletableFuture<T>> loader) {
      return call.retrieveSync(loader);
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
    return cache instanceof Tied tied ? tied.retrieve(key) : super.doRetrieve(cache, key);
  }

  @Override
  protected <T> T doGet(Cache cache, Object key, Callable<T> loader) {
    return cache instanceof Tied tied ? tied.get(key, loader) : super.doGet(cache, key, loader);
  }

  @Override
  protected <T> CompletableFuture<T> doRetrieve(
      Cache cache, Object key, Supplier<CompletableFuture<T>> loader) {
    return cache instanceof Tied tied
        ? tied.retrieve(key, loader)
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
