package cacheguard;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lettuce.core.ClientOptions;
import io.lettuce.core.KillArgs;
import io.lettuce.core.ReadFrom;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisCommandTimeoutException;
import io.lettuce.core.RedisURI;
import io.lettuce.core.TimeoutOptions;
import io.lettuce.core.api.sync.RedisCommands;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.SlotHash;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;
import org.springframework.data.redis.connection.RedisConfiguration;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.RedisStaticMasterReplicaConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** The options of Lettuce and of Spring's factory that other clients do not have. */
class LettuceTest extends Servers {
  @Test
  void aFactoryMayBeStoppedAndStarted() {
    var factory = factory(new RedisStandaloneConfiguration(HOST, port("STANDALONE")), null);
    Cacheguard onFactory = closing(Cacheguard.onFactory(factory).build());
    GuardedCache<String, String> local = cacheOf(onFactory).local(10).build();
    local.put("a", "old");
    assertThat(local.get("a", NEVER)).isEqualTo("old");
    local.acquire("held");
    onFactory.disconnect();
    factory.stop();
    assertThat(redis.exists(stored("held"))).isZero();
    redis.set(stored("a"), "new");
    factory.start();
    assertThat(local.get("a", NEVER)).isEqualTo("new");
  }

  @Test
  void aStoppedFactoryFailsTheFutureOfABatch() {
    var factory = factory(new RedisStandaloneConfiguration(HOST, port("STANDALONE")), null);
    Cacheguard onFactory = closing(Cacheguard.onFactory(factory).build());
    GuardedCache<String, String> stopped = cacheOf(onFactory).build();
    onFactory.disconnect();
    factory.stop();
    var rows = stopped.getAllAsync(List.of("a", "b"), keys -> completedFuture(Map.of()));
    assertThatThrownBy(rows::join).hasCauseInstanceOf(IllegalStateException.class);
  }

  @Test
  void aStaticListOfNodesIsReadFromItsPrimary() {
    var nodes = new RedisStaticMasterReplicaConfiguration(HOST, port("STANDALONE"));
    // There is no replica, so a command that honoured this would fail.
    Cacheguard onList = closing(Cacheguard.onFactory(factory(nodes, ReadFrom.REPLICA)).build());
    waitsInTheServer(cacheOf(onList).build());
    assertThat(onList.evictPrefix(name)).isEqualTo(1);
    assertThatThrownBy(() -> cacheOf(onList).local(10).build()).hasMessageContaining("static list");
  }

  @Test
  void aWaitOutlastsAFixedTimeout() {
    var fixed = TimeoutOptions.enabled(Duration.ofSeconds(2));
    GuardedCache<String, String> hasty = cacheWith(ClientOptions.builder().timeoutOptions(fixed));
    Duration longer = Duration.ofMillis(2200);
    cache.with(options -> options.lockTtl(longer).maxLoad(Duration.ofMillis(1))).acquire("a");
    assertThat(hasty.get("a", key -> "Lamp")).isEqualTo("Lamp");
  }

  @Test
  void theTimeoutHoldsWhereLettuceAppliesItOnlyToBlockingCommands() {
    RedisURI uri = uri("STANDALONE");
    uri.setTimeout(Duration.ofSeconds(1));
    RedisClient untimed = closing(RedisClient.create(RESOURCES, uri));
    untimed.setOptions(ClientOptions.builder().timeoutOptions(TimeoutOptions.create()).build());
    GuardedCache<String, String> hasty = cacheOf(closing(Cacheguard.on(untimed).build())).build();
    until(() -> hasty.putAsync("a", "Lamp").exceptionally(slow -> false).join());
    client("PAUSE", "60000", "WRITE");
    try {
      assertThatThrownBy(() -> hasty.put("a", "Desk"))
          .isInstanceOf(RedisCommandTimeoutException.class);
    } finally {
      client("UNPAUSE");
    }
  }

  @Test
  void theTimeoutHoldsWhileTheApplicationBlocksTheEventLoop() {
    var fixed = TimeoutOptions.enabled(Duration.ofSeconds(1));
    GuardedCache<String, String> hasty = cacheWith(ClientOptions.builder().timeoutOptions(fixed));
    until(() -> hasty.putAsync("a", "Lamp").exceptionally(slow -> false).join());
    Semaphore unblocked = new Semaphore(0);
    Runnable block =
        () -> {
          if (Thread.currentThread().getName().contains("EventLoop")) {
            unblocked.acquireUninterruptibly();
          }
        };
    try {
      until(
          () -> {
            hasty.putAsync("a", "Lamp").thenRun(block);
            return unblocked.hasQueuedThreads();
          });
      assertThatThrownBy(() -> hasty.putAsync("a", "Desk").get(20, TimeUnit.SECONDS))
          .hasCauseInstanceOf(RedisCommandTimeoutException.class);
    } finally {
      unblocked.release(Integer.MAX_VALUE);
    }
  }

  @Test
  void aClientThatDoesNotReconnectGetsANewConnection() {
    GuardedCache<String, String> once = cacheWith(ClientOptions.builder().autoReconnect(false));
    once.put("a", "Lamp");
    killOthers(redis);
    until(() -> once.peekAsync("a").handle((found, error) -> error == null).join());
  }

  @Test
  void aLocalCopyGoesWhenItsClusterNodeDisconnects() {
    RedisClusterClient cluster = cluster();
    AtomicInteger localHits = new AtomicInteger();
    Listener counter =
        new Listener() {
          @Override
          public void hit(String of, Hit kind) {
            localHits.addAndGet(kind == Hit.LOCAL ? 1 : 0);
          }
        };
    GuardedCache<String, String> local =
        cacheOf(closing(Cacheguard.on(cluster).listener(counter).build()))
            .local(10)
            .localMaxAge(Duration.ofHours(1))
            .build();
    var admin = cluster.connect();
    RedisURI owner = admin.getPartitions().getMasterBySlot(SlotHash.getSlot(stored("a"))).getUri();
    var node = admin.getConnection(owner.getHost(), owner.getPort()).sync();
    for (String value : new String[] {"first", "second", "third"}) {
      node.set(stored("a"), value);
      until(() -> local.get("a", NEVER).equals(value));
      localHits.set(0);
      until(() -> local.get("a", NEVER).equals(value) && localHits.get() > 0);
      killOthers(node);
    }
  }

  private void waitsInTheServer(GuardedCache<String, String> waiter) {
    Load<String> load = cache.acquire("a").load();
    CompletableFuture<String> call = waiter.getAsync("a", key -> completedFuture("second load"));
    awaitWaiter();
    load.fill("Lamp");
    assertThat(call.join()).isEqualTo("Lamp");
  }

  private GuardedCache<String, String> cacheWith(ClientOptions.Builder options) {
    RedisClient changed = standalone();
    changed.setOptions(options.build());
    return cacheOf(closing(Cacheguard.on(changed).build())).build();
  }

  private LettuceConnectionFactory factory(RedisConfiguration where, ReadFrom readFrom) {
    var how = LettuceClientConfiguration.builder().clientResources(RESOURCES).clientName(name);
    var factory =
        new LettuceConnectionFactory(
            where, (readFrom == null ? how : how.readFrom(readFrom)).build());
    factory.start();
    AutoCloseable destroy = factory::destroy;
    closing(destroy);
    return factory;
  }

  /** Breaks this test's connections, but for the one given. */
  private void killOthers(RedisCommands<String, String> on) {
    on.clientList()
        .lines()
        .filter(line -> line.contains(name))
        .map(line -> Long.parseLong(line.substring("id=".length(), line.indexOf(' '))))
        .forEach(id -> on.clientKill(KillArgs.Builder.id(id).skipme()));
  }
}
