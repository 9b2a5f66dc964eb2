package cacheguard.spring;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.EOFException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.NoSuchElementException;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/** What the annotations do, on one server and on a cluster. */
abstract class Behaviour extends TwoInstances {
  Behaviour(boolean cluster) {
    super(cluster);
  }

  @Test
  void racingInstancesLoadOnceAndServeOtherKeysMeanwhile() throws Exception {
    SlowQuery query = new SlowQuery();
    List<Future<Object>> callers = new ArrayList<>();
    for (int i = 0; i < 20; i++) {
      callers.add(threads.submit(() -> one.product(id, query)));
      callers.add(threads.submit(() -> two.product(id, query)));
    }
    untilSomeoneWaits();
    assertThat(one.product("{" + id + "}other", () -> "served meanwhile"))
        .isEqualTo("served meanwhile");

    query.result.complete("row");
    for (Future<Object> caller : callers) {
      assertThat(caller.get()).isEqualTo("row");
    }
    assertThat(query.calls).hasValue(1);
  }

  @Test
  void rowReadBeforeAnEvictionIsNotStored() throws Exception {
    for (Runnable evict : List.<Runnable>of(() -> two.change(id), two::changeAll)) {
      two.change(id);
      SlowQuery query = new SlowQuery();
      Future<Object> caller = during(query, () -> one.product(id, query));
      evict.run();
      query.result.complete("old");
      assertThat(caller.get()).isEqualTo("old");
      assertThat(two.product(id, () -> "new")).isEqualTo("new");
    }
  }

  @Test
  void cachePutWinsOverAnOlderLoad() throws Exception {
    SlowQuery query = new SlowQuery();
    Future<Object> caller = during(query, () -> one.product(id, query));
    two.save(id, "new");
    query.result.complete("old");
    caller.get();
    assertThat(one.product(id, NO_QUERY)).isEqualTo("new");
  }

  @Test
  void ttlsAreJitteredAndKeysGoStraightToTheirNode() throws Exception {
    long moved = stat("errorstat_MOVED:count=");
    List<Long> minutes = new ArrayList<>();
    for (int i = 0; i < 60; i++) {
      one.product(id + i, () -> "row");
      minutes.add(redis.ttl("products::" + id + i) / 60);
    }
    assertThat(minutes)
        .allMatch(m -> m >= 58 && m <= 90)
        .anyMatch(m -> m < 75)
        .anyMatch(m -> m > 75);
    assertThat(stat("errorstat_MOVED:count=")).isEqualTo(moved);
  }

  @Test
  void nullIsCachedForItsOwnTtl() throws Exception {
    assertThat(one.product(id, () -> null)).isNull();
    assertThat(two.product(id, NO_QUERY)).isNull();
    assertThat(two.unsynchronized(id, NO_QUERY)).isNull();
    assertThat(two.optional(id, "unused")).isEmpty();
    assertThat(redis.ttl("products::" + id)).isBetween(180L, 450L);
  }

  @Test
  void staleIsServedWhileOneCallerRefreshes() throws Exception {
    makeStale("hotItems");
    SlowQuery query = new SlowQuery();
    Future<Object> caller = during(query, () -> one.hot(id, query));
    assertThat(two.hot(id, query)).isEqualTo("old");
    query.result.complete("new");
    assertThat(caller.get()).isEqualTo("new");
    assertThat(query.calls).hasValue(1);
  }

  @Test
  void backgroundRefreshKeepsNobodyWaiting() throws Exception {
    makeStale("feeds");
    SlowQuery query = new SlowQuery();
    assertThat(one.feed(id, query)).isEqualTo("old");
    assertThat(two.feed(id, query)).isEqualTo("old");
    until(() -> query.calls.get() == 1);
    query.result.complete("new");
    until(() -> two.feed(id, query).equals("new"));
  }

  @Test
  void failedRefreshServesTheStaleValue() throws Exception {
    makeStale("hotItems");
    assertThat(one.hot(id, throwing(DOWN))).isEqualTo("old");
    assertThat(two.hot(id, () -> "not in the backoff")).isEqualTo("old");
  }

  @Test
  void answerIsNeverCoveredByTheStaleValue() {
    makeStale("hotItems");
    assertThatThrownBy(() -> one.hot(id, throwing(new NoSuchElementException())))
        .isInstanceOf(NoSuchElementException.class);
    assertThatThrownBy(() -> two.hot(id, throwing(DOWN))).isSameAs(DOWN);
  }

  @Test
  void failedLoadUnlocksAndTheBackoffSheds() {
    assertThatThrownBy(() -> one.product(id, throwing(DOWN))).isSameAs(DOWN);
    assertThatExceptionOfType(CacheShedException.class)
        .isThrownBy(() -> two.product(id, NO_QUERY))
        .withMessageContaining("shedding")
        .matches(shed -> shed.getRetryAfter().compareTo(Duration.ZERO) > 0);
  }

  @Test
  void ignoredExceptionUnlocksWithoutABackoff() throws Exception {
    Exception ignored = new EOFException();
    assertThatThrownBy(() -> one.product(id, throwing(ignored))).isSameAs(ignored);
    assertThat(two.product(id, () -> "row")).isEqualTo("row");
  }

  @Test
  void valueThatCannotBeSerializedLeavesNoLock() throws Exception {
    assertThatThrownBy(() -> one.product(id, Object::new)).hasMessageContaining("Cannot serialize");
    assertThat(two.product(id, () -> "row")).isEqualTo("row");
  }

  @Test
  void failedFillReturnsTheRowAndUnlocks() throws Exception {
    SlowQuery query = new SlowQuery();
    Future<Object> caller = during(query, () -> one.product(id, query));
    nodes.forEach(node -> node.configSet("maxmemory", "1"));
    try {
      query.result.complete("row");
      assertThat(caller.get()).isEqualTo("row");
    } finally {
      nodes.forEach(node -> node.configSet("maxmemory", "0"));
    }
    assertThat(redis.exists("products::" + id)).isZero();
  }

  @Test
  void waitEndsAtMaxWait() throws Exception {
    SlowQuery query = new SlowQuery();
    Future<Object> caller = during(query, () -> one.impatient(id, query));
    assertThatExceptionOfType(CacheShedException.class)
        .isThrownBy(() -> two.impatient(id, NO_QUERY))
        .withMessageContaining("still loading");
    query.result.complete("row");
    assertThat(caller.get()).isEqualTo("row");
  }

  @Test
  void interruptedWaiterLeavesNoLock() throws Exception {
    SlowQuery query = new SlowQuery();
    during(query, () -> one.product(id, query));
    Future<Object> waiter = threads.submit(() -> two.product(id, NO_QUERY));
    untilSomeoneWaits();
    waiter.cancel(true);

    one.change(id);
    assertThat(two.product(id, () -> "row")).isEqualTo("row");
    query.result.complete("old");
  }

  @Test
  void clearingRemovesOneCacheFromEveryNode() {
    CacheManager caches = first.getBean(CacheManager.class);
    for (int i = 0; i < 2500; i++) {
      caches.getCache("a*" + id).put(i, "row");
    }
    caches.getCache("ab" + id).put(1, "kept");
    assertThat(caches.getCache("a*" + id).invalidate()).isTrue();
    assertThat(IntStream.range(0, 2500)).noneMatch(i -> redis.ttl("a*" + id + "::" + i) > 0);
    assertThat(redis.ttl("ab" + id + "::1")).isPositive();
  }

  @Test
  void putIfAbsentKeepsAValue() {
    Cache cache = first.getBean(CacheManager.class).getCache("products");
    assertThat(cache.putIfAbsent(id, "first")).isNull();
    assertThat(cache.putIfAbsent(id, "second").get()).isEqualTo("first");
    assertThat(cache.get(id, String.class)).isEqualTo("first");
    assertThatThrownBy(() -> cache.get(id, Integer.class)).hasMessageContaining("Integer");
    assertThat(cache.evictIfPresent(id)).isTrue();
    assertThat(cache.evictIfPresent(id)).isFalse();
  }

  @Test
  void futuresShareOneLoadWithoutHoldingTheirCallers() throws Exception {
    SlowQuery query = new SlowQuery();
    Callable<CompletableFuture<Object>> start =
        () -> {
          query.calls.incrementAndGet();
          return query.result;
        };
    CompletableFuture<Object> loader = one.future(id, start);
    until(() -> query.calls.get() == 1);
    CompletableFuture<Object> waiter = two.future(id, start);
    loader.cancel(true);
    assertThat(waiter).isNotDone();
    query.result.complete("row");
    assertThat(waiter.get()).isEqualTo("row");
    assertThat(query.calls).hasValue(1);
  }

  @Test
  void asynchronousLoaderMayBlockOnAnotherCache() throws Exception {
    assertThat(one.future(id, () -> completedFuture(one.hot(id, () -> "row"))).get())
        .isEqualTo("row");
  }

  @Test
  void failedFutureUnlocksAndTheBackoffSheds() throws Exception {
    assertThatThrownBy(one.future(id, () -> failedFuture(DOWN))::get).hasCause(DOWN);
    assertThatThrownBy(two.future(id, () -> completedFuture("row"))::get)
        .hasCauseInstanceOf(CacheShedException.class);
    assertThatThrownBy(two.mono(id, Mono.just("row"))::block)
        .isInstanceOf(CacheShedException.class);
  }

  @Test
  void fluxIsCachedWhole() {
    assertThat(one.flux(id, Flux.just("a", "b")).collectList().block()).containsExactly("a", "b");
    assertThat(two.flux(id, Flux.just("unused")).collectList().block()).containsExactly("a", "b");
  }

  @Test
  void monosAreCachedEmptyOrNot() {
    assertThat(one.mono(id, Mono.just("row")).block()).isEqualTo("row");
    assertThat(two.unsynchronizedMono(id, Mono.just("unused")).block()).isEqualTo("row");
    assertThat(one.mono(id + "none", Mono.empty()).block()).isNull();
    assertThat(two.mono(id + "none", Mono.just("unused")).block()).isNull();
    assertThat(one.unsynchronizedMono(id + "put", Mono.just("row")).block()).isEqualTo("row");
    assertThat(two.mono(id + "put", Mono.just("unused")).block()).isEqualTo("row");
  }
}
