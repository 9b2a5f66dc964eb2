package cacheguard.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.ArrayList;
import java.util.List;
import java.util.NoSuchElementException;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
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
import org.springframework.transaction.support.TransactionTemplate;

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
            .sources(Resourceless.class)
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
  void rollbackUndoesAPut() throws Exception {
    commit(() -> one.save(id, "committed"));
    assertThat(two.product(id, NO_QUERY)).isEqualTo("committed");
    rollBack(() -> one.save(id, "rolled back"));
    assertThat(two.product(id, () -> "reloaded")).isEqualTo("reloaded");
  }

  @Test
  void putAfterAClearSurvivesTheCommitIfNothingCouldLoadItAgain() throws Exception {
    one.put("kept", id + "old", "row");
    commit(
        () -> {
          one.clear("kept");
          return one.put("kept", id, "new");
        });
    assertThat(cache("kept").get(id + "old")).isNull();
    assertThat(cache("kept").get(id, String.class)).isEqualTo("new");
  }

  @Test
  void cacheWithNoLoadersIsWrittenWhenSpringsWouldBe() throws Exception {
    commit(
        () -> {
          one.evict("codes", id, null);
          one.put("codes", id, "first");
          return assertThat(redis.exists("codes::" + id)).isOne();
        });
    Cache codes = third.getBean(CacheManager.class).getCache("codes");
    assertThat(codes).isInstanceOf(TransactionAwareCacheDecorator.class);
    Callable<Object> writes =
        () -> {
          codes.put(id + "put", "new");
          aware.evict("codes", id, null);
          return assertThat(redis.exists("codes::" + id + "put")).isZero();
        };
    rollBack(writes);
    assertThat(codes.get(id, String.class)).isEqualTo("first");
    assertThat(codes.get(id + "put")).isNull();
    commit(writes);
    assertThat(codes.get(id)).isNull();
    assertThat(codes.get(id + "put", String.class)).isEqualTo("new");
  }

  @Test
  void putIsSerializedWhenSpringsCacheWouldDoIt() throws Exception {
    for (Shop shop : List.of(one, aware)) {
      List<String> row = new ArrayList<>(List.of("put"));
      commit(() -> shop.put("products", id, row) != null && row.add("flushed"));
      assertThat(two.product(id, NO_QUERY)).isEqualTo(shop == aware ? row : List.of("put"));
    }
  }

  @Test
  void transactionWhoseStatementsCannotBeSeenIsJudgedByItsDefinition() throws Exception {
    TransactionTemplate transaction = new TransactionTemplate(third.getBean(Resourceless.class));
    transaction.executeWithoutResult(
        status -> {
          aware.optional(id, "uncommitted");
          status.setRollbackOnly();
        });
    commit(() -> aware.optional(id, "of unknown age"));
    transaction.setReadOnly(true);
    transaction.executeWithoutResult(
        status -> {
          CompletableFuture.runAsync(() -> two.change(id)).join();
          aware.optional(id, "from before the change");
        });
    assertThat(cache("products").get(id)).isNull();

    until(
        () ->
            transaction.execute(
                status ->
                    aware.optional(id, "row").isPresent() && cache("products").get(id) != null));
  }

  @Test
  void changeOpensBeforeAMethodThatCommitsByItself() throws Exception {
    one.save(id, "old");
    one.changeBy(id, () -> assertThat(openChanges("products::" + id)).isOne());
    assertThat(openChanges("products::" + id)).isZero();
  }

  @Test
  void refreshThatWritesNoRowLeavesTheValueUntilItHasANewOne() throws Exception {
    one.save(id, "old");
    Runnable failing = () -> List.of().iterator().next();
    assertThatThrownBy(() -> one.saveBy(id, "unsaved", failing))
        .isInstanceOf(NoSuchElementException.class);
    one.saveBy(
        id, "new", () -> assertThat(cache("products").get(id, String.class)).isEqualTo("old"));
    assertThat(two.product(id, NO_QUERY)).isEqualTo("new");
  }

  @Test
  void storeIsNeitherHiddenNorEmptiedByATransaction() throws Exception {
    Cache locks = cache("locks");
    commit(
        () -> {
          one.changeAll();
          locks.putIfAbsent(id, "mine");
          assertThat(locks.get(id, String.class)).isEqualTo("mine");
          locks.evict(id);
          return threads.submit(() -> locks.putIfAbsent(id, "another's")).get();
        });
    assertThat(locks.get(id, String.class)).isEqualTo("another's");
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

  /** No bean, so nothing says when its transactions begin. */
  private static final Resourceless MANAGER = new Resourceless();

  /** Spring's transaction machinery with no data source behind it. */
  @SuppressWarnings("serial")
  static class Resourceless extends AbstractPlatformTransactionManager {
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
  }
}
