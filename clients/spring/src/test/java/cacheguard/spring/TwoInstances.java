package cacheguard.spring;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.api.sync.RedisCommands;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.api.sync.RedisClusterCommands;
import java.time.Duration;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import org.awaitility.Awaitility;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.Timeout;
import org.springframework.context.ConfigurableApplicationContext;

/** Two application contexts that share nothing but Redis, and a third client to look with. */
@Timeout(120)
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
abstract class TwoInstances {
  static final Callable<Object> NO_QUERY =
      () -> {
        throw new AssertionError("the database was queried");
      };

  final boolean cluster;
  final ExecutorService threads = Executors.newCachedThreadPool();
  ConfigurableApplicationContext first;
  ConfigurableApplicationContext second;
  Shop one;
  Shop two;
  RedisClusterCommands<String, String> redis;
  List<RedisCommands<String, String>> nodes;
  String id;
  private AbstractRedisClient client;

  TwoInstances(boolean cluster) {
    this.cluster = cluster;
  }

  @BeforeAll
  void start() {
    first = App.on(cluster, "spring.profiles.active=shop").run();
    second = App.on(cluster, "spring.profiles.active=shop").run();
    one = App.shop(first);
    two = App.shop(second);
    RedisURI uri = RedisURI.create("127.0.0.1", App.port(cluster));
    if (cluster) {
      RedisClusterClient clusterClient = RedisClusterClient.create(uri);
      var connection = clusterClient.connect();
      client = clusterClient;
      redis = connection.sync();
      nodes =
          connection.getPartitions().stream()
              .map(node -> connection.getConnection(node.getNodeId()).sync())
              .toList();
    } else {
      RedisClient plainClient = RedisClient.create(uri);
      client = plainClient;
      nodes = List.of(plainClient.connect().sync());
      redis = nodes.get(0);
    }
  }

  @BeforeEach
  void pickKey() {
    id = UUID.randomUUID().toString();
  }

  @AfterAll
  void stop() {
    threads.shutdownNow();
    first.close();
    second.close();
    client.shutdown();
  }

  /** A counter of INFO, summed over the nodes. */
  long stat(String prefix) {
    return nodes.stream()
        .flatMap(node -> node.info("everything").lines())
        .filter(line -> line.startsWith(prefix))
        .mapToLong(line -> Long.parseLong(line.substring(prefix.length())))
        .sum();
  }

  static void until(Callable<Boolean> condition) {
    Awaitility.await().pollInterval(Duration.ofMillis(5)).atMost(60, SECONDS).until(condition);
  }

  /** A query that runs until the test gives it its result. */
  static final class SlowQuery implements Callable<Object> {
    final AtomicInteger calls = new AtomicInteger();
    final CompletableFuture<Object> result = new CompletableFuture<>();

    @Override
    public Object call() throws Exception {
      calls.incrementAndGet();
      return result.get();
    }
  }

  /** Starts a call on another thread, and returns once it is inside its query. */
  Future<Object> during(SlowQuery query, Callable<Object> call) {
    Future<Object> caller = threads.submit(call);
    until(() -> query.calls.get() == 1);
    return caller;
  }
}
