package cacheguard.spring.calls;

import cacheguard.spring.caches.CacheguardCache;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Iterator;
import java.util.List;
import java.util.Set;
import java.util.function.BiFunction;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheEvictOperation;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.cache.interceptor.CacheOperation;
import org.springframework.cache.interceptor.CacheOperationInvocationContext;
import org.springframework.cache.interceptor.CacheOperationInvoker.ThrowableWrapper;
import org.springframework.cache.interceptor.CacheResolver;
import org.springframework.cache.interceptor.CacheableOperation;
import org.springframework.core.KotlinDetector;
import org.springframework.util.Assert;
import org.springframework.util.StringUtils;

/**
 * Spring's interceptor looks in a cache, runs the method and puts the result, in separate steps
 * that no lock can span. So a call that has a guarded cache goes to a {@link CachedCall}. Spring
 * still reads the annotations, finds the caches and evaluates keys and conditions.
 */
@SuppressWarnings("serial")
public final class GuardingInterceptor extends CacheInterceptor {
  private final BiFunction<Cache, String, Cache> guard;

  /** Spring caches nothing until all singletons exist. */
  private volatile boolean started;

  /** The function gives what stands for the cache that a manager has given for a name. */
  public GuardingInterceptor(CacheInterceptor spring, BiFunction<Cache, String, Cache> guard) {
    this.guard = guard;
    configure(spring::getErrorHandler, spring::getKeyGenerator, spring::getCacheResolver, null);
    setCacheOperationSource(spring.getCacheOperationSource());
  }

  @Override
  public void afterSingletonsInstantiated() {
    super.afterSingletonsInstantiated();
    started = true;
  }

  @Override
  public Object invoke(MethodInvocation call) throws Throwable {
    List<Operation> operations = started ? operationsOf(call) : List.of();
    if (!isOurs(operations, call.getMethod())) {
      return super.invoke(call);
    }
    try {
      return new CachedCall(call, operations, getErrorHandler()).run();
    } catch (ThrowableWrapper wrapper) {
      throw wrapper.getOriginal();
    }
  }

  private List<Operation> operationsOf(MethodInvocation call) {
    Class<?> type = AopProxyUtils.ultimateTargetClass(call.getThis());
    var annotations = getCacheOperationSource().getCacheOperations(call.getMethod(), type);
    List<Operation> operations = new ArrayList<>(1);
    if (annotations != null) {
      for (CacheOperation each : annotations) {
        operations.add(
            new Evaluation(getCacheOperationMetadata(each, call.getMethod(), type), call));
      }
    }
    return operations;
  }

  /** Spring also keeps a misuse of {@code sync}, to refuse it in its own words. */
  private static boolean isOurs(List<Operation> operations, Method method) {
    boolean isGuarded = false;
    for (Operation each : operations) {
      if (each.getOperation() instanceof CacheableOperation read && read.isSync()
          ? operations.size() + each.caches().size() > 2 || StringUtils.hasText(read.getUnless())
          : KotlinDetector.isSuspendingFunction(method)) {
        return false;
      }
      for (Cache cache : each.caches()) {
        isGuarded |= CacheguardCache.in(cache) != null;
      }
    }
    return isGuarded;
  }

  @Override
  protected Collection<? extends Cache> getCaches(
      CacheOperationInvocationContext<CacheOperation> context, CacheResolver resolver) {
    Collection<? extends Cache> given = super.getCaches(context, resolver);
    Set<String> asked = context.getOperation().getCacheNames();
    Iterator<String> names = asked.size() == given.size() ? asked.iterator() : null;
    List<Cache> caches = new ArrayList<>(given.size());
    for (Cache cache : given) {
      caches.add(guard.apply(cache, names != null ? names.next() : cache.getName()));
    }
    return caches;
  }

  private final class Evaluation extends CacheOperationContext implements Operation {
    private final CacheOperationMetadata metadata;
    private final MethodInvocation call;

    Evaluation(CacheOperationMetadata metadata, MethodInvocation call) {
      super(metadata, call.getArguments(), call.getThis());
      this.metadata = metadata;
      this.call = call;
    }

    @Override
    public Collection<? extends Cache> caches() {
      return getCaches();
    }

    @Override
    public boolean applies(Object result) {
      return isConditionPassing(result);
    }

    @Override
    public boolean accepts(Object result) {
      return canPutToCache(result);
    }

    @Override
    public Object key(Object result) {
      if (getOperation() instanceof CacheEvictOperation evict && evict.isCacheWide()) {
        return null;
      }
      Object key = generateKey(result);
      Assert.notNull(key, () -> "Null key returned for cache operation " + getOperation());
      return key;
    }

    @Override
    public Operation inAdvance() {
      return new Evaluation(metadata, call);
    }

    @Override
    public void leaveToSpring(Cache cache, Object key, Object value) {
      if (!evicts()) {
        doPut(cache, key, value);
      } else if (key == null) {
        doClear(cache, evictsEarly());
      } else {
        doEvict(cache, key, evictsEarly());
      }
    }
  }
}
