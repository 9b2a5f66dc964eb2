package cacheguard.spring.calls;

import cacheguard.Scope;
import cacheguard.base.Futures;
import cacheguard.spring.caches.ReadThrough;
import cacheguard.spring.database.ReactiveTransactions;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.function.BiFunction;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.reactivestreams.Publisher;
import org.springframework.core.KotlinDetector;
import org.springframework.core.ReactiveAdapter;
import org.springframework.core.ReactiveAdapterRegistry;
import org.springframework.util.Assert;
import reactor.core.Disposable;
import reactor.core.publisher.ConnectableFlux;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.util.context.Context;
import reactor.util.context.ContextView;

/**
 * The kind of result of a method that does not block. A stream is cached as a list.
 *
 * @param adapter of a reactive type, or null for a {@link CompletableFuture}
 */
record AsyncResult(ReactiveAdapter adapter) {
  /** In a subscriber's context, the loads that it is part of. */
  private static final Object SCOPE = new Object();

  /** Most methods block, and the registry would try each of its adapters twice at every call. */
  private static final ClassValue<AsyncResult> BY_TYPE =
      new ClassValue<>() {
        @Override
        protected AsyncResult computeValue(Class<?> type) {
          if (CompletableFuture.class.isAssignableFrom(type)) {
            return new AsyncResult(null);
          }
          ReactiveAdapter adapter = ReactiveAdapterRegistry.getSharedInstance().getAdapter(type);
          return adapter == null ? null : new AsyncResult(adapter);
        }
      };

  /** Null for a method that blocks. To advice, a suspending function gives a {@code Mono}. */
  static AsyncResult of(Method method) {
    return BY_TYPE.get(
        KotlinDetector.isSuspendingFunction(method) ? Mono.class : method.getReturnType());
  }

  /** Null for a plain value. */
  static AsyncResult ofValue(Object value) {
    return value instanceof CompletionStage || value instanceof Publisher
        ? BY_TYPE.get(value.getClass())
        : null;
  }

  private boolean streams() {
    return adapter.isMultiValue();
  }

  /** The result of a read, which begins once that future is done, for each subscriber anew. */
  @SuppressWarnings("unchecked")
  Object read(CompletableFuture<?> ready, Supplier<ReadThrough> reads, Supplier<Object> method) {
    if (adapter == null) {
      return ready.thenCompose(
          done -> reads.get().fetchAsync(() -> ((CompletableFuture<Object>) run(method)).copy()));
    }
    return toResult(
        Mono.fromFuture(ready, true)
            .thenMany(Flux.deferContextual(context -> read(reads.get(), method, context))));
  }

  /** A stream goes on while it loads, unless its subscriber may yet be given an old value. */
  private Publisher<Object> read(ReadThrough read, Supplier<Object> method, ContextView context) {
    CompletableFuture<Flux<Object>> stream = new CompletableFuture<>();
    Consumer<Flux<Object>> onStart = read.mayFallBack() ? items -> {} : stream::complete;
    CompletableFuture<Object> value =
        inScope(context, () -> read.fetchAsync(() -> load(run(method), context, onStart)));
    if (!streams()) {
      return Mono.fromFuture(value);
    }
    value.whenComplete((list, error) -> Futures.complete(stream, itemsOf(list), error));
    return Mono.fromFuture(stream, true).flatMapMany(items -> items).concatWith(end(() -> value));
  }

  private static Object run(Supplier<Object> method) {
    Object returned = method.get();
    Assert.state(returned != null, "A cached method returned null for a future or a publisher");
    return returned;
  }

  private static Flux<Object> itemsOf(Object cached) {
    return cached instanceof Iterable<?> list
        ? Flux.fromIterable(list)
        : Mono.justOrEmpty(cached).flux();
  }

  private CompletableFuture<Object> load(
      Object returned, ContextView context, Consumer<Flux<Object>> onStart) {
    ConnectableFlux<Object> items =
        Flux.from(adapter.toPublisher(returned))
            .contextWrite(Context.of(context).put(SCOPE, Scope.current()))
            .replay();
    Mono<Object> whole = streams() ? items.collectList().cast(Object.class) : items.singleOrEmpty();
    CompletableFuture<Object> value = whole.toFuture();
    onStart.accept(items);
    Disposable query = items.connect();
    value.whenComplete(
        (row, error) -> {
          if (value.isCancelled()) {
            query.dispose();
          }
        });
    return value;
  }

  /**
   * The same result, which ends only when the step after it has.
   *
   * @param keepsItems whether the step needs all of a stream, and not only its first item
   * @param step is given the value, and false if that is of a stream that was cancelled
   */
  Object then(
      Object result, boolean keepsItems, BiFunction<Object, Boolean, CompletableFuture<?>> step) {
    if (adapter == null) {
      return ((CompletableFuture<?>) result)
          .thenCompose(value -> step.apply(value, true).thenApply(done -> value));
    }
    return toResult(
        Flux.deferContextual(
            context -> {
              List<Object> kept = new ArrayList<>();
              Supplier<Object> value =
                  () -> streams() && keepsItems ? kept : kept.isEmpty() ? null : kept.get(0);
              return Flux.from(adapter.toPublisher(result))
                  .doOnNext(
                      item -> {
                        if (keepsItems || kept.isEmpty()) {
                          kept.add(item);
                        }
                      })
                  .doOnCancel(
                      () -> {
                        if (!kept.isEmpty()) {
                          inScope(context, () -> step.apply(value.get(), false));
                        }
                      })
                  .concatWith(end(() -> inScope(context, () -> step.apply(value.get(), true))));
            }));
  }

  private static Mono<Object> end(Supplier<CompletableFuture<?>> work) {
    return Mono.fromFuture(work, true).then(Mono.empty());
  }

  private Object toResult(Flux<Object> items) {
    return adapter.fromPublisher(streams() ? items : items.singleOrEmpty());
  }

  /** Runs the step in the subscriber's transaction, and as a part of the loads around it. */
  private static <T> T inScope(ContextView context, Supplier<T> step) {
    Scope scope = context.getOrDefault(SCOPE, Scope.current());
    return scope.call(() -> ReactiveTransactions.within(context, step));
  }
}
