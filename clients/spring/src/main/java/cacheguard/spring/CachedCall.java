package cacheguard.spring;

import static java.util.concurrent.CompletableFuture.completedFuture;

import cacheguard.base.Futures;
import cacheguard.spring.Formula.Input;
import cacheguard.spring.ReadThrough.Target;
import cacheguard.spring.Updates.Timing;
import cacheguard.spring.database.Followed;
import cacheguard.spring.database.Transactions;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.aopalliance.intercept.MethodInvocation;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.aop.ProxyMethodInvocation;
import org.springframework.aop.interceptor.ExposeInvocationInterceptor;
import org.springframework.cache.Cache;
import org.springframework.cache.Cache.ValueWrapper;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.cache.interceptor.CacheEvictOperation;
import org.springframework.cache.interceptor.CacheOperation;
import org.springframework.cache.interceptor.CacheOperationInvoker;
import org.springframework.cache.interceptor.CacheableOperation;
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
final class CachedCall implements CacheOperationInvoker {
  private static final Log LOG = LogFactory.getLog(CachedCall.class);

  /** One annotation of the method, as Spring evaluates it for this call. */
  interface Operation {
    CacheOperation getOperation();

    Collection<? extends Cache> caches();

    boolean applies();

    boolean accepts(Object result);

    Object key();

    /** A copy to evaluate before the method has run, since Spring remembers what it has found. */
    Operation inAdvance();

    default boolean reads() {
      return getOperation() instanceof CacheableOperation;
    }
  }

  private final MethodInvocation invocation;
  private final Supplier<CacheErrorHandler> errors;
  private final List<Operation> operations = new ArrayList<>(1);
  private boolean guarded;
  private boolean writes;
  private boolean looked;
  private long commitsBefore;

  /** The changes that are open around a method that commits by itself, and who hears of a fault. */
  private Followed around;

  private Consumer<RuntimeException> onFault;
  private boolean opensFirst;
  private Runnable opener;
  private volatile AsyncResult async;

  /** What Spring gets instead of another run of the method. */
  private volatile Supplier<Object> outcome;

  /** The method gave a future that its signature does not show, so only Spring can store it. */
  private volatile boolean leftToSpring;

  /** One cache that a {@code @Cacheable} names. The target is null if that is not guarded. */
  private record Place(Cache cache, Object key, Target target) {}

  CachedCall(MethodInvocation invocation, Supplier<CacheErrorHandler> errors) {
    this.invocation = invocation;
    this.errors = errors;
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
    if (outcome != null) {
      return outcome.get();
    }
    if (guarded && writes) {
      commitsBefore = Transactions.commits();
      openChanges();
    }
    return proceed();
  }

  /**
   * Outside a transaction the method's own commit comes before Spring evicts or puts. An eviction
   * of a key opens first. The others wait for the method to write to the database: one that only
   * refreshes a value, or that throws, must leave the cache as it is.
   */
  private void openChanges() {
    if (Transactions.current() != null
        || async() != null
        || !Outcomes.mayBlock()
        || operations.stream().anyMatch(Operation::reads)) {
      return;
    }
    Followed changes = Followed.aroundMethod();
    for (Operation operation : List.copyOf(operations)) {
      try {
        announce(operation, changes);
      } catch (RuntimeException e) {
        LOG.debug("The key of " + operation.getOperation() + " is not known before the method", e);
      }
    }
    if (onFault != null) {
      opener =
          () -> {
            around = changes;
            changes.beforeCommit();
          };
      if (opensFirst) {
        opener.run();
      } else {
        Transactions.beforeWrite(opener);
      }
    }
  }

  private void announce(Operation given, Followed changes) {
    CacheOperation annotation = given.getOperation();
    CacheEvictOperation evict = annotation instanceof CacheEvictOperation e ? e : null;
    if ((annotation.getKey() + annotation.getCondition()).contains("#result")) {
      return;
    }
    Operation operation = given.inAdvance();
    if (!operation.applies()) {
      return;
    }
    Object key = evict != null && evict.isCacheWide() ? null : operation.key();
    for (Cache cache : operation.caches()) {
      CacheguardCache ours = CacheguardCache.in(cache);
      if (ours != null && ours.entries.usage.hasLoaders) {
        ours.updates.announce(
            key == null ? null : ours.entries.entry(input(key)), evict != null, changes);
        opensFirst |= evict != null && key != null && !evict.isBeforeInvocation();
        onFault =
            key == null
                ? fault -> errors.get().handleCacheClearError(fault, cache)
                : fault -> errors.get().handleCacheEvictError(fault, cache, key);
      }
    }
  }

  private Timing timing(CacheguardCache cache, boolean immediate) {
    if (around != null && cache.entries.usage.hasLoaders) {
      return new Timing(around, false);
    }
    // The method may have committed on its own, as with REQUIRES_NEW.
    return Timing.ofCaller(immediate || Transactions.commits() != commitsBefore);
  }

  /** Closes what was opened around a method that has thrown. */
  void abandon() {
    if (opener != null) {
      Transactions.forget(opener);
    }
    closeChanges(false);
  }

  /** Gives a fault of Redis, or null. */
  private Throwable closeChanges(boolean returned) {
    Followed changes = around;
    around = null; // A result that proves to be asynchronous has its writes still to come.
    if (changes == null) {
      return null;
    }
    // A transaction beneath the data source shows only once the method has run a statement.
    Followed open = Transactions.current();
    if (open == null) {
      return changes.end(returned);
    }
    open.adopt(changes);
    return null;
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

  private List<Place> places() {
    looked = true;
    List<Place> places = new ArrayList<>(1);
    for (Operation operation : operations) {
      if (operation.reads() && operation.applies()) {
        Object key = operation.key();
        for (Cache cache : operation.caches()) {
          CacheguardCache ours = CacheguardCache.in(cache);
          Target target =
              ours == null
                  ? null
                  : new Target(
                      ours.entries,
                      ours.entries.toLoad(input(key)),
                      row -> !leftToSpring && operation.accepts(row));
          places.add(new Place(cache, key, target));
        }
      }
    }
    return places;
  }

  private static ReadThrough read(List<Place> places, boolean sync) {
    List<Target> targets = new ArrayList<>(1);
    for (Place place : places) {
      if (place.target() != null) {
        targets.add(place.target());
      }
    }
    return new ReadThrough(targets, sync);
  }

  /** With several caches, none is locked until all have missed. One cache needs no such look. */
  private static List<Place> toPeekAt(List<Place> places) {
    return places.size() == 1 && places.get(0).target() != null ? List.of() : places;
  }

  ValueWrapper get() {
    if (looked) {
      return null;
    }
    List<Place> places = places();
    try {
      for (Place each : toPeekAt(places)) {
        ValueWrapper hit =
            each.target() == null
                ? peekAtOther(each)
                : each.target().entries().peek(each.target().entry(), false);
        if (hit != null) {
          return hit;
        }
      }
      return hitOrNull(read(places, false).fetch(this::run));
    } catch (ThrowableWrapper | CacheShedException e) {
      throw e;
    } catch (RuntimeException e) {
      handle(e, places.get(0));
      return null;
    }
  }

  private ValueWrapper peekAtOther(Place place) {
    try {
      return place.cache().get(place.key());
    } catch (RuntimeException e) {
      handle(e, place);
      return null;
    }
  }

  CompletableFuture<ValueWrapper> retrieve() {
    if (looked) {
      return null;
    }
    List<Place> places = places();
    ReadThrough read = read(places, false);
    AsyncResult result = async();
    CompletableFuture<ValueWrapper> answer = new CompletableFuture<>();
    Supplier<CompletableFuture<Object>> method =
        () ->
            result.start(
                proceed(),
                replay -> {
                  outcome = () -> replay;
                  if (result.streams() && !read.mayFallBack()) {
                    answer.complete(null);
                  }
                });
    CompletableFuture<ValueWrapper> found = result.ready().thenApply(ready -> null);
    for (Place each : toPeekAt(places)) {
      found = found.thenCompose(hit -> hit != null ? completedFuture(hit) : peekAsync(each));
    }
    result.endAfter(
        found
            .thenCompose(
                hit -> {
                  if (hit != null) {
                    return completedFuture(hit);
                  }
                  var fetch = result.inScope(() -> read.fetchAsync(method));
                  if (!result.streams()) {
                    Outcomes.cancelledWith(answer, fetch);
                  }
                  return fetch.thenApply(CachedCall::hitOrNull);
                })
            .exceptionally(error -> missAfter(Futures.unwrap(error), places.get(0)))
            .thenAccept(answer::complete));
    return answer;
  }

  private CompletableFuture<ValueWrapper> peekAsync(Place place) {
    CompletableFuture<?> found =
        place.target() == null
            ? place.cache().retrieve(place.key())
            : place.target().entries().peekAsync(place.target().entry(), false);
    return found == null
        ? completedFuture(null)
        : found.thenApply(
            value ->
                value == null || value instanceof ValueWrapper
                    ? (ValueWrapper) value
                    : new SimpleValueWrapper(value));
  }

  /** Spring would offer any error to the handler, and a lenient one would run the method again. */
  private ValueWrapper missAfter(Throwable error, Place place) {
    try {
      if (error instanceof ThrowableWrapper || error instanceof CacheShedException) {
        fail(error);
      } else {
        handle(Outcomes.unchecked(error), place);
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

  private static ValueWrapper hitOrNull(ReadThrough.Result result) {
    return result.own() ? null : new SimpleValueWrapper(result.value());
  }

  /** Once the method has run, a fault is one of storing its result. */
  private void handle(RuntimeException fault, Place place) {
    if (outcome == null) {
      errors.get().handleCacheGetError(fault, place.cache(), place.key());
    } else {
      errors.get().handleCachePutError(fault, place.cache(), place.key(), outcome.get());
    }
  }

  Object getSync() {
    List<Place> places = places();
    try {
      return read(places, true).fetch(this::run).value();
    } catch (ThrowableWrapper | CacheShedException e) {
      throw e;
    } catch (RuntimeException e) {
      handle(e, places.get(0));
      return ObjectUtils.unwrapOptional(invoke());
    }
  }

  @SuppressWarnings("unchecked")
  <T> CompletableFuture<T> retrieveSync(Supplier<CompletableFuture<T>> loader) {
    return read(places(), true)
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
          ours.entries,
          () -> ours.updates.put(ours.entries.entry(input(key)), value, timing(ours, false)),
          fault -> errors.get().handleCachePutError(fault, cache, key, value));
    }
    return ours != null;
  }

  boolean evict(Cache cache, Object key, Object result, boolean immediate) {
    CacheguardCache ours = CacheguardCache.in(cache);
    if (ours != null) {
      write(
          ours.entries,
          () -> ours.updates.evict(ours.entries.entry(input(key)), result, timing(ours, immediate)),
          fault -> errors.get().handleCacheEvictError(fault, cache, key));
    }
    return ours != null;
  }

  boolean clear(Cache cache, boolean immediate) {
    CacheguardCache ours = CacheguardCache.in(cache);
    if (ours != null) {
      write(
          ours.entries,
          () -> ours.updates.clear(timing(ours, immediate)),
          fault -> errors.get().handleCacheClearError(fault, cache));
    }
    return ours != null;
  }

  private void write(
      Entries entries, Supplier<CompletableFuture<?>> write, Consumer<RuntimeException> handler) {
    if (async() != null) {
      async.endAfter(
          entries
              .offEventLoop(Outcomes.start(write::get))
              .exceptionally(
                  error -> {
                    handler.accept(Outcomes.unchecked(error));
                    return null;
                  }));
      return;
    }
    try {
      Outcomes.awaitIfAllowed(write.get());
    } catch (RuntimeException fault) {
      handler.accept(fault);
    }
  }

  /** Spring's result, made to end only when this call's writes have. */
  Object finish(Object result) {
    Throwable fault = closeChanges(true);
    if (fault != null) {
      onFault.accept(Outcomes.translate(Outcomes.unchecked(fault)));
    }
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
}
