package cacheguard.spring;

import static java.sql.Types.VARCHAR;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.springframework.transaction.TransactionDefinition.ISOLATION_DEFAULT;
import static org.springframework.transaction.TransactionDefinition.ISOLATION_READ_COMMITTED;
import static org.springframework.transaction.TransactionDefinition.ISOLATION_READ_UNCOMMITTED;
import static org.springframework.transaction.TransactionDefinition.ISOLATION_REPEATABLE_READ;
import static org.springframework.transaction.TransactionDefinition.PROPAGATION_NESTED;
import static org.springframework.transaction.TransactionDefinition.PROPAGATION_NOT_SUPPORTED;
import static org.springframework.transaction.TransactionDefinition.PROPAGATION_REQUIRES_NEW;

import cacheguard.spring.Database.Item;
import cacheguard.spring.Database.Items;
import com.alibaba.druid.pool.DruidDataSource;
import com.baomidou.dynamic.datasource.DynamicRoutingDataSource;
import com.baomidou.dynamic.datasource.tx.LocalTxUtil;
import com.zaxxer.hikari.HikariDataSource;
import jakarta.persistence.EntityManager;
import jakarta.persistence.EntityManagerFactory;
import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import javax.sql.DataSource;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.dao.DuplicateKeyException;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.core.PreparedStatementCreatorFactory;
import org.springframework.jdbc.core.RowCallbackHandler;
import org.springframework.jdbc.datasource.DataSourceTransactionManager;
import org.springframework.jdbc.datasource.LazyConnectionDataSourceProxy;
import org.springframework.orm.jpa.EntityManagerHolder;
import org.springframework.orm.jpa.JpaTransactionManager;
import org.springframework.orm.jpa.SharedEntityManagerCreator;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.transaction.support.TransactionTemplate;

/** Transactions and sessions on a real database. The second instance has none, and only looks. */
abstract class DatabaseBehaviour extends TwoInstances {
  enum Access {
    JDBC,
    JPA,
    MYBATIS
  }

  private final String url;
  private HikariDataSource pool;
  JdbcTemplate jdbc;
  private Items mapper;
  private EntityManagerFactory factory;
  private EntityManager entities;

  DatabaseBehaviour(String url) {
    super(false);
    this.url = url;
  }

  @Override
  ConfigurableApplicationContext instance() {
    return first != null
        ? super.instance()
        : App.on(false, "spring.profiles.active=shop", "url=" + url).sources(Database.class).run();
  }

  @BeforeAll
  void connect() {
    pool = first.getBean(HikariDataSource.class);
    jdbc = new JdbcTemplate(pool);
    mapper = Database.mapper(pool);
    factory = first.getBean(EntityManagerFactory.class);
    entities = SharedEntityManagerCreator.createSharedEntityManager(factory);
  }

  @BeforeEach
  void insertRow() {
    jdbc.update("INSERT INTO item VALUES (?, 1)", id);
  }

  private int price(Access access) {
    return switch (access) {
      case JDBC -> jdbc.queryForObject("SELECT price FROM item WHERE id = ?", int.class, id);
      case JPA -> entities.find(Item.class, id).price;
      case MYBATIS -> mapper.price(id);
    };
  }

  private void setPrice(Access access, int price) {
    switch (access) {
      case JDBC -> jdbc.update("UPDATE item SET price = ? WHERE id = ?", price, id);
      case JPA -> entities.find(Item.class, id).price = price;
      default -> mapper.setPrice(id, price);
    }
  }

  Object cached(Access access) throws Exception {
    return one.unsynchronized(id, () -> price(access));
  }

  /** What another instance finds in the cache, or null. */
  Object stored() {
    return second.getBean(CacheManager.class).getCache("products").get(id, Integer.class);
  }

  TransactionTemplate transaction(Access access, int isolation) {
    Class<? extends PlatformTransactionManager> type =
        access == Access.JPA ? JpaTransactionManager.class : DataSourceTransactionManager.class;
    TransactionTemplate template = new TransactionTemplate(first.getBean(type));
    template.setIsolationLevel(isolation);
    return template;
  }

  private TransactionTemplate transaction(int propagation) {
    TransactionTemplate template = transaction(Access.JDBC, ISOLATION_DEFAULT);
    template.setPropagationBehavior(propagation);
    return template;
  }

  static void run(TransactionTemplate transaction, boolean commits, Executable work) {
    transaction.executeWithoutResult(
        status -> {
          try {
            work.execute();
          } catch (RuntimeException | Error e) {
            throw e;
          } catch (Throwable e) {
            throw new IllegalStateException(e);
          }
          if (!commits) {
            status.setRollbackOnly();
          }
        });
  }

  private void commit(Executable work) {
    run(transaction(Access.JDBC, ISOLATION_DEFAULT), true, work);
  }

  private void update(int price) {
    commit(
        () -> {
          setPrice(Access.JDBC, price);
          one.change(id);
        });
  }

  void updateElsewhere(int price) throws Exception {
    threads.submit(() -> update(price)).get();
  }

  @ParameterizedTest
  @EnumSource
  void rowFromAnOlderSnapshotOrSessionIsNotCached(Access access) throws Exception {
    int isolation = access == Access.JDBC ? ISOLATION_REPEATABLE_READ : ISOLATION_READ_COMMITTED;
    run(
        transaction(access, isolation),
        true,
        () -> {
          price(access);
          updateElsewhere(2);
          assertThat(cached(access)).isEqualTo(1);
        });
    assertThat(stored()).isNull();
    assertThat(cached(access)).isEqualTo(2);
  }

  @ParameterizedTest
  @EnumSource
  void readerInATransactionFillsAtOnceIfNothingHasChanged(Access access) {
    until(
        () -> {
          // The server keeps a history of changes only once it has been asked about one.
          pickKey();
          insertRow();
          AtomicBoolean filled = new AtomicBoolean();
          run(
              transaction(access, ISOLATION_REPEATABLE_READ),
              false,
              () -> {
                mapper.find(id);
                cached(access);
                filled.set(stored() != null);
              });
          return filled.get();
        });
  }

  @Test
  void atReadCommittedTheViewBeginsWithTheLoad() {
    run(
        transaction(Access.JDBC, ISOLATION_READ_COMMITTED),
        true,
        () -> {
          price(Access.JDBC);
          updateElsewhere(2);
          cached(Access.JDBC);
          assertThat(stored()).isEqualTo(2);
        });
  }

  @ParameterizedTest
  @EnumSource
  void rowThatWasWrittenIsCachedOnlyAfterItsCommit(Access access) {
    Executable work =
        () -> {
          setPrice(access, 2);
          assertThat(cached(access)).isEqualTo(2);
          assertThat(stored()).isNull();
        };
    run(transaction(access, ISOLATION_DEFAULT), false, work);
    assertThat(stored()).isNull();
    until(
        () -> {
          pickKey();
          insertRow();
          run(transaction(access, ISOLATION_DEFAULT), true, work);
          return Integer.valueOf(2).equals(stored());
        });
  }

  @ParameterizedTest
  @ValueSource(ints = {ISOLATION_READ_COMMITTED, ISOLATION_REPEATABLE_READ})
  void writerLoadsARowAgainOnlyIfItCouldSeeAnothersCommit(int isolation) {
    run(
        transaction(Access.JDBC, isolation),
        false,
        () -> {
          setPrice(Access.JDBC, 2);
          cached(Access.JDBC);
          assertThat(one.unsynchronized(id, () -> "again"))
              .isEqualTo(isolation == ISOLATION_READ_COMMITTED ? "again" : 2);
        });
  }

  @Test
  void evictionOpensBeforeTheCommitAndClosesAfterIt() throws Exception {
    cached(Access.JDBC);
    List<Object> atCommit = new ArrayList<>();
    commit(
        () -> {
          update(2);
          assertThat(cached(Access.JDBC)).as("its own row").isEqualTo(2);
          assertThat(stored()).as("the committed row").isEqualTo(1);
          TransactionSynchronizationManager.registerSynchronization(
              new TransactionSynchronization() {
                @Override
                public void beforeCompletion() {
                  atCommit.add(openChanges("products::" + id));
                  atCommit.add(stored());
                }

                @Override
                public void afterCommit() {
                  atCommit.add(openChanges("products::" + id));
                }
              });
        });
    assertThat(atCommit).containsExactly(1L, null, 0L);
    assertThat(cached(Access.JDBC)).isEqualTo(2);
  }

  /** No annotation clears the second cache. */
  @ParameterizedTest
  @ValueSource(strings = {"products", "copies"})
  void clearingFencesAnOlderViewOfAKeyThatWasNotCached(String name) throws Exception {
    Callable<Object> read = () -> one.read(name, id, () -> price(Access.JDBC));
    run(
        transaction(Access.JDBC, ISOLATION_REPEATABLE_READ),
        true,
        () -> {
          price(Access.JDBC);
          Executable change =
              () -> {
                setPrice(Access.JDBC, 2);
                cache(name).clear();
              };
          threads.submit(() -> commit(change)).get();
          assertThat(read.call()).isEqualTo(1);
        });
    assertThat(read.call()).isEqualTo(2);
  }

  @Test
  void rowLoadedInATransactionIsAPlainString() {
    until(
        () -> {
          commit(() -> one.read("copies", id, () -> price(Access.JDBC)));
          return redis.mget("copies::" + id).get(0).hasValue();
        });
  }

  @Test
  void olderViewIsFencedInATransactionThatHasAlreadyEvicted() {
    run(
        transaction(Access.JDBC, ISOLATION_REPEATABLE_READ),
        true,
        () -> {
          one.change(id + "other");
          price(Access.JDBC);
          updateElsewhere(2);
          assertThat(cached(Access.JDBC)).isEqualTo(1);
        });
    assertThat(stored()).isNull();
  }

  private void setPrice(Connection connection, int price) throws SQLException {
    try (Statement statement = connection.createStatement()) {
      statement.execute(
          "/* by hand */ UPDATE item SET price = %d WHERE id = '%s'".formatted(price, id));
    }
  }

  @Test
  void rowChangedThroughAResultSetIsNotCachedBeforeTheCommit() {
    var query = new PreparedStatementCreatorFactory("SELECT * FROM item WHERE id = ?", VARCHAR);
    query.setResultSetType(ResultSet.TYPE_SCROLL_INSENSITIVE);
    query.setUpdatableResults(true);
    RowCallbackHandler change =
        row -> {
          row.updateInt("price", 2);
          row.updateRow();
        };
    run(
        transaction(Access.JDBC, ISOLATION_READ_COMMITTED),
        false,
        () -> {
          jdbc.query(query.newPreparedStatementCreator(List.of(id)), change);
          assertThat(cached(Access.JDBC)).isEqualTo(2);
        });
    assertThat(stored()).isNull();
  }

  @Test
  void poolWithItsOwnTypeOfConnectionIsWatched() throws Exception {
    DruidDataSource own = new DruidDataSource();
    own.setUrl(url);
    own.setTestWhileIdle(false);
    try (var druid = (DruidDataSource) first.getBeanFactory().initializeBean(own, "druid")) {
      Items items = Database.mapper(druid);
      run(
          new TransactionTemplate(new DataSourceTransactionManager(druid)),
          false,
          () -> {
            items.setPrice(id, 2);
            assertThat(one.unsynchronized(id, () -> items.price(id))).isEqualTo(2);
          });
      try (Connection connection = druid.getConnection()) {
        connection.setAutoCommit(false);
        setPrice(connection, 3);
        assertThat(one.unsynchronized(id, () -> 3)).isEqualTo(3);
      }
      assertThat(stored()).isNull();
      assertThat(druid.getActiveCount()).isZero();
    }
  }

  @Test
  void statementThatPreparesSpringsConnectionIsNoOtherTransaction() {
    var manager = new DataSourceTransactionManager(pool);
    manager.setEnforceReadOnly(true);
    first.getBeanFactory().initializeBean(manager, "enforcing");
    TransactionTemplate reading = new TransactionTemplate(manager);
    reading.setReadOnly(true);
    until(
        () -> {
          run(reading, true, () -> cached(Access.JDBC));
          return stored() != null;
        });
  }

  @Test
  void poolCanEvictAWatchedConnection() throws Exception {
    try (Connection connection = pool.getConnection()) {
      Connection physical = connection.unwrap(Connection.class);
      pool.evictConnection(connection);
      until(physical::isClosed);
    }
  }

  @Test
  void dirtyReadIsNotCached() throws Exception {
    TransactionTemplate dirty = transaction(Access.JDBC, ISOLATION_READ_UNCOMMITTED);
    run(dirty, true, () -> cached(Access.JDBC));
    assertThat(stored()).isNull();
    one.unsynchronized(id, () -> dirty.execute(status -> price(Access.JDBC)));
    assertThat(stored()).as("in the loader's own transaction").isNull();
  }

  private Item find(Access access) {
    return access == Access.JPA ? entities.find(Item.class, id) : mapper.find(id);
  }

  @ParameterizedTest
  @EnumSource(names = {"JPA", "MYBATIS"})
  void rowThatWasChangedOnlyInMemoryIsNotCached(Access access) {
    TransactionTemplate reading = transaction(access, ISOLATION_DEFAULT);
    reading.setReadOnly(true);
    Callable<Object> read =
        () -> one.unsynchronized(id, () -> find(access).price + find(access).price);
    run(
        reading,
        true,
        () -> {
          find(access).price = 2;
          assertThat(read.call()).isEqualTo(4);
        });
    assertThat(stored()).isNull();
    until(
        () -> {
          String other = id;
          pickKey();
          insertRow();
          run(
              reading,
              true,
              () -> {
                assertThat(
                        access == Access.JPA
                            ? entities.find(Item.class, other)
                            : mapper.find(other))
                    .isNotNull();
                read.call();
              });
          return Integer.valueOf(2).equals(stored());
        });
  }

  @Test
  void editThatIsNeverFlushedIsNotCached() {
    run(
        transaction(Access.JPA, ISOLATION_DEFAULT),
        true,
        () -> {
          setPrice(Access.JPA, 2);
          assertThat(cached(Access.JPA)).isEqualTo(2);
          entities.clear();
        });
    assertThat(stored()).isNull();
  }

  @Test
  void editInALargeSessionIsNotCached() throws Exception {
    jdbc.update(
        IntStream.range(0, 1100)
            .mapToObj(i -> "('%s-%d', 1)".formatted(id, i))
            .collect(Collectors.joining(",", "INSERT INTO item VALUES ", "")));
    inView(
        () -> {
          var all = entities.createNativeQuery("SELECT * FROM item", Item.class).getResultList();
          assertThat(all.size()).isGreaterThan(1000);
          setPrice(Access.JPA, 2);
          return assertThat(cached(Access.JPA)).isEqualTo(2);
        });
    assertThat(stored()).isNull();
  }

  @Test
  void callAmongInterleavedTransactionsMayBelongToEither() throws Exception {
    try (Connection older = pool.getConnection();
        Connection newer = pool.getConnection()) {
      older.setAutoCommit(false);
      newer.setAutoCommit(false);
      setPrice(older, 2);
      one.unsynchronized(id + "unborn", () -> 2);
      one.change(id);
      newer.commit();
      assertThat(threads.submit(() -> cached(Access.JDBC)).get()).isEqualTo(1);
      older.commit();
    }
    assertThat(cache("products").get(id + "unborn")).isNull();
    assertThat(cached(Access.JDBC)).isEqualTo(2);
    until(() -> openChanges("products::" + id) == 0);
  }

  @Test
  void whatASavepointUndoesIsNotCached() {
    commit(
        () -> {
          one.put("products", id + "kept", "row");
          run(
              transaction(PROPAGATION_NESTED),
              false,
              () -> {
                setPrice(Access.JDBC, 2);
                assertThat(cached(Access.JDBC)).isEqualTo(2);
                one.put("products", id + "undone", "row");
              });
        });
    assertThat(stored()).isNull();
    assertThat(cache("products").get(id + "undone")).isNull();
    assertThat(cache("products").get(id + "kept")).isNotNull();
  }

  @Test
  void commitAfterAFailedStatementStoresNothing() {
    commit(
        () -> {
          setPrice(Access.JDBC, 2);
          one.put("products", id, 2);
          assertThatThrownBy(this::insertRow).isInstanceOf(DuplicateKeyException.class);
        });
    assertThat(stored()).isNull();
  }

  @Test
  void resultOfAMethodThatCommitsAfterAFailedStatementIsNotPut() {
    Executable swallowing = () -> assertThatThrownBy(this::insertRow);
    one.saveBy(id, "unsaved", () -> commit(swallowing));
    assertThat(cache("products").get(id)).isNull();
  }

  @Test
  void methodThatCommitsOnItsOwnEvictsBeforeItsCallersTransactionEnds() throws Exception {
    cached(Access.JDBC);
    commit(
        () -> {
          one.changeBy(
              id,
              () ->
                  run(transaction(PROPAGATION_REQUIRES_NEW), true, () -> setPrice(Access.JDBC, 2)));
          assertThat(stored()).isNull();
        });
  }

  @Test
  void putThatWaitsForItsCommitDoesNotOutlastALaterChange() throws Exception {
    commit(
        () -> {
          one.put("products", id, price(Access.JDBC));
          updateElsewhere(2);
        });
    assertThat(cached(Access.JDBC)).isEqualTo(2);
  }

  @Test
  void methodThatCommitsOnItsOwnDoesNotPutOverALaterWriter() throws Exception {
    Runnable overtaken =
        () -> {
          run(transaction(PROPAGATION_REQUIRES_NEW), true, () -> setPrice(Access.JDBC, 2));
          CompletableFuture.runAsync(() -> update(3), threads).join();
        };
    commit(() -> one.saveBy(id, "2", overtaken));
    assertThat(cached(Access.JDBC)).isEqualTo(3);
  }

  enum LatePut {
    ONLY_READS,
    ONLY_READS_IN_A_TRANSACTION,
    ONLY_READS_AND_ITS_CALLER_WRITES,
    READS_AND_THEN_WRITES,
    KEY_FROM_RESULT
  }

  @ParameterizedTest
  @EnumSource
  void putWhoseRowIsOlderThanItsChangeIsStoredUnlessOvertaken(LatePut kind) throws Exception {
    putLate(kind, () -> updateElsewhere(3));
    assertThat(cached(Access.JDBC)).isEqualTo(3);
    cache("products").evict(id);
    until(
        () -> {
          putLate(kind, () -> {});
          return stored() != null;
        });
  }

  private void putLate(LatePut kind, Executable meanwhile) {
    Callable<Integer> method =
        () -> {
          if (kind == LatePut.KEY_FROM_RESULT) {
            commit(() -> setPrice(Access.JDBC, 2));
          }
          int price = price(Access.JDBC);
          assertDoesNotThrow(meanwhile);
          if (kind == LatePut.READS_AND_THEN_WRITES) {
            writeAnotherRow();
          }
          return price;
        };
    switch (kind) {
      case ONLY_READS, READS_AND_THEN_WRITES -> assertDoesNotThrow(() -> one.refresh(id, method));
      case KEY_FROM_RESULT -> assertDoesNotThrow(() -> one.refreshByResult(id, method));
      case ONLY_READS_IN_A_TRANSACTION -> commit(() -> one.refresh(id, method));
      default ->
          commit(
              () -> {
                one.refresh(id, method);
                writeAnotherRow();
              });
    }
  }

  private void writeAnotherRow() {
    jdbc.update("DELETE FROM item WHERE id = 'another'");
  }

  @Test
  void putDoesNotOutlastAnEvictionThroughTheTypedApi() {
    commit(
        () -> {
          one.put("copies", id, 1);
          first.getBean(CacheguardCaches.class).typed("copies").evict(id);
        });
    assertThat(cache("copies").get(id)).isNull();
  }

  @ParameterizedTest
  @EnumSource
  void resultOfAMethodThatRollsBackAndReturnsIsNotPut(Access access) throws Exception {
    TransactionTemplate own = transaction(access, ISOLATION_DEFAULT);
    one.saveBy(id, "2", () -> run(own, false, () -> setPrice(access, 2)));
    assertThat(cached(access)).isEqualTo(1);
  }

  @Test
  void resultOfAMethodThatRollsBackToItsSavepointIsNotPut() throws Exception {
    Runnable undone =
        () -> run(transaction(PROPAGATION_NESTED), false, () -> setPrice(Access.JDBC, 2));
    commit(() -> one.saveBy(id, "2", undone));
    assertThat(cached(Access.JDBC)).isEqualTo(1);
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void loadThatRollsBackIsCachedUnlessItHadWritten(boolean writes) throws Exception {
    Callable<Object> trial =
        () ->
            transaction(Access.JDBC, ISOLATION_DEFAULT)
                .execute(
                    status -> {
                      if (writes) {
                        setPrice(Access.JDBC, 2);
                      }
                      status.setRollbackOnly();
                      return price(Access.JDBC);
                    });
    assertThat(one.unsynchronized(id, trial)).isEqualTo(writes ? 2 : 1);
    assertThat(stored()).isEqualTo(writes ? null : 1);
  }

  @Test
  void callBesideASuspendedTransactionIsNoPartOfIt() {
    run(
        transaction(Access.JDBC, ISOLATION_DEFAULT),
        false,
        () -> run(transaction(PROPAGATION_NOT_SUPPORTED), true, () -> one.put("codes", id, 1)));
    assertThat(cache("codes").get(id, Integer.class)).isOne();
  }

  @Test
  void putAndEarlyEvictionOpenWhenTheirMethodWrites() {
    Runnable write =
        () -> {
          assertThat(openChanges("products::" + id)).isZero();
          setPrice(Access.JDBC, 2);
          assertThat(openChanges("products::" + id)).isOne();
        };
    one.changeAfterEvicting(id, write);
    one.saveBy(id, "row", write);
    assertThat(cache("products").get(id, String.class)).isEqualTo("row");
    assertThatThrownBy(() -> one.saveBy(id, "unsaved", this::insertRow))
        .isInstanceOf(DuplicateKeyException.class);
    assertThat(openChanges("products::" + id)).isZero();
    assertThat(stored()).isNull();
  }

  @Test
  void transactionOfAnotherManagerLeavesTheOuterOneInForce() {
    var other = new DataSourceTransactionManager(first.getBean(DynamicRoutingDataSource.class));
    Executable inner =
        () -> {
          assertThat(cached(Access.JDBC)).isEqualTo(2);
          one.change(id + "other");
        };
    run(
        transaction(Access.JDBC, ISOLATION_DEFAULT),
        false,
        () -> {
          setPrice(Access.JDBC, 2);
          run(new TransactionTemplate(other), true, inner);
          assertThat(openChanges("products::" + id + "other")).isOne();
        });
    assertThat(stored()).isNull();
    assertThat(openChanges("products::" + id + "other")).isZero();
  }

  private void inView(Callable<?> request) throws Exception {
    try (EntityManager session = factory.createEntityManager()) {
      TransactionSynchronizationManager.bindResource(factory, new EntityManagerHolder(session));
      request.call();
    } finally {
      TransactionSynchronizationManager.unbindResource(factory);
    }
  }

  @Test
  void openInViewCachesNeitherAnOldEntityNorOneThatWasChangedInMemory() throws Exception {
    inView(
        () -> {
          price(Access.JPA);
          updateElsewhere(2);
          return assertThat(cached(Access.JPA)).isEqualTo(1);
        });
    assertThat(stored()).isNull();
    Callable<?> edit =
        () -> {
          setPrice(Access.JPA, 3);
          return assertThat(cached(Access.JPA)).isEqualTo(3);
        };
    pickKey();
    insertRow();
    inView(edit);
    assertThat(stored()).isNull();
    inView(() -> one.unsynchronized(id, () -> entities.find(Item.class, id).price *= 100));
    assertThat(stored()).as("what the loader itself makes of an entity").isEqualTo(100);
  }

  @Test
  void requestThatHasCommittedSharesNoLoadFromBeforeThat() throws Exception {
    SlowQuery query = new SlowQuery();
    inView(
        () -> {
          entities.find(Item.class, id);
          Future<Object> other = during(query, () -> one.unsynchronized(id, query));
          update(2);
          assertThat(cached(Access.JDBC)).isEqualTo(2);
          query.result.complete(1);
          return other.get();
        });
  }

  @Test
  void requestThatHasCommittedStillFillsOtherKeys() {
    until(
        () -> {
          inView(
              () -> {
                price(Access.JPA);
                update(2);
                return one.unsynchronized(id + "other", () -> "row");
              });
          return cache("products").get(id + "other") != null;
        });
  }

  @Test
  void storeIsWrittenWhenAHiddenTransactionEnds() throws Exception {
    var codes = new TransactionAwareCacheDecorator(cache("codes"));
    Cache aware = first.getBean(CacheguardCaches.class).guard(codes, "codes");
    String transaction = LocalTxUtil.startTransaction();
    try {
      Database.mapper(first.getBean(DynamicRoutingDataSource.class)).setPrice(id, 2);
      aware.put(id, "code");
    } finally {
      LocalTxUtil.commit(transaction);
    }
    until(() -> redis.exists("codes::" + id) == 1);
  }

  @Test
  void transactionOnAPlainConnectionIsFollowed() throws Exception {
    try (Connection connection = pool.getConnection()) {
      connection.setAutoCommit(false);
      setPrice(connection, 2);
      assertThat(one.unsynchronized(id, () -> 2)).isEqualTo(2);
      connection.rollback();
      assertThat(stored()).isNull();

      setPrice(connection, 3);
      one.put("products", id, 3);
      assertThat(openChanges("products::" + id)).isOne();
      assertThat(stored()).isNull();
      connection.commit();
      assertThat(stored()).isEqualTo(3);
    }
  }

  @Test
  void transactionHiddenBeneathTheDataSourceCachesNothingAndKeepsItsChangesOpen() throws Exception {
    Items routed = Database.mapper(first.getBean(DynamicRoutingDataSource.class));
    String transaction = LocalTxUtil.startTransaction();
    try {
      routed.setPrice(id, 2);
      assertThat(one.unsynchronized(id, () -> routed.price(id))).isEqualTo(2);
      assertThat(stored()).isNull();
      one.change(id);
      assertThat(two.unsynchronized(id, () -> 1)).isEqualTo(1);
      assertThat(stored()).isNull();
    } finally {
      LocalTxUtil.commit(transaction);
    }
    until(() -> openChanges("products::" + id) == 0);
    assertThat(one.unsynchronized(id, () -> routed.price(id))).isEqualTo(2);
    assertThat(stored()).isEqualTo(2);
  }

  @ParameterizedTest
  @ValueSource(strings = {"evict", "evict first", "put"})
  void changeStaysOpenIfItsMethodRunsTheFirstStatementOfAHiddenTransaction(String change)
      throws Exception {
    Items routed = Database.mapper(first.getBean(DynamicRoutingDataSource.class));
    Runnable write = () -> routed.setPrice(id, 2);
    String transaction = LocalTxUtil.startTransaction();
    try {
      switch (change) {
        case "evict" -> one.changeBy(id, write);
        case "put" -> one.saveBy(id, "uncommitted", write);
        default -> one.changeAfterEvicting(id, write);
      }
      assertThat(threads.submit(() -> cached(Access.JDBC)).get()).isEqualTo(1);
    } finally {
      LocalTxUtil.commit(transaction);
    }
    until(() -> openChanges("products::" + id) == 0);
    assertThat(cached(Access.JDBC)).isEqualTo(2);
  }

  @Test
  void waiterDoesNotStarveATransactionThatTakesItsConnectionLate() throws Exception {
    try (HikariDataSource single = new HikariDataSource()) {
      single.setJdbcUrl(url);
      single.setMaximumPoolSize(1);
      var beans = first.getBeanFactory();
      var lazy =
          (DataSource) beans.initializeBean(new LazyConnectionDataSourceProxy(single), "lazy");
      var manager = new DataSourceTransactionManager(lazy);
      var transaction = new TransactionTemplate(manager);
      beans.initializeBean(manager, "lazyTransactions");
      CountDownLatch loading = new CountDownLatch(1);
      Callable<Object> query =
          () -> {
            loading.countDown();
            return new JdbcTemplate(lazy).queryForObject("SELECT 1", int.class);
          };
      Executable read = () -> assertThat(one.unsynchronized(id, query)).isEqualTo(1);
      List<Future<?>> loaders = new ArrayList<>();
      run(
          transaction,
          true,
          () -> {
            new JdbcTemplate(lazy).execute("SELECT 1");
            loaders.add(threads.submit(() -> run(transaction, true, read)));
            loading.await();
            read.execute();
          });
      loaders.get(0).get();
    }
  }

  @Test
  void readersInTransactionsShareOneLoad() throws Exception {
    SlowQuery query = new SlowQuery();
    CountDownLatch begun = new CountDownLatch(8);
    Executable read =
        () -> {
          begun.countDown();
          assertThat(one.unsynchronized(id, query)).isEqualTo(1);
        };
    List<Future<?>> readers = new ArrayList<>();
    for (int i = 0; i < 8; i++) {
      readers.add(threads.submit(() -> commit(read)));
    }
    begun.await();
    until(() -> query.calls.get() > 0);
    query.result.complete(1);
    for (Future<?> reader : readers) {
      reader.get();
    }
    assertThat(query.calls).hasValue(1);
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1, 4})
  void noReadAfterACommitSeesTheOldRow(int readersInTransactions) throws Exception {
    AtomicBoolean done = new AtomicBoolean();
    AtomicInteger reads = new AtomicInteger();
    Executable read =
        () -> {
          price(Access.MYBATIS);
          cached(Access.MYBATIS);
        };
    List<Future<?>> readers = new ArrayList<>();
    for (int i = 0; i < 4; i++) {
      boolean inTransaction = i < readersInTransactions;
      readers.add(
          threads.submit(
              () -> {
                for (; !done.get(); reads.incrementAndGet()) {
                  if (inTransaction) {
                    commit(read);
                  } else {
                    cached(Access.MYBATIS);
                  }
                }
                return null;
              }));
    }
    try {
      for (int price = 2; price < 2 + Integer.getInteger("updates", 30); price++) {
        update(price);
        for (int enough = reads.get() + 8; reads.get() < enough; ) {
          assertThat(readers).noneMatch(Future::isDone);
          Thread.sleep(1);
        }
        assertThat(cached(Access.JDBC)).isEqualTo(price);
      }
    } finally {
      done.set(true);
    }
    for (Future<?> reader : readers) {
      reader.get();
    }
  }
}
