package cacheguard.spring;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lettuce.core.codec.StringCodec;
import io.lettuce.core.output.StatusOutput;
import io.lettuce.core.protocol.CommandArgs;
import io.lettuce.core.protocol.CommandType;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.core.scheduler.Schedulers;
import reactor.util.context.Context;

/** Methods without {@code sync} that return a future, a {@code Mono} or a {@code Flux}. */
class AsynchronousTest extends TwoInstances {
  AsynchronousTest() {
    super(false);
  }

  @Test
  void herdOfFuturesAndMonosMakesOneQuery() throws Exception {
    AtomicInteger queries = new AtomicInteger();
    CompletableFuture<String> row = new CompletableFuture<>();
    Mono<String> query = Mono.fromFuture(row).doOnSubscribe(start -> queries.incrementAndGet());
    List<CompletableFuture<?>> callers = new CopyOnWriteArrayList<>();
    for (int i = 0; i < 50; i++) {
      callers.add(one.unsynchronizedMono(id, query).toFuture());
      callers.add(two.plainFuture(id, () -> query.cast(Object.class).toFuture()));
    }
    untilSomeoneWaits();
    row.complete("row");
    assertThat(callers).allMatch(caller -> caller.join().equals("row"));
    assertThat(queries).hasValue(1);
  }

  @Test
  void methodsThatBlockDoNotHoldEachOtherUp() throws Exception {
    int count = Runtime.getRuntime().availableProcessors() + 10;
    CountDownLatch together = new CountDownLatch(count);
    Callable<CompletableFuture<Object>> query =
        () -> {
          together.countDown();
          together.await();
          return completedFuture("row");
        };
    List<CompletableFuture<?>> callers = new CopyOnWriteArrayList<>();
    for (int i = 0; i < count; i++) {
      callers.add(one.plainFuture(id + i, query));
    }
    for (CompletableFuture<?> caller : callers) {
      assertThat(caller.get()).isEqualTo("row");
    }
  }

  @Test
  void oldRowIsNotCachedAfterItsEviction() {
    Mono<String> overtaken = two.changeMono(id, Mono.empty()).thenReturn("old");
    assertThat(one.unsynchronizedMono(id, overtaken).block()).isEqualTo("old");
    assertThat(one.unsynchronizedMono(id, Mono.just("new")).block()).isEqualTo("new");
  }

  @Test
  void vetoedAndFailedFuturesLeaveNoLock() throws Exception {
    assertThat(one.plainFuture(id, () -> completedFuture("draft")).get()).isEqualTo("draft");
    assertThatThrownBy(two.plainFuture(id, () -> failedFuture(DOWN))::get).hasCause(DOWN);
    assertThat(one.plainFuture(id, () -> completedFuture("shed")).get()).isEqualTo("shed");
    assertThat(cache("products").get(id)).isNull();
  }

  @Test
  void staleValueCoversAFailedMono() {
    makeStale("hotItems");
    assertThat(one.hotMono(id, Mono.error(DOWN)).block()).isEqualTo("old");
  }

  @Test
  void monoStartsAtSubscriptionAndSeesItsSubscribersContext() throws Exception {
    Mono<String> tenant = Mono.deferContextual(context -> Mono.just(context.get("tenant")));
    one.unsynchronizedMono(id, Mono.never());
    assertThat(
            one.unsynchronizedMono(id, tenant).contextWrite(Context.of("tenant", "acme")).block())
        .isEqualTo("acme");
  }

  @Test
  void cancelledMonoStopsItsQueryAndGivesBackItsLock() throws Exception {
    AtomicBoolean started = new AtomicBoolean();
    AtomicBoolean stopped = new AtomicBoolean();
    Mono<String> query =
        Mono.<String>never()
            .doOnSubscribe(start -> started.set(true))
            .doOnCancel(() -> stopped.set(true));
    Disposable caller = one.unsynchronizedMono(id, query).subscribe();
    until(started::get);
    caller.dispose();
    until(stopped::get);
    assertThat(two.product(id, () -> "row")).isEqualTo("row");
  }

  @Test
  void nestedMonoNeverWaitsForItsOwnLock() {
    Mono<String> inner = Mono.defer(() -> one.unsynchronizedMono(id, Mono.just("row")));
    Mono<String> later = inner.subscribeOn(Schedulers.parallel());
    assertThat(one.unsynchronizedMono(id, later).block()).isEqualTo("row");
  }

  @Test
  void fluxStreamsWhileItLoads() throws Exception {
    Sinks.Many<String> rows = Sinks.many().unicast().onBackpressureBuffer();
    List<String> seen = new CopyOnWriteArrayList<>();
    var caller = one.plainFlux(id, rows.asFlux()).doOnNext(seen::add).then().toFuture();
    rows.tryEmitNext("a");
    until(() -> seen.contains("a"));
    var waiter = two.plainFlux(id, Flux.just("unused")).collectList().toFuture();
    untilSomeoneWaits();
    rows.tryEmitNext("b");
    rows.tryEmitComplete();
    caller.get();
    assertThat(seen).containsExactly("a", "b");
    assertThat(waiter.get()).containsExactly("a", "b");
  }

  @Test
  void writesLeaveTheEventLoopFreeAndYetEndBeforeTheirResult() throws Exception {
    one.save(id, "old");
    CompletableFuture<Void> change = new CompletableFuture<>();
    List<CompletableFuture<?>> results;
    client("PAUSE", "100000", "WRITE");
    try {
      CompletableFuture<Void> future = one.changeFuture(id, change);
      change.complete(null);
      results =
          Stream.<CompletableFuture<?>>of(
                  future,
                  onEventLoop(one.changeMono(id, Mono.empty())),
                  onEventLoop(one.changeAllMono(Mono.empty())),
                  onEventLoop(one.saveMono(id + "put", Mono.just("row"))))
              .toList();
      onEventLoop(Mono.fromRunnable(() -> cache("copies").evict(id))).get();
      assertThat(results).noneMatch(CompletableFuture::isDone);
    } finally {
      client("UNPAUSE");
    }
    results.forEach(CompletableFuture::join);
    assertThat(redis.exists("products::" + id)).isZero();
    one.saveMono(id, Mono.just("new")).block();
    assertThat(two.product(id, NO_QUERY)).isEqualTo("new");
  }

  private static CompletableFuture<?> onEventLoop(Mono<?> work) {
    return work.subscribeOn(Schedulers.single()).toFuture();
  }

  private void client(String... words) {
    CommandArgs<String, String> arguments = new CommandArgs<>(StringCodec.UTF8).addValues(words);
    redis.dispatch(CommandType.CLIENT, new StatusOutput<>(StringCodec.UTF8), arguments);
  }
}
