package cacheguard.spring;

import cacheguard.Scope;
import java.lang.reflect.Method;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.reactivestreams.Publisher;
import org.springframework.core.ReactiveAdapter;
import org.springframework.core.ReactiveAdapterRegistry;
import org.springframework.util.Assert;
import reactor.core.Disposable;
import reactor.core.publisher.ConnectableFlux;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.util.context.Context;
import reactor.util.context.ContextView;

/** The result of one call of a method that returns a future or a reactive type. */
final class AsyncResult {
  /** In a subscriber's context, the loads that it is part of. */
  private static final Object SCOPE = new Object();

  /** Null for a {@link CompletableFuture}. */
  private final ReactiveAdapter adapter;

  private final CompletableFuture<ContextView> subscribed = new CompletableFuture<>();
  private final AtomicReference<CompletableFuture<?>> work =
      new AtomicReference<>(CompletableFuture.completedFuture(null));

  private AsyncResult(ReactiveAdapter adapter) {
    this.adapter = adapter;
    if (adapter == null) {
      subscribed.complete(Context.empty());
    }
  }

  /** Null for a method that blocks. */
  static AsyncResult of(Method method) {
    if (CompletableFuture.class.isAssignableFrom(method.getReturnType())) {
      return new AsyncResult(null);
    }
    var adapter = ReactiveAdapterRegistry.getSharedInstance().getAdapter(method.getReturnType());
    return adapter == null ? null : new AsyncResult(adapter);
  }

  static boolean isOne(Object returned) {
    return returned instanceof CompletionStage || returned instanceof Publisher;
  }

  boolean streams() {
    return adapter != null && adapter.isMultiValue();
  }

  /** Completes once somebody wants the result, and evictions before the method are done. */
  CompletableFuture<?> ready() {
    return CompletableFuture.allOf(subscribed, work.get());
  }

  /** Runs the step as a part of the loads around the subscriber, which it must not wait for. */
  <T> T inScope(Supplier<T> step) {
    Scope scope = subscribed.join().getOrDefault(SCOPE, null);
    return scope == null ? step.get() : scope.call(step);
  }

  /**
   * Gives the value to be cached. First it hands over a result in the method's return type, which
   * can be subscribed to without running the query again.
   */
  @SuppressWarnings("unchecked")
  CompletableFuture<Object> start(Object returned, Consumer<Object> onReplay) {
    Assert.state(
        returned != null, "A cached method returned null instead of a future or publisher");
    if (adapter == null) {
      onReplay.accept(returned);
      return ((CompletableFuture<Object>) returned).copy();
    }
    Context context = Context.of(subscribed.join()).putNonNull(SCOPE, Scope.current());
    ConnectableFlux<Object> items =
        Flux.from(adapter.toPublisher(returned)).contextWrite(context).replay();
    Mono<Object> whole = streams() ? items.collectList().cast(Object.class) : items.singleOrEmpty();
    CompletableFuture<Object> value = whole.toFuture();
    onReplay.accept(adapter.fromPublisher(streams() ? items : whole));
    Disposable query = items.connect();
    value.whenComplete(
        (row, error) -> {
          if (value.isCancelled()) {
            query.dispose();
          }
        });
    return value;
  }

  Object failed(Throwable error) {
    return adapter == null
        ? CompletableFuture.failedFuture(error)
        : adapter.fromPublisher(Mono.error(error));
  }

  void endAfter(CompletableFuture<?> more) {
    work.updateAndGet(sofar -> CompletableFuture.allOf(sofar, more));
  }

  Object finish(Object result) {
    if (adapter == null) {
      return ((CompletableFuture<?>) result)
          .thenCompose(value -> work.get().thenApply(done -> value));
    }
    Mono<Object> done = Mono.fromFuture(work::get, true).then(Mono.empty());
    Flux<Object> items =
        Flux.deferContextual(
            context -> {
              subscribed.complete(context);
              return adapter.toPublisher(result);
            });
    return adapter.fromPublisher(
        streams() ? items.concatWith(done) : items.concatWith(done).singleOrEmpty());
  }
}
