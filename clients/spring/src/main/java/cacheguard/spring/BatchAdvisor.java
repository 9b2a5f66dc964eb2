package cacheguard.spring;

import cacheguard.LoadContext;
import cacheguard.spring.caches.CacheguardCache;
import cacheguard.spring.caches.Entries;
import cacheguard.spring.caches.Entries.Entry;
import cacheguard.spring.caches.Outcomes;
import cacheguard.spring.settings.Formula.Input;
import java.lang.reflect.Method;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;
import java.util.function.Supplier;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.aop.support.AopUtils;
import org.springframework.aop.support.DefaultPointcutAdvisor;
import org.springframework.aop.support.annotation.AnnotationMatchingPointcut;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheAspectSupport;
import org.springframework.cache.interceptor.CacheOperationInvoker.ThrowableWrapper;
import org.springframework.core.MethodClassKey;
import org.springframework.util.Assert;
import org.springframework.util.function.SingletonSupplier;

/** Does what {@link CacheableAll} says, with the core's fetch of many keys. */
@SuppressWarnings("serial")
final class BatchAdvisor extends DefaultPointcutAdvisor {
  private final Map<MethodClassKey, BatchMethod> methods = new ConcurrentHashMap<>();
  private final Supplier<CacheguardCaches> caches;
  private final Supplier<CacheAspectSupport> spring;

  BatchAdvisor(BeanFactory beans) {
    caches = SingletonSupplier.of(() -> beans.getBean(CacheguardCaches.class));
    spring = SingletonSupplier.of(() -> beans.getBean(CacheAspectSupport.class));
    setPointcut(new AnnotationMatchingPointcut(null, CacheableAll.class, true));
    setAdvice((MethodInterceptor) this::invoke);
    // Outside @Transactional, so that hits take no connection.
    setOrder(LOWEST_PRECEDENCE - 1);
  }

  private BatchMethod describe(MethodInvocation call) {
    Class<?> type = AopProxyUtils.ultimateTargetClass(call.getThis());
    Method called = call.getMethod();
    return methods.computeIfAbsent(
        new MethodClassKey(called, type),
        same -> {
          BatchMethod own = BatchMethod.of(AopUtils.getMostSpecificMethod(called, type), type);
          return own != null ? own : BatchMethod.of(called, called.getDeclaringClass());
        });
  }

  private Object invoke(MethodInvocation call) throws Throwable {
    BatchMethod method = describe(call);
    Map<Object, Input> inputs = method.inputs(call);
    if (inputs.isEmpty()) {
      return call.proceed();
    }
    String name = method.annotation.value();
    Cache given = caches.get().manager(method.cacheManager).getCache(name);
    Assert.state(given != null, () -> "There is no cache named '" + name + "'");
    OneCall batch = new OneCall(method, call, inputs);
    try {
      CacheguardCache ours = CacheguardCache.in(caches.get().guard(given, name));
      try {
        if (ours != null) {
          batch.fetch(ours.entries);
        } else {
          batch.fetch(given);
        }
      } catch (ThrowableWrapper e) {
        throw e;
      } catch (CacheShedException e) {
        if (ours == null || !ours.entries.policy.loadsWhenShed(false)) {
          throw e;
        }
      } catch (RuntimeException e) {
        spring
            .get()
            .getErrorHandler()
            .handleCacheGetError(Outcomes.translate(e), given, inputs.keySet());
      }
      return batch.result();
    } catch (ThrowableWrapper e) {
      throw e.getOriginal();
    }
  }

  /** One call. */
  private static final class OneCall {
    private final BatchMethod method;
    private final MethodInvocation call;
    private final Map<Object, Input> inputs;

    /** By id, with null for no row. */
    private final Map<Object, Object> known = new HashMap<>();

    OneCall(BatchMethod method, MethodInvocation call, Map<Object, Input> inputs) {
      this.method = method;
      this.call = call;
      this.inputs = inputs;
    }

    void fetch(Entries entries) {
      Map<String, Entry> wanted = new LinkedHashMap<>();
      inputs.values().stream()
          .map(entries::entry)
          .filter(entry -> !entry.isLoading())
          .forEach(entry -> wanted.putIfAbsent(entry.name, entry));
      Set<String> loaded = ConcurrentHashMap.newKeySet();
      Map<String, Object> rows =
          entries
              .forLoading(wanted.values())
              .getAll(
                  wanted.keySet(),
                  (missing, loads) -> {
                    loaded.addAll(missing);
                    return load(missing.stream().map(wanted::get).toList(), loads);
                  });
      wanted.forEach(
          (name, entry) -> {
            known.put(entry.input.id(), rows.get(name));
            entry.noteRead(!loaded.contains(name), rows.get(name));
          });
    }

    private Map<String, Object> load(
        Collection<Entry> missing, Function<String, LoadContext> loads) {
      Set<Object> ids = new LinkedHashSet<>();
      missing.forEach(entry -> ids.add(entry.input.id()));
      Map<Object, Object> byId = method.load(call, ids);
      Map<String, Object> rows = new HashMap<>();
      for (Entry entry : missing) {
        Object row = byId.get(entry.input.id());
        if (row != null) {
          rows.put(entry.name, row);
        }
        if (row != null || method.annotation.cacheMissing()) {
          entry.describe(loads.apply(entry.name), row);
        } else {
          loads.apply(entry.name).doNotStore();
        }
      }
      return rows;
    }

    /** For a cache that is not guarded. */
    void fetch(Cache cache) {
      inputs.forEach(
          (id, input) -> {
            Cache.ValueWrapper hit = cache.get(input.key());
            if (hit != null) {
              known.put(id, hit.get());
            }
          });
      for (Object id : loadTheRest()) {
        if (known.get(id) != null || method.annotation.cacheMissing()) {
          cache.put(inputs.get(id).key(), known.get(id));
        }
      }
    }

    private Set<Object> loadTheRest() {
      Set<Object> ids = new LinkedHashSet<>(inputs.keySet());
      ids.removeAll(known.keySet());
      Map<Object, Object> rows = ids.isEmpty() ? Map.of() : method.load(call, ids);
      ids.forEach(id -> known.put(id, rows.get(id)));
      return ids;
    }

    Object result() {
      loadTheRest();
      Map<Object, Object> rows = new LinkedHashMap<>();
      inputs.keySet().forEach(id -> rows.put(id, known.get(id)));
      return method.result(rows);
    }
  }
}
