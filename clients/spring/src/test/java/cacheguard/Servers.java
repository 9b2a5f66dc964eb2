package cacheguard;

import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.api.sync.RedisCommands;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.resource.ClientResources;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.Callable;
import org.awaitility.Awaitility;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Timeout;

/** Clients of the servers that clients/servers.py starts. Each test has a cache name of its own. */
@Timeout(120)
abstract class Servers {
  static final String HOST = "127.0.0.1";
  static final ClientResources RESOURCES = ClientResources.create();
  static final Loader<String, String> NEVER =
      key -> {
        throw new AssertionError("Loaded " + key);
      };

  final String name = UUID.randomUUID().toString();
  private final Deque<AutoCloseable> open = new ArrayDeque<>();
  final RedisClient client = standalone();
  final RedisCommands<String, String> redis = client.connect().sync();
  final Cacheguard guard = closing(Cacheguard.on(client).build());
  final GuardedCache<String, String> cache = cacheOf(guard).build();

  static int port(String topology) {
    String port = System.getenv(topology + "_PORT");
    return Integer.parseInt(Objects.requireNonNull(port, "Run this through clients/test"));
  }

  RedisURI uri(String topology) {
    return RedisURI.Builder.redis(HOST, port(topology)).withClientName(name).build();
  }

  RedisClient standalone() {
    return closing(RedisClient.create(RESOURCES, uri("STANDALONE")));
  }

  RedisClusterClient cluster() {
    return closing(RedisClusterClient.create(RESOURCES, uri("CLUSTER")));
  }

  CacheBuilder<String, String> cacheOf(Cacheguard of) {
    return of.<String, String>cache(name, Codec.text())
        .options(options -> options.maxWait(Duration.ofMinutes(1)));
  }

  String stored(String key) {
    return name + "::" + key;
  }

  void awaitWaiter() {
    until(
        () -> redis.clientList().lines().anyMatch(c -> c.contains(name) && c.contains("flags=b")));
  }

  static void until(Callable<Boolean> condition) {
    Awaitility.await()
        .pollInSameThread()
        .pollInterval(Duration.ofMillis(5))
        .atMost(Duration.ofMinutes(1))
        .until(condition);
  }

  <T extends AutoCloseable> T closing(T resource) {
    open.push(resource);
    return resource;
  }

  @AfterEach
  void closeAll() throws Exception {
    for (AutoCloseable resource : open) {
      resource.close();
    }
  }
}
