package cacheguard.spring.database;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class SqlTest {
  @ParameterizedTest
  @ValueSource(
      strings = {
        "select updated_at, deleted from t;",
        "/* hint */ -- note\n ( SELECT 1 ) UNION (SELECT 2)",
        "SELECT COUNT(*), max (a) FROM t WHERE (a IN (1) OR lower(b) = ?)",
        "WITH a AS (SELECT 1) SELECT * FROM a"
      })
  void queryDoesNotWrite(String sql) {
    assertThat(Sql.mayWrite(sql, false)).isFalse();
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "/* select */ REPLACE t VALUES (1)",
        "WITH a AS (DELETE FROM t RETURNING *) SELECT * FROM a",
        "with a as (select 1) insert into t select * from a",
        "SELECT * FROM t FOR UPDATE",
        "SELECT 1; TRUNCATE t",
        "SELECT restock(?)",
        "select count(*) from shop.\"Restock\" (1)",
        "{call restock(?)}",
        ""
      })
  void anythingElseMay(String sql) {
    assertThat(Sql.mayWrite(sql, false)).isTrue();
  }
}
