package cacheguard;

import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.ScanArgs;
import io.lettuce.core.ScanIterator;
import io.lettuce.core.api.sync.RedisCommands;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.codec.StringCodec;
import io.lettuce.core.output.StatusOutput;
import io.lettuce.core.protocol.CommandArgs;
import io.lettuce.core.protocol.CommandType;
import io.lettuce.core.resource.ClientResources;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Objects;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.stream.Collectors;
import org.awaitility.Awaitility;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Timeout;

/** Clients of the servers that clients/servers.py starts. Each test has a cache name of its own. */
@Timeout(120)
public abstract class Servers {
  protected static final String HOST = "127.0.0.1";
  protected static final ClientResources RESOURCES = ClientResources.create();
  protected static final Loader<String, String> NEVER =
      key -> {
        throw new AssertionError("Loaded " + key);
      };

  protected final String name = UUID.randomUUID().toString();
  private final Deque<AutoCloseable> open = new ArrayDeque<>();
  protected final RedisClient client = standalone();
  protected final RedisCommands<String, String> redis = client.connect().sync();
  protected final Cacheguard guard = closing(Cacheguard.on(client).build());
  protected final GuardedCache<String, String> cache = cacheOf(guard).build();

  protected static int port(String topology) {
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

  protected CacheBuilder<String, String> cacheOf(Cacheguard of) {
    return of.<String, String>cache(name, Codec.text())
        .options(options -> options.maxWait(Duration.ofMinutes(1)));
  }

  protected String stored(String key) {
    return name + "::" + key;
  }

  /** By SCAN, as the signature of Lettuce's keys differs between Boot's versions. */
  protected Set<String> storedKeys() {
    return ScanIterator.scan(redis, ScanArgs.Builder.matches(stored("*")).limit(1000)).stream()
        .collect(Collectors.toSet());
  }

  protected void awaitWaiter() {
    until(
        () -> redis.clientList().lines().anyMatch(c -> c.contains(name) && c.contains("flags=b")));
  }

  protected static void until(Callable<Boolean> condition) {
    Awaitility.await()
        .pollInSameThread()
        .pollInterval(Duration.ofMillis(5))
        .atMost(Duration.ofMinutes(1))
        .until(condition);
  }

  protected <T extends AutoCloseable> T closing(T resource) {
    open.push(resource);
    return resource;
  }

  protected void client(String... words) {
    client(redis, words);
  }

  protected static void client(RedisCommands<String, String> node, String... words) {
    node.dispatch(
        CommandType.CLIENT,
        new StatusOutput<>(StringCodec.UTF8),
        new CommandArgs<>(StringCodec.UTF8).addValues(words));
  }

  @AfterEach
  void closeAll() throws Exception {
    for (AutoCloseable resource : open) {
      resource.close();
    }
  }
}
