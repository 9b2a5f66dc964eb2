package cacheguard.spring;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.ScriptOutputType;
import io.lettuce.core.api.sync.RedisCommands;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.api.sync.RedisClusterCommands;
import java.sql.SQLException;
import java.time.Duration;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.awaitility.Awaitility;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.Timeout;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.core.task.VirtualThreadTaskExecutor;

/** Two application contexts that share nothing but Redis, and a third client to look with. */
@Timeout(120)
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
abstract class TwoInstances {
  static final Callable<Object> NO_QUERY =
      () -> {
        throw new AssertionError("the database was queried");
      };

  static final SQLException DOWN = new SQLException("the database is down");

  final boolean cluster;
  final ExecutorService threads = newThreads();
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

  /** Virtual threads, where the JDK has them. */
  private static ExecutorService newThreads() {
    return Runtime.version().feature() < 21
        ? Executors.newCachedThreadPool()
        : Executors.newCachedThreadPool(new VirtualThreadTaskExecutor().getVirtualThreadFactory());
  }

  int port() {
    return App.port(cluster);
  }

  ConfigurableApplicationContext instance() {
    return App.on(cluster, port(), "spring.profiles.active=shop").run();
  }

  @BeforeAll
  void start() {
    first = instance();
    second = instance();
    one = App.shop(first);
    two = App.shop(second);
    RedisURI uri = RedisURI.create("127.0.0.1", port());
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

  /** How often the nodes have run a command. */
  long calls(String command) {
    return nodes.stream().mapToLong(node -> calls(node, command)).sum();
  }

  static long calls(RedisCommands<String, String> node, String command) {
    Matcher count =
        Pattern.compile("(?i)cmdstat_" + command + ":calls=(\\d+)")
            .matcher(node.info("commandstats"));
    return count.find() ? Long.parseLong(count.group(1)) : 0;
  }

  /** How many changes are open on a key of the standalone server. */
  long openChanges(String key) {
    String script =
        "local all = redis.call('CACHE.INSPECT', KEYS[1]) or {} "
            + "for i = 1, #all, 2 do if all[i] == 'open' then return all[i + 1] end end return 0";
    return redis.<Long>eval(script, ScriptOutputType.INTEGER, key);
  }

  void untilSomeoneWaits() {
    until(() -> stat("blocked_clients:") > 0);
  }

  Cache cache(String name) {
    return first.getBean(CacheManager.class).getCache(name);
  }

  void makeStale(String cache) {
    cache(cache).put(id, "old");
    until(() -> cache(cache).get(id) == null);
  }

  static Callable<Object> throwing(Exception exception) {
    return () -> {
      throw exception;
    };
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
