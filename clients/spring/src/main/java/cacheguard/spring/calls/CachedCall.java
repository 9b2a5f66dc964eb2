package cacheguard.spring.calls;

import cacheguard.spring.caches.CacheguardCache;
import cacheguard.spring.caches.Entries.Entry;
import cacheguard.spring.caches.ReadThrough;
import cacheguard.spring.caches.ReadThrough.Place;
import cacheguard.spring.settings.Formula.Input;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.ProxyMethodInvocation;
import org.springframework.aop.interceptor.ExposeInvocationInterceptor;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.cache.interceptor.CacheOperationInvoker.ThrowableWrapper;
import org.springframework.cache.interceptor.CacheableOperation;
import org.springframework.util.ObjectUtils;

/**
 * One call of an annotated method, in Spring's order: early evictions, the read with the method as
 * its loader, puts, and the other evictions.
 */
final class CachedCall {
  private final MethodInvocation invocation;
  private final List<Operation> operations;
  private final CacheErrorHandler errors;
  private final CallChanges changes;

  /** What a method that blocks has returned as the loader. */
  private volatile Object loaded;

  CachedCall(MethodInvocation invocation, List<Operation> operations, CacheErrorHandler errors) {
    this.invocation = invocation;
    this.operations = operations;
    this.errors = errors;
    this.changes = new CallChanges(invocation, operations, errors);
  }

  Object run() {
    AsyncResult async = AsyncResult.of(invocation.getMethod());
    if (async == null && changes.isEmpty()) {
      return fetch();
    }
    try {
      if (async != null) {
        CompletableFuture<?> early = changes.evictEarlyAsync();
        List<Place> places = places();
        return finish(
            async,
            places.isEmpty() ? proceed() : async.read(early, () -> read(places), this::proceed));
      }
      changes.evictEarly();
      changes.open();
      Object result = fetch();
      async = AsyncResult.ofValue(result);
      if (async == null) {
        changes.apply(result);
        return result;
      }
      return finish(async, result);
    } finally {
      changes.abandon();
    }
  }

  private Object finish(AsyncResult async, Object result) {
    return changes.isEmpty() || result == null
        ? result
        : async.then(result, changes.hasPuts(), changes::applyAsync);
  }

  private Object fetch() {
    List<Place> places = places();
    if (places.isEmpty()) {
      return proceed();
    }
    ReadThrough.Result found =
        read(places).fetch(() -> ObjectUtils.unwrapOptional(loaded = proceed()));
    if (found.own()) {
      return loaded;
    }
    boolean wraps = invocation.getMethod().getReturnType() == Optional.class;
    return wraps && !(found.value() instanceof Optional)
        ? Optional.ofNullable(found.value())
        : found.value();
  }

  private List<Place> places() {
    List<Place> places = new ArrayList<>(1);
    for (Operation operation : operations) {
      if (operation.reads() && operation.applies(null)) {
        Object key = operation.key(null);
        for (Cache cache : operation.caches()) {
          CacheguardCache ours = CacheguardCache.in(cache);
          Entry entry = ours == null ? null : ours.entries.entry(new Input(invocation, key));
          // A future that the signature does not show could not be made again on a hit.
          places.add(
              new Place(
                  cache,
                  key,
                  entry,
                  row -> AsyncResult.ofValue(row) == null && operation.accepts(row)));
        }
      }
    }
    return places;
  }

  private ReadThrough read(List<Place> places) {
    boolean sync =
        operations.get(0).getOperation() instanceof CacheableOperation read && read.isSync();
    return new ReadThrough(places, sync, changes.needsMethod(), errors);
  }

  /** Works on any thread, and after the call has returned: advice finds its join point here. */
  private Object proceed() {
    try {
      return invocation instanceof ProxyMethodInvocation proxied
          ? ExposeInvocationInterceptor.INSTANCE.invoke(proxied.invocableClone())
          : invocation.proceed();
    } catch (Throwable thrown) {
      throw new ThrowableWrapper(thrown);
    }
  }
}
