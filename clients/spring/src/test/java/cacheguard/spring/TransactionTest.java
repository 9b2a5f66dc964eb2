package cacheguard.spring;

import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.data.redis.cache.RedisCacheManager.RedisCacheManagerBuilder;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.TransactionStatus;
import org.springframework.transaction.support.AbstractPlatformTransactionManager;
import org.springframework.transaction.support.DefaultTransactionStatus;

class TransactionTest extends TwoInstances {
  private ConfigurableApplicationContext third;
  private Shop aware;

  TransactionTest() {
    super(false);
  }

  @BeforeAll
  void startTransactionAwareInstance() {
    third =
        App.on(false, "spring.profiles.active=shop")
            .initializers(App.customizer(RedisCacheManagerBuilder::transactionAware))
            .run();
    aware = App.shop(third);
  }

  @AfterAll
  void stopTransactionAwareInstance() {
    third.close();
  }

  @Test
  void rowLoadedBeforeTheCommitIsEvictedAfterIt() throws Exception {
    commit(
        () -> {
          one.change(id);
          return threads.submit(() -> two.optional(id, "old")).get();
        });
    assertThat(two.product(id, () -> "new")).isEqualTo("new");
  }

  @Test
  void waiterGivesUpTheConnectionThatTheLoaderNeeds() throws Exception {
    Semaphore pool = new Semaphore(0);
    CountDownLatch loading = new CountDownLatch(1);
    Callable<Object> query =
        () -> {
          loading.countDown();
          pool.acquire();
          return "row";
        };
    Future<Object> loader = threads.submit(() -> one.read("patient", id, query));
    loading.await();
    commit(() -> assertThat(one.read("patient", id, () -> "own")).isEqualTo("own"));
    pool.release();
    assertThat(loader.get()).isEqualTo("row");
    assertThat(two.read("patient", id, NO_QUERY)).isEqualTo("row");
  }

  @Test
  void waiterStaysForALoaderThatHasItsConnection() throws Exception {
    SlowQuery query = new SlowQuery();
    Callable<Object> call =
        () -> {
          commit(() -> assertThat(one.read("renewed", id, query)).isEqualTo("row"));
          return null;
        };
    Future<Object> loader = during(query, call);
    Future<Object> waiter = threads.submit(call);
    long renewals = calls("cache.renew");
    until(() -> calls("cache.renew") >= renewals + 5);
    query.result.complete("row");
    loader.get();
    waiter.get();
    assertThat(query.calls).hasValue(1);
  }

  @Test
  void rollbackUndoesAPut() throws Exception {
    commit(() -> one.save(id, "committed"));
    assertThat(two.product(id, NO_QUERY)).isEqualTo("committed");
    rollBack(() -> one.save(id, "rolled back"));
    assertThat(two.product(id, () -> "reloaded")).isEqualTo("reloaded");
  }

  @Test
  void putAfterAClearSurvivesTheCommit() throws Exception {
    commit(
        () -> {
          one.changeAll();
          return one.save(id, "warm");
        });
    assertThat(two.product(id, NO_QUERY)).isEqualTo("warm");
  }

  @Test
  void transactionAwareWritesWaitForTheCommit() throws Exception {
    Cache products = third.getBean(CacheManager.class).getCache("products");
    assertThat(products).isInstanceOf(TransactionAwareCacheDecorator.class);
    one.save(id, "old");
    Callable<Object> writes =
        () -> {
          aware.change(id);
          products.put(id + "put", "new");
          return assertThat(redis.exists("products::" + id + "put")).isZero();
        };
    rollBack(writes);
    assertThat(two.product(id, NO_QUERY)).isEqualTo("old");
    assertThat(products.get(id + "put")).isNull();
    commit(writes);
    assertThat(products.get(id)).isNull();
    assertThat(two.product(id + "put", NO_QUERY)).isEqualTo("new");
  }

  @Test
  void transactionAwareFillWaitsForTheCommit() throws Exception {
    rollBack(() -> aware.unsynchronized(id, () -> "uncommitted"));
    commit(
        () -> {
          assertThat(aware.unsynchronized(id, () -> "row")).isEqualTo("row");
          assertThat(aware.unsynchronized(id, () -> "again")).isEqualTo("again");
          assertThat(cache("products").get(id)).isNull();
          return null;
        });
    assertThat(two.product(id, NO_QUERY)).isEqualTo("row");
  }

  @Test
  void fillThatWaitsForACommitIsFencedAndHoldsNobodyUp() throws Exception {
    commit(
        () -> {
          aware.unsynchronized(id, () -> "old");
          Future<Object> other = threads.submit(() -> two.unlessDraft(id, () -> "draft"));
          assertThat(other).succeedsWithin(Duration.ofMinutes(1)).isEqualTo("draft");
          return threads.submit(() -> two.change(id), "evicted").get();
        });
    assertThat(two.product(id, () -> "new")).isEqualTo("new");
  }

  static void commit(Callable<?> work) throws Exception {
    TransactionStatus transaction = MANAGER.getTransaction(null);
    try {
      work.call();
    } finally {
      MANAGER.commit(transaction);
    }
  }

  private static void rollBack(Callable<?> work) throws Exception {
    TransactionStatus transaction = MANAGER.getTransaction(null);
    try {
      work.call();
    } finally {
      MANAGER.rollback(transaction);
    }
  }

  /** Spring's transaction machinery with no resource behind it. */
  @SuppressWarnings("serial")
  private static final AbstractPlatformTransactionManager MANAGER =
      new AbstractPlatformTransactionManager() {
        @Override
        protected Object doGetTransaction() {
          return this;
        }

        @Override
        protected void doBegin(Object transaction, TransactionDefinition definition) {}

        @Override
        protected void doCommit(DefaultTransactionStatus status) {}

        @Override
        protected void doRollback(DefaultTransactionStatus status) {}
      };
}
