package cacheguard.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static org.springframework.transaction.TransactionDefinition.ISOLATION_REPEATABLE_READ;
import static org.springframework.transaction.TransactionDefinition.PROPAGATION_NESTED;

import io.r2dbc.spi.ConnectionFactories;
import io.r2dbc.spi.ConnectionFactory;
import java.util.function.Consumer;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.springframework.r2dbc.connection.R2dbcTransactionManager;
import org.springframework.r2dbc.core.DatabaseClient;
import org.springframework.transaction.reactive.TransactionalOperator;
import org.springframework.transaction.support.DefaultTransactionDefinition;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/** R2DBC's transactions, on PostgreSQL. */
class ReactiveTransactionTest extends TwoInstances {
  private final ConnectionFactory connections =
      ConnectionFactories.get(
          "r2dbc:postgresql://test@127.0.0.1:%d/postgres".formatted(App.port("POSTGRESQL_PORT")));
  private final DatabaseClient database = DatabaseClient.create(connections);
  private final R2dbcTransactionManager manager = new R2dbcTransactionManager(connections);

  ReactiveTransactionTest() {
    super(false);
  }

  @BeforeAll
  void createTable() {
    first.getBeanFactory().initializeBean(manager, "transactions");
    database.sql("CREATE TABLE IF NOT EXISTS label (id text, name text)").then().block();
  }

  @BeforeEach
  void insertRow() {
    database.sql("INSERT INTO label VALUES ($1, 'old')").bind(0, id).then().block();
  }

  private Mono<String> query() {
    var select = database.sql("SELECT name FROM label WHERE id = $1").bind(0, id);
    return select.map(row -> row.get(0, String.class)).one();
  }

  private Mono<String> cached() {
    return one.unsynchronizedMono(id, query());
  }

  private Mono<Void> write() {
    return database.sql("UPDATE label SET name = 'new' WHERE id = $1").bind(0, id).then();
  }

  private TransactionalOperator transaction(Consumer<DefaultTransactionDefinition> settings) {
    var definition = new DefaultTransactionDefinition();
    settings.accept(definition);
    return TransactionalOperator.create(manager, definition);
  }

  private static <T> Mono<T> rolledBack(TransactionalOperator transaction, Mono<T> work) {
    return transaction.execute(status -> work.doOnNext(row -> status.setRollbackOnly())).single();
  }

  /** Runs outside the subscriber's transaction. */
  private static <T> Mono<T> elsewhere(Mono<T> work) {
    return Mono.fromCallable(work::block).subscribeOn(Schedulers.boundedElastic());
  }

  @Test
  void rowThatWasWrittenIsCachedOnlyAfterItsCommit() {
    TransactionalOperator usual = transaction(settings -> {});
    assertThat(rolledBack(usual, write().then(cached())).block()).isEqualTo("new");
    assertThat(cache("products").get(id)).isNull();

    TransactionalOperator nested = transaction(it -> it.setPropagationBehavior(PROPAGATION_NESTED));
    assertThat(usual.transactional(rolledBack(nested, write().then(cached()))).block())
        .isEqualTo("new");
    assertThat(cache("products").get(id)).isNull();

    until(
        () -> {
          usual.transactional(write().then(cached())).block();
          return "new".equals(cache("products").get(id, String.class));
        });
  }

  @Test
  void readOnlyTransactionIsFencedFromItsStart() {
    TransactionalOperator reading =
        transaction(
            settings -> {
              settings.setReadOnly(true);
              settings.setIsolationLevel(ISOLATION_REPEATABLE_READ);
            });
    Mono<String> overtaken = query().then(elsewhere(two.changeMono(id, write()))).then(cached());
    assertThat(reading.transactional(overtaken).block()).isEqualTo("old");
    assertThat(cache("products").get(id)).isNull();
    until(
        () -> {
          rolledBack(reading, cached()).block();
          return "new".equals(cache("products").get(id, String.class));
        });
  }

  @Test
  void evictionFollowsTheCommit() {
    cached().block();
    Mono<String> reads =
        one.changeMono(id, write())
            .then(elsewhere(cached()))
            .flatMap(others -> cached().map(own -> others + " " + own));
    assertThat(transaction(settings -> {}).transactional(reads).block()).isEqualTo("old new");
    assertThat(cached().block()).isEqualTo("new");
  }
}
