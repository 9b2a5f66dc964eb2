package cacheguard.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lettuce.core.ReadFrom;
import io.lettuce.core.RedisClient;
import io.micrometer.core.instrument.MeterRegistry;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.ExtendWith;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.support.GenericApplicationContext;
import org.springframework.dao.DataAccessException;
import org.springframework.data.redis.connection.RedisStaticMasterReplicaConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.test.util.ReflectionTestUtils;

/** Outages, replicas, and what Actuator shows. */
@Timeout(180)
@ExtendWith(OutputCaptureExtension.class)
class OperationsTest {
  private static final String TIMEOUT = "spring.data.redis.timeout=2s";

  private static String health(ConfigurableApplicationContext app) throws Exception {
    Object indicator = app.getBean("cacheguardHealthIndicator");
    return ReflectionTestUtils.invokeMethod(indicator, "health").toString();
  }

  @Test
  void evictionThatRedisMissesAtTheCommitIsLoggedAndMadeUpFor(CapturedOutput log) throws Exception {
    try (Server server = new Server(true);
        var app =
            App.on(false, server.port, TIMEOUT, "cacheguard.caches.feeds.when-redis-fails=load")
                .properties("logging.level.cacheguard=warn")
                .initializers(App.customizer(builder -> builder.transactionAware()))
                .run()) {
      Shop shop = App.shop(app);
      shop.save("1", "old");
      TransactionTest.commit(
          () -> {
            shop.change("1");
            server.stop();
            return null;
          });
      assertThat(log).contains("could not open a change");

      assertThatThrownBy(() -> shop.unsynchronized("2", TwoInstances.NO_QUERY))
          .isInstanceOf(DataAccessException.class);
      assertThat(shop.feed("2", () -> "direct")).isEqualTo("direct");

      server.start();
      TwoInstances.until(
          () -> {
            try {
              return shop.product("1", () -> "new").equals("new");
            } catch (DataAccessException notBackYet) {
              return false;
            }
          });
    }
  }

  @Test
  void rowFromASnapshotThatACrashHasOutdatedIsNeverServed() throws Exception {
    try (Server server = new Server(true);
        RedisClient client = RedisClient.create("redis://127.0.0.1:" + server.port);
        var app = App.on(false, server.port, "cacheguard.caches.near.local-size=10").run()) {
      var redis = client.connect().sync();
      Shop shop = App.shop(app);
      shop.inBoth("1", () -> "old");
      shop.read("near", "1", () -> "old");
      shop.read("near", "2", () -> null);
      shop.product("2", () -> "old");
      redis.save();
      server.crash();
      server.start();
      TwoInstances.until(() -> "new".equals(shop.read("near", "3", () -> "new")));
      assertThat(redis.exists("products::1", "copies::1", "near::1", "products::2")).isEqualTo(4);

      assertThat(shop.inBoth("1", () -> "new")).isEqualTo("new");
      assertThat(shop.read("near", "1", () -> "new")).isEqualTo("new");
      assertThat(shop.read("near", "2", () -> "new")).isEqualTo("new");
      redis.configSet("min-replicas-to-write", "1");
      assertThatThrownBy(() -> shop.product("2", TwoInstances.NO_QUERY))
          .hasStackTraceContaining("NOREPLICAS");
    }
  }

  @Test
  void evictionThatRedisRefusesIsThrownAndMadeUpFor() throws Exception {
    try (Server server = new Server(true);
        RedisClient client = RedisClient.create("redis://127.0.0.1:" + server.port);
        var app = App.on(false, server.port).run()) {
      var redis = client.connect().sync();
      Shop shop = App.shop(app);
      for (int i = 0; i < 5; i++) {
        shop.save("" + i, "old");
      }
      redis.configSet("min-replicas-to-write", "1");
      for (int i = 0; i < 10; i++) {
        String id = "" + i % 5;
        assertThatThrownBy(() -> shop.change(id)).isInstanceOf(DataAccessException.class);
      }
      redis.configSet("min-replicas-to-write", "0");
      TwoInstances.until(() -> redis.dbsize() == 0);
    }
  }

  @Test
  void applicationStartsWithoutRedisAndIsDownOnceThatProvesToLackTheModule() throws Exception {
    try (Server bare = new Server(false)) {
      bare.stop();
      try (var app = App.on(false, bare.port, TIMEOUT).run()) {
        assertThat(health(app)).startsWith("UNKNOWN");
        bare.start();
        TwoInstances.until(() -> health(app).startsWith("DOWN"));
        assertThat(health(app)).contains("does not have the Cacheguard module");
      }
    }
  }

  @Test
  void clearingScansThePrimaryWhenReadsGoToReplicas() throws Exception {
    try (Server primary = new Server(true, "--repl-diskless-sync-delay", "0");
        Server replica = new Server(true, "--replicaof", "127.0.0.1", "" + primary.port);
        RedisClient client = RedisClient.create("redis://127.0.0.1:" + replica.port)) {
      var onReplica = client.connect().sync();
      TwoInstances.until(() -> onReplica.info().contains("master_link_status:up"));
      var nodes = new RedisStaticMasterReplicaConfiguration("127.0.0.1", replica.port);
      nodes.addNode("127.0.0.1", primary.port);
      var reads = LettuceClientConfiguration.builder().readFrom(ReadFrom.REPLICA).build();
      try (var app =
          App.on(false, primary.port)
              .initializers(
                  (GenericApplicationContext context) ->
                      context.registerBean(
                          LettuceConnectionFactory.class,
                          () -> new LettuceConnectionFactory(nodes, reads)))
              .run()) {
        App.shop(app).save("1", "old");
        App.shop(app).changeAll();
        assertThat(App.shop(app).product("1", () -> "new")).isEqualTo("new");
        assertThat(TwoInstances.calls(onReplica, "scan")).isZero();
      }
    }
  }

  @Test
  void actuatorMeasuresEveryCacheThatAnAnnotationNames() throws Exception {
    try (var app = App.on(false, "spring.cache.cache-names=feeds").run()) {
      String id = "measured" + System.nanoTime();
      for (int i = 0; i < 3; i++) {
        App.shop(app).unsynchronized(id, () -> "row");
      }
      App.shop(app).change(id);
      MeterRegistry meters = app.getBean(MeterRegistry.class);
      assertThat(count(meters, "cache.gets", "result", "hit")).isEqualTo(2);
      assertThat(count(meters, "cache.gets", "result", "miss")).isEqualTo(1);
      assertThat(count(meters, "cache.puts", "cache.manager", "cacheManager")).isEqualTo(1);
      assertThat(count(meters, "cache.removals")).isEqualTo(1);
      assertThat(count(meters, "cacheguard.hits", "kind", "fresh")).isEqualTo(2);
      assertThat(count(meters, "cacheguard.loads", "ending", "fill")).isEqualTo(1);
      assertThat(health(app)).startsWith("UP");
    }
  }

  private static double count(MeterRegistry meters, String name, String... tags) {
    var meter = meters.get(name).tag("cache", "products").tags(tags).meter();
    return meter.measure().iterator().next().getValue();
  }
}
