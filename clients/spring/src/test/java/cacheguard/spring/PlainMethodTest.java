package cacheguard.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import jakarta.persistence.EntityNotFoundException;
import java.util.ArrayList;
import java.util.List;
import java.util.NoSuchElementException;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.junit.jupiter.api.Named;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.dao.EmptyResultDataAccessException;
import org.springframework.http.HttpStatus;
import org.springframework.web.bind.annotation.ControllerAdvice;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.ResponseStatus;
import org.springframework.web.server.ResponseStatusException;

/** {@code @Cacheable} without {@code sync}, and what counts as a failure. */
@SuppressWarnings("serial")
class PlainMethodTest extends TwoInstances {
  PlainMethodTest() {
    super(false);
  }

  @Override
  ConfigurableApplicationContext instance() {
    return App.on(false, "spring.profiles.active=shop").sources(Advice.class).run();
  }

  interface Read {
    Object call(Shop shop, String id, Callable<?> query) throws Exception;
  }

  static Stream<Named<Read>> methods() {
    return Stream.of(
        Named.of("plain", Shop::unsynchronized),
        Named.of("unless", Shop::unlessDraft),
        Named.of("condition", (shop, id, query) -> shop.onlyIf(true, id, query)),
        Named.of("two names", Shop::inBoth),
        Named.of("@Caching", Shop::inBothReversed));
  }

  private List<Future<Object>> herd(int pairs, Read read, Callable<?> query) {
    List<Future<Object>> callers = new ArrayList<>();
    for (int i = 0; i < pairs; i++) {
      callers.add(threads.submit(() -> read.call(one, id, query)));
      callers.add(threads.submit(() -> read.call(two, id, query)));
    }
    return callers;
  }

  @ParameterizedTest
  @MethodSource("methods")
  void hundredCallersMakeOneQuery(Read read) throws Exception {
    SlowQuery query = new SlowQuery();
    List<Future<Object>> callers = herd(50, read, query);
    untilSomeoneWaits();
    query.result.complete("row");
    for (Future<Object> caller : callers) {
      assertThat(caller.get()).isEqualTo("row");
    }
    assertThat(query.calls).hasValue(1);
  }

  @ParameterizedTest
  @MethodSource("methods")
  void oldRowIsNotCachedAfterItsEviction(Read read) throws Exception {
    SlowQuery query = new SlowQuery();
    Future<Object> caller = during(query, () -> read.call(one, id, query));
    two.change(id);
    two.evict("copies", id, null);
    query.result.complete("old");
    assertThat(caller.get()).isEqualTo("old");
    assertThat(read.call(two, id, () -> "new")).isEqualTo("new");
    assertThat(read.call(one, id, NO_QUERY)).isEqualTo("new");
  }

  @Test
  void methodsThatNameTwoCachesInOppositeOrdersDoNotDeadlock() throws Exception {
    for (int i = 0; i < 30; i++) {
      String key = id + i;
      Future<Object> other = threads.submit(() -> two.inBothReversed(key, () -> "row"));
      assertThat(one.inBoth(key, () -> "row")).isEqualTo(other.get());
    }
  }

  @Test
  void eachCacheKeepsItsOwnRules() throws Exception {
    one.inBothReversed(id, () -> "draft");
    assertThat(cache("products").get(id)).isNull();
    assertThat(one.inBoth(id, NO_QUERY)).as("a hit in the second cache").isEqualTo("draft");
    assertThat(cache("products").get(id)).as("is not copied to the first").isNull();
  }

  @Test
  void callersOfAVetoedResultLoadSideBySide() throws Exception {
    SlowQuery query = new SlowQuery();
    Future<Object> caller = during(query, () -> one.unlessDraft(id, query));
    CountDownLatch together = new CountDownLatch(2);
    List<Future<Object>> others =
        herd(
            1,
            Shop::unlessDraft,
            () -> {
              together.countDown();
              together.await();
              return "draft";
            });
    until(() -> stat("blocked_clients:") == 2);
    query.result.complete("draft");
    others.add(caller);
    for (Future<Object> other : others) {
      assertThat(other.get()).isEqualTo("draft");
    }
    assertThat(cache("products").get(id)).isNull();
  }

  @Test
  void falseConditionLeavesRedisAlone() throws Exception {
    assertThat(one.onlyIf(false, id, () -> redis.exists("products::" + id))).isEqualTo(0L);
    assertThat(redis.exists("products::" + id)).isZero();
  }

  @Test
  void methodWithAPutRunsOnceInEveryCall() throws Exception {
    AtomicInteger runs = new AtomicInteger();
    for (int i = 1; i <= 2; i++) {
      assertThat(one.readAndPut(id, () -> id + runs.incrementAndGet())).isEqualTo(id + i);
      assertThat(cache("copies").get(id + i, String.class)).isEqualTo(id + i);
    }
  }

  @Test
  void nestedCallsKeepTheirOwnTokensAndNeverWaitForThemselves() throws Exception {
    Callable<Object> inner = () -> one.unsynchronized(id + "inner", () -> "row");
    assertThat(one.unsynchronized(id, () -> one.product(id, inner) + "!")).isEqualTo("row!");
    assertThat(two.unsynchronized(id, NO_QUERY)).isEqualTo("row!");
    assertThat(two.unsynchronized(id + "inner", NO_QUERY)).isEqualTo("row");
  }

  @Test
  void callerThatLoadedGetsTheMethodsOwnObject() throws Exception {
    List<String> row = new ArrayList<>(List.of("row"));
    assertThat(one.unsynchronized(id, () -> row)).isSameAs(row);
  }

  @Test
  void shedMethodRunsUnlessItsCacheIsSetToFail() throws Exception {
    assertThatThrownBy(() -> one.unsynchronized(id, throwing(DOWN))).isSameAs(DOWN);
    assertThat(two.unsynchronized(id, () -> "row")).isEqualTo("row");
    assertThat(cache("products").get(id)).as("without a token, nothing is stored").isNull();

    assertThatThrownBy(() -> one.read("strict", id, throwing(DOWN))).isSameAs(DOWN);
    assertThatThrownBy(() -> two.read("strict", id, NO_QUERY))
        .isInstanceOf(CacheShedException.class);
  }

  @Test
  void methodThatFailsOnceRunsOnceMoreInEachInstanceAtMost() throws Exception {
    SlowQuery query = new SlowQuery();
    SlowQuery again = new SlowQuery();
    Future<Object> caller = during(query, () -> one.read("forgiving", id, query));
    CountDownLatch calling = new CountDownLatch(100);
    Read read =
        (shop, key, load) -> {
          calling.countDown();
          return shop.read("forgiving", key, load);
        };
    List<Future<Object>> others = herd(50, read, again);
    calling.await();
    untilSomeoneWaits();
    query.result.completeExceptionally(DOWN);
    assertThatThrownBy(caller::get).hasRootCause(DOWN);
    until(() -> again.calls.get() > 0);
    again.result.complete("row");
    for (int i = 0; i < others.size(); i += 2) {
      try {
        others.get(i).get();
      } catch (ExecutionException shared) {
        assertThat(shared).hasRootCause(DOWN);
      }
      assertThat(others.get(i + 1).get()).isEqualTo("row");
    }
    assertThat(again.calls).hasValueLessThanOrEqualTo(2);
  }

  @Test
  void vetoOfAnInnerMethodLeavesTheOuterOneCached() throws Exception {
    one.read("copies", id, () -> one.unlessDraft(id, () -> "draft"));
    assertThat(two.read("copies", id, NO_QUERY)).isEqualTo("draft");
  }

  @Test
  void staleValueCoversAFailedRefresh() throws Exception {
    makeStale("hotItems");
    assertThat(one.read("hotItems", id, throwing(DOWN))).isEqualTo("old");
  }

  @Test
  void backgroundRefreshesShareAFewThreads() throws Exception {
    SlowQuery query = new SlowQuery();
    for (int i = 0; i < 300; i++) {
      cache("feeds").put(id + i, "old");
    }
    until(() -> cache("feeds").get(id + 299) == null);
    for (int i = 0; i < 300; i++) {
      assertThat(one.read("feeds", id + i, query)).isEqualTo("old");
    }
    until(() -> query.calls.get() > 0);
    assertThat(query.calls.get()).isLessThan(70);
    query.result.complete("new");
    until(() -> one.read("feeds", id + 299, query).equals("new"));
  }

  @Test
  void keyThatIsEvictedDuringEveryLoadStillServesItsWaiters() throws Exception {
    Semaphore finish = new Semaphore(0);
    AtomicInteger queries = new AtomicInteger();
    Callable<Object> query =
        () -> {
          queries.incrementAndGet();
          finish.acquire();
          two.change(id);
          return "row";
        };
    List<Future<Object>> callers = herd(50, Shop::product, query);
    untilSomeoneWaits();
    until(
        () -> {
          finish.release();
          return callers.stream().allMatch(Future::isDone);
        });
    for (Future<Object> caller : callers) {
      assertThat(caller.get()).isEqualTo("row");
    }
    assertThat(queries.get()).isLessThan(50);
  }

  @Test
  void queryThatOutlastsItsLockRunsOnce() throws Exception {
    SlowQuery query = new SlowQuery();
    long renewals = calls("cache.renew");
    Future<Object> caller = during(query, () -> one.read("renewed", id, query));
    until(() -> calls("cache.renew") >= renewals + 4);
    query.result.complete("row");
    assertThat(caller.get()).isEqualTo("row");
    assertThat(two.read("renewed", id, NO_QUERY)).isEqualTo("row");
  }

  static class ProductNotFoundException extends RuntimeException {}

  @ResponseStatus(HttpStatus.GONE)
  static class Discontinued extends RuntimeException {}

  static class OutOfRegion extends RuntimeException {}

  @ControllerAdvice
  static class Advice {
    @ExceptionHandler
    @ResponseStatus(HttpStatus.FORBIDDEN)
    void refuse(OutOfRegion e) {}
  }

  static Stream<Exception> answers() {
    return Stream.of(
        new NoSuchElementException(),
        new EmptyResultDataAccessException(1),
        new IllegalStateException(new EntityNotFoundException()),
        new ResponseStatusException(HttpStatus.NOT_FOUND),
        new Discontinued(),
        new OutOfRegion());
  }

  @ParameterizedTest
  @MethodSource("answers")
  void exceptionAboutTheRequestIsNoFailure(Exception answer) {
    for (Shop shop : List.of(one, two, one)) {
      assertThatThrownBy(() -> shop.product(id, throwing(answer))).isSameAs(answer);
    }
  }

  static Stream<Exception> failures() {
    return Stream.of(
        new ResponseStatusException(HttpStatus.BAD_GATEWAY),
        new ResponseStatusException(HttpStatus.TOO_MANY_REQUESTS),
        new ProductNotFoundException(),
        new ClassNotFoundException());
  }

  @ParameterizedTest
  @MethodSource("failures")
  void otherExceptionIsAFailure(Exception failure) {
    assertThatThrownBy(() -> one.product(id, throwing(failure))).isSameAs(failure);
    assertThatThrownBy(() -> two.product(id, NO_QUERY)).isInstanceOf(CacheShedException.class);
  }

  @Test
  void cacheMayListTheOnlyFailures() {
    Callable<Object> bug = throwing(new IllegalStateException());
    assertThatThrownBy(() -> cache("selective").get(id, bug)).hasCause(new IllegalStateException());
    assertThatThrownBy(() -> cache("selective").get(id, throwing(DOWN))).hasCause(DOWN);
    assertThatThrownBy(() -> cache("selective").get(id, NO_QUERY))
        .hasCauseInstanceOf(CacheShedException.class);
  }
}
