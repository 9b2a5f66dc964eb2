package cacheguard.spring;

class PostgresqlTest extends DatabaseBehaviour {
  PostgresqlTest() {
    super(
        "jdbc:postgresql://127.0.0.1:%d/postgres?user=test".formatted(App.port("POSTGRESQL_PORT")));
  }
}
