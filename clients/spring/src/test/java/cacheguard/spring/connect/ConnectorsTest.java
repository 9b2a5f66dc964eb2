package cacheguard.spring.connect;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.stream.Collectors.toMap;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import cacheguard.Cacheguard;
import cacheguard.Filter;
import cacheguard.GuardedCache;
import cacheguard.Load;
import cacheguard.Servers;
import cacheguard.Transaction;
import io.lettuce.core.RedisURI;
import io.lettuce.core.api.sync.RedisCommands;
import io.lettuce.core.cluster.RedisClusterClient;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;
import org.redisson.spring.data.connection.RedissonConnectionFactory;
import org.springframework.dao.DataAccessException;
import org.springframework.data.redis.connection.RedisClusterConfiguration;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.jedis.JedisClientConfiguration;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;

/** Each kind of command, on the clients that the shared suite does not run. */
class ConnectorsTest extends Servers {
  private static final Duration PATIENT = Duration.ofMinutes(1);

  @ParameterizedTest
  @CsvSource({"jedis,STANDALONE", "jedis,CLUSTER", "redisson,STANDALONE", "redisson,CLUSTER"})
  void everyKindOfCallWorks(String client, String topology) {
    Cacheguard on = on(client, topology, PATIENT);
    GuardedCache<String, String> rows = cacheOf(on).build();
    on.checkModule();
    assertThat(rows.get("a", key -> "灯")).isEqualTo(rows.get("a", NEVER)).isEqualTo("灯");
    assertThat(rows.get("none", key -> null)).isEqualTo(rows.get("none", NEVER)).isNull();

    List<String> keys = IntStream.range(0, 30).mapToObj(number -> "row" + number).toList();
    Map<String, String> all = keys.stream().collect(toMap(key -> key, key -> key));
    assertThat(rows.getAll(keys, missing -> all)).isEqualTo(rows.getAll(keys, missing -> null));
    assertThat(on.evictPrefix(stored("row"))).isEqualTo(30);

    Transaction.run(() -> rows.with(options -> options.tags(name)).put("a", "Desk"));
    assertThat(rows.get("a", NEVER)).isEqualTo("Desk");
    on.evictTag(name);
    assertThat(rows.peek("a").hasValue()).isFalse();

    Filter filter = on.filter(name);
    filter.rebuild(0.0001, 100, () -> Stream.of("a"));
    assertThat(rows.withGuard(filter, key -> key).get("b", NEVER)).isNull();
  }

  @ParameterizedTest
  @ValueSource(strings = {"jedis", "redisson"})
  void waitersParkInTheServerAndLeaveConnectionsForTheRest(String client) {
    GuardedCache<String, String> rows = cacheOf(on(client, "STANDALONE", PATIENT)).build();
    List<String> keys = IntStream.range(0, 20).mapToObj(String::valueOf).toList();
    List<Load<String>> loads = keys.stream().map(key -> cache.acquire(key).load()).toList();
    List<CompletableFuture<String>> calls =
        keys.stream()
            .map(key -> rows.getAsync(key, same -> completedFuture("second load")))
            .toList();
    awaitWaiter();
    assertThat(rows.get("other", key -> "Desk")).isEqualTo("Desk");
    loads.forEach(load -> load.fill("Lamp"));
    assertThat(calls).allMatch(call -> call.join().equals("Lamp"));
  }

  @ParameterizedTest
  @ValueSource(strings = {"jedis", "redisson"})
  void aRefusalIsAMistakeAndATimeoutIsAFailureThatIsNotResent(String client) {
    Cacheguard on = on(client, "STANDALONE", Duration.ofSeconds(1));
    GuardedCache<String, String> rows = cacheOf(on).directLoads(1).build();
    redis.rpush(stored("list"), "item");
    assertThatThrownBy(() -> rows.get("list", NEVER))
        .isInstanceOf(DataAccessException.class)
        .hasMessageContaining("WRONGTYPE");

    rows.put("a", "old");
    client("PAUSE", "60000", "WRITE");
    try {
      assertThatThrownBy(() -> rows.put("a", "unknown"))
          .isInstanceOf(DataAccessException.class)
          .hasMessageFindingMatch("Read timed out|after 0 (of \\d+ )?retry attempts");
      assertThat(rows.get("a", key -> "new")).isEqualTo("new");
    } finally {
      client("UNPAUSE");
    }
    until(() -> redis.exists(stored("a")) == 0);
  }

  @ParameterizedTest
  @ValueSource(strings = {"lettuce", "jedis", "redisson"})
  void aClearFollowsAFailoverInACluster(String client) {
    var nodes = Stream.of("SHARD", "TWIN").map(this::node).toList();
    int first = isPrimary(nodes.get(0)) ? 0 : 1;
    RedisCommands<String, String> primary = nodes.get(first);
    RedisCommands<String, String> replica = nodes.get(1 - first);
    primary.set(stored("a"), "old");
    until(() -> primary.waitForReplication(1, 100) == 1);
    Cacheguard on = on(client, "SHARD", PATIENT);
    on.checkModule();

    client(primary, "PAUSE", "60000", "WRITE");
    CompletableFuture<Long> cleared =
        on.evictPrefixAsync(stored("").getBytes(UTF_8), Duration.ZERO);
    try {
      until(() -> primary.clientList().contains("cmd=cache.fence"));
      replica.clusterFailover(false, true); // TAKEOVER, since elections cannot follow each other.
      until(() -> !isPrimary(primary));
    } finally {
      client(primary, "UNPAUSE");
    }
    assertThat(cleared.join()).isEqualTo(1);
    assertThat(replica.exists(stored("a"))).isZero();
  }

  private RedisCommands<String, String> node(String topology) {
    return client.connect(RedisURI.create(HOST, port(topology))).sync();
  }

  private static boolean isPrimary(RedisCommands<String, String> node) {
    return node.info("replication").contains("role:master");
  }

  @Test
  void anotherFactoryIsRefusedByName() {
    assertThatThrownBy(() -> Cacheguard.onFactory(name))
        .isInstanceOf(IllegalArgumentException.class)
        .hasMessageContainingAll("Redisson", "java.lang.String");
  }

  private Cacheguard on(String client, String topology, Duration timeout) {
    String address = HOST + ":" + port(topology);
    boolean isCluster = !topology.equals("STANDALONE");
    RedisConnectionFactory factory;
    if (client.equals("lettuce")) {
      var lettuce = closing(RedisClusterClient.create(RESOURCES, "redis://" + address));
      return closing(Cacheguard.on(lettuce).build());
    } else if (client.equals("jedis")) {
      var how =
          JedisClientConfiguration.builder().clientName(name).readTimeout(timeout).usePooling();
      var jedis =
          isCluster
              ? new JedisConnectionFactory(
                  new RedisClusterConfiguration(List.of(address)), how.build())
              : new JedisConnectionFactory(
                  new RedisStandaloneConfiguration(HOST, port(topology)), how.build());
      jedis.afterPropertiesSet();
      this.<AutoCloseable>closing(jedis::destroy);
      factory = jedis;
    } else {
      Config config = new Config().setNettyThreads(2);
      var servers =
          isCluster
              ? config
                  .useClusterServers()
                  .addNodeAddress("redis://" + address)
                  .setMasterConnectionMinimumIdleSize(1)
              : config
                  .useSingleServer()
                  .setAddress("redis://" + address)
                  .setConnectionMinimumIdleSize(1);
      servers.setClientName(name).setTimeout((int) timeout.toMillis());
      RedissonClient redisson = Redisson.create(config);
      this.<AutoCloseable>closing(redisson::shutdown);
      factory = new RedissonConnectionFactory(redisson);
    }
    return closing(Cacheguard.on(Connectors.of(factory)).build());
  }
}
