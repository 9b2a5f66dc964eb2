package cacheguard.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static org.springframework.transaction.TransactionDefinition.ISOLATION_DEFAULT;

import org.junit.jupiter.api.Test;

class PostgresqlTest extends DatabaseBehaviour {
  PostgresqlTest() {
    super(
        "jdbc:postgresql://127.0.0.1:%d/postgres?user=test".formatted(App.port("POSTGRESQL_PORT")));
  }

  @Test
  void whatASelectedFunctionWritesIsNotCachedBeforeTheCommit() {
    jdbc.execute(
        "CREATE OR REPLACE FUNCTION reprice(text) RETURNS int LANGUAGE sql"
            + " AS 'UPDATE item SET price = 2 WHERE id = $1 RETURNING price'");
    run(
        transaction(Access.JDBC, ISOLATION_DEFAULT),
        false,
        () -> {
          jdbc.queryForObject("SELECT reprice(?)", int.class, id);
          assertThat(cached(Access.JDBC)).isEqualTo(2);
        });
    assertThat(stored()).isNull();
  }
}
