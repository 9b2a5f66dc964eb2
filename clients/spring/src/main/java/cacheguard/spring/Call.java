package cacheguard.spring;

import static java.util.concurrent.CompletableFuture.completedFuture;

import cacheguard.spring.Formula.Input;
import cacheguard.spring.GuardingInterceptor.Operation;
import cacheguard.spring.Read.Target;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.ProxyMethodInvocation;
import org.springframework.aop.interceptor.ExposeInvocationInterceptor;
import org.springframework.cache.Cache;
import org.springframework.cache.Cache.ValueWrapper;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.cache.interceptor.CacheOperationInvoker;
import org.springframework.cache.support.SimpleValueWrapper;
import org.springframework.util.ObjectUtils;

/**
 * One call of an annotated method.
 *
 * <p>For a plain {@code @Cacheable}, Spring looks in each cache, runs the method if all miss, and
 * puts the result. Here the first look does all three, under the lock. If that ran the method,
 * Spring is told of a miss, is given the result when it asks for the method to be run, and has its
 * puts to guarded caches ignored.
 */
final class Call implements CacheOperationInvoker {
  private final MethodInvocation invocation;
  private final GuardingInterceptor spring;
  private final List<Operation> operations = new ArrayList<>(1);
  private boolean guarded;
  private boolean writes;
  private boolean looked;
  private volatile AsyncResult async;

  /** What Spring gets instead of another run of the method. */
  private volatile Supplier<Object> outcome;

  /** The method gave a future that its signature does not show, so only Spring can store it. */
  private volatile boolean leftToSpring;

  /** One cache that a {@code @Cacheable} names. The target is null if that is not guarded. */
  private record Lookup(Cache cache, Object key, Target target) {}

  Call(MethodInvocation invocation, GuardingInterceptor spring) {
    this.invocation = invocation;
    this.spring = spring;
  }

  void add(Operation operation) {
    operations.add(operation);
    writes |= !operation.reads();
    for (Cache cache : operation.caches()) {
      guarded |= CacheguardCache.in(cache) != null;
    }
  }

  boolean isGuarded() {
    return guarded;
  }

  @Override
  public Object invoke() {
    return outcome != null ? outcome.get() : proceed();
  }

  /** Works on any thread, and after the call has returned: advice finds its join point here. */
  private Object proceed() {
    try {
      return guarded && invocation instanceof ProxyMethodInvocation proxied
          ? ExposeInvocationInterceptor.INSTANCE.invoke(proxied.invocableClone())
          : invocation.proceed();
    } catch (Throwable thrown) {
      throw new ThrowableWrapper(thrown);
    }
  }

  /** The value to be cached. */
  private Object run() {
    Object returned = proceed();
    outcome = () -> returned;
    leftToSpring = AsyncResult.isOne(returned);
    return ObjectUtils.unwrapOptional(returned);
  }

  private List<Lookup> lookups() {
    looked = true;
    List<Lookup> lookups = new ArrayList<>(1);
    for (Operation operation : operations) {
      if (operation.reads() && operation.applies()) {
        Object key = operation.key();
        for (Cache cache : operation.caches()) {
          CacheguardCache ours = CacheguardCache.in(cache);
          Target target =
              ours == null
                  ? null
                  : new Target(
                      ours.store,
                      ours.entry(input(key)),
                      row -> !leftToSpring && operation.accepts(row));
          lookups.add(new Lookup(cache, key, target));
        }
      }
    }
    return lookups;
  }

  private static Read read(List<Lookup> lookups, boolean sync) {
    List<Target> targets = new ArrayList<>(1);
    for (Lookup lookup : lookups) {
      if (lookup.target() != null) {
        targets.add(lookup.target());
      }
    }
    return new Read(targets, sync);
  }

  /** With several caches, none is locked until all have missed. One cache needs no such look. */
  private static List<Lookup> toPeekAt(List<Lookup> lookups) {
    return lookups.size() == 1 && lookups.get(0).target() != null ? List.of() : lookups;
  }

  ValueWrapper get() {
    if (looked) {
      return null;
    }
    List<Lookup> lookups = lookups();
    try {
      for (Lookup each : toPeekAt(lookups)) {
        ValueWrapper hit =
            each.target() == null
                ? spring.doGet(each.cache(), each.key())
                : each.target().store().peek(each.target().entry(), false);
        if (hit != null) {
          return hit;
        }
      }
      return hitOrNull(read(lookups, false).fetch(this::run));
    } catch (ThrowableWrapper | CacheShedException e) {
      throw e;
    } catch (RuntimeException e) {
      handle(e, lookups.get(0));
      return null;
    }
  }

  CompletableFuture<ValueWrapper> retrieve() {
    if (looked) {
      return null;
    }
    List<Lookup> lookups = lookups();
    Read read = read(lookups, false);
    AsyncResult result = async();
    CompletableFuture<ValueWrapper> answer = new CompletableFuture<>();
    Supplier<CompletableFuture<Object>> method =
        () ->
            result.start(
                proceed(),
                read.keysHeld(),
                replay -> {
                  outcome = () -> replay;
                  if (result.streams() && !read.mayFallBack()) {
                    answer.complete(null);
                  }
                });
    CompletableFuture<ValueWrapper> found = result.ready().thenApply(ready -> null);
    for (Lookup each : toPeekAt(lookups)) {
      found = found.thenCompose(hit -> hit != null ? completedFuture(hit) : peekAsync(each));
    }
    result.endAfter(
        found
            .thenCompose(
                hit -> {
                  if (hit != null) {
                    return completedFuture(hit);
                  }
                  var fetch = read.inside(result.keysHeld()).fetchAsync(method);
                  if (!result.streams()) {
                    Futures.cancelledWith(answer, fetch);
                  }
                  return fetch.thenApply(Call::hitOrNull);
                })
            .exceptionally(error -> missAfter(Futures.unwrap(error), lookups.get(0)))
            .thenAccept(answer::complete));
    return answer;
  }

  private CompletableFuture<ValueWrapper> peekAsync(Lookup lookup) {
    CompletableFuture<?> found =
        lookup.target() == null
            ? spring.doRetrieve(lookup.cache(), lookup.key())
            : lookup.target().store().peekAsync(lookup.target().entry(), false);
    return found == null
        ? completedFuture(null)
        : found.thenApply(
            value ->
                value == null || value instanceof ValueWrapper
                    ? (ValueWrapper) value
                    : new SimpleValueWrapper(value));
  }

  /** Spring would offer any error to the handler, and a lenient one would run the method again. */
  private ValueWrapper missAfter(Throwable error, Lookup lookup) {
    try {
      if (error instanceof ThrowableWrapper || error instanceof CacheShedException) {
        fail(error);
      } else {
        handle(Futures.unchecked(error), lookup);
      }
    } catch (RuntimeException unhandled) {
      fail(unhandled);
    }
    return null;
  }

  private Throwable fail(Throwable error) {
    Throwable cause = error instanceof ThrowableWrapper wrapper ? wrapper.getOriginal() : error;
    if (async() != null) {
      outcome = () -> async.failed(cause);
    }
    return cause;
  }

  private static ValueWrapper hitOrNull(Read.Result result) {
    return result.own() ? null : new SimpleValueWrapper(result.value());
  }

  /** Once the method has run, a fault is one of storing its result. */
  private void handle(RuntimeException fault, Lookup lookup) {
    if (outcome == null) {
      errors().handleCacheGetError(fault, lookup.cache(), lookup.key());
    } else {
      errors().handleCachePutError(fault, lookup.cache(), lookup.key(), outcome.get());
    }
  }

  Object getSync() {
    List<Lookup> lookups = lookups();
    try {
      return read(lookups, true).fetch(this::run).value();
    } catch (ThrowableWrapper | CacheShedException e) {
      throw e;
    } catch (RuntimeException e) {
      handle(e, lookups.get(0));
      return ObjectUtils.unwrapOptional(invoke());
    }
  }

  @SuppressWarnings("unchecked")
  <T> CompletableFuture<T> retrieveSync(Supplier<CompletableFuture<T>> loader) {
    return read(lookups(), true)
        .fetchAsync(() -> (CompletableFuture<Object>) loader.get())
        .thenApply(result -> (T) result.value())
        .exceptionallyCompose(
            wrapped -> {
              Throwable error = Futures.unwrap(wrapped);
              boolean settled =
                  error instanceof ThrowableWrapper || error instanceof CacheShedException;
              return CompletableFuture.failedFuture(settled ? fail(error) : error);
            });
  }

  /** These three say whether the cache is a guarded one, and so has been dealt with. */
  boolean put(Operation operation, Cache cache, Object key, Object value) {
    CacheguardCache ours = CacheguardCache.in(cache);
    if (ours != null && (!operation.reads() || leftToSpring)) {
      write(
          ours.store,
          () -> ours.writes().put(ours.entry(input(key)), value),
          fault -> errors().handleCachePutError(fault, cache, key, value));
    }
    return ours != null;
  }

  boolean evict(Cache cache, Object key, Object result, boolean immediate) {
    CacheguardCache ours = CacheguardCache.in(cache);
    if (ours != null) {
      write(
          ours.store,
          () -> ours.writes().evict(ours.entry(input(key)), result, immediate),
          fault -> errors().handleCacheEvictError(fault, cache, key));
    }
    return ours != null;
  }

  boolean clear(Cache cache, boolean immediate) {
    CacheguardCache ours = CacheguardCache.in(cache);
    if (ours != null) {
      write(
          ours.store,
          () -> ours.removeAll(immediate),
          fault -> errors().handleCacheClearError(fault, cache));
    }
    return ours != null;
  }

  private void write(
      Store store, Supplier<CompletableFuture<?>> write, Consumer<RuntimeException> handler) {
    if (async() != null) {
      async.endAfter(
          store
              .offEventLoop(Futures.start(write::get))
              .exceptionally(
                  error -> {
                    handler.accept(Futures.unchecked(error));
                    return null;
                  }));
      return;
    }
    try {
      Futures.awaitIfAllowed(write.get());
    } catch (RuntimeException fault) {
      handler.accept(fault);
    }
  }

  /** Spring's result, made to end only when this call's writes have. */
  Object finish(Object result) {
    AsyncResult shape = guarded && writes ? async() : async;
    return shape == null || result == null ? result : shape.finish(result);
  }

  /** Null for a method that blocks. Spring's callbacks may be the first to ask. */
  private AsyncResult async() {
    synchronized (this) {
      if (async == null) {
        async = AsyncResult.of(invocation.getMethod());
      }
      return async;
    }
  }

  private Input input(Object key) {
    return new Input(invocation, key);
  }

  private CacheErrorHandler errors() {
    return spring.getErrorHandler();
  }
}
