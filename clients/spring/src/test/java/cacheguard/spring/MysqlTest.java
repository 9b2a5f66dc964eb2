package cacheguard.spring;

class MysqlTest extends DatabaseBehaviour {
  MysqlTest() {
    super("jdbc:mariadb://127.0.0.1:%d/test?user=root".formatted(App.port("MYSQL_PORT")));
  }
}
