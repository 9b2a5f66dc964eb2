package cacheguard.driver;

import cacheguard.Cacheguard;
import com.fasterxml.jackson.databind.JsonNode;
import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.ClientOptions;
import io.lettuce.core.ReadFrom;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.SocketOptions;
import io.lettuce.core.SslOptions;
import io.lettuce.core.cluster.ClusterClientOptions;
import io.lettuce.core.cluster.ClusterTopologyRefreshOptions;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.api.sync.RedisClusterCommands;
import io.lettuce.core.protocol.ProtocolVersion;
import io.lettuce.core.resource.ClientResources;
import java.io.File;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import org.springframework.data.redis.connection.RedisClusterConfiguration;
import org.springframework.data.redis.connection.RedisConfiguration;
import org.springframework.data.redis.connection.RedisSentinelConfiguration;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** The application's Redis client: Lettuce's own, or the one in Spring's connection factory. */
final class Client {
  private static final String HOST = "127.0.0.1";

  final String prefix;
  private final JsonNode settings;
  private final String topology;
  private final List<Integer> ports = new ArrayList<>();
  private final Duration timeout;
  private final LettuceConnectionFactory factory;
  private final AbstractRedisClient lettuce;
  private RedisClusterCommands<String, String> plain;

  Client(JsonNode settings, ClientResources resources, boolean spring) {
    this.settings = settings;
    prefix = settings.path("key_prefix").asText("");
    topology = settings.get("topology").asText();
    settings.get("ports").forEach(port -> ports.add(port.asInt()));
    timeout = Duration.ofMillis(settings.path("timeout_ms").asLong(60_000));
    factory = spring ? factory(resources) : null;
    lettuce = spring ? factory.getRequiredNativeClient() : lettuce(resources);
  }

  Cacheguard.Builder cacheguard() {
    return (factory == null ? Cacheguard.on(lettuce) : Cacheguard.onFactory(factory))
        .keyPrefix(prefix);
  }

  synchronized RedisClusterCommands<String, String> plain() {
    if (plain == null) {
      plain =
          lettuce instanceof RedisClusterClient cluster
              ? cluster.connect().sync()
              : ((RedisClient) lettuce).connect().sync();
    }
    return plain;
  }

  void close() {
    if (factory == null) {
      lettuce.shutdown();
    } else {
      factory.destroy();
    }
  }

  private AbstractRedisClient lettuce(ClientResources resources) {
    if (topology.equals("cluster")) {
      RedisClusterClient cluster =
          RedisClusterClient.create(resources, ports.stream().map(this::uri).toList());
      cluster.setOptions((ClusterClientOptions) options());
      return cluster;
    }
    RedisClient client = RedisClient.create(resources, uri(ports.get(0)));
    client.setOptions(options());
    return client;
  }

  private RedisURI uri(int port) {
    RedisURI.Builder uri =
        topology.equals("sentinel")
            ? RedisURI.Builder.sentinel(HOST, port, text("master"))
            : RedisURI.Builder.redis(HOST, port);
    if (text("username") != null) {
      uri.withAuthentication(text("username"), text("password"));
    }
    if (text("name") != null) {
      uri.withClientName(text("name"));
    }
    return uri.withDatabase(settings.path("database").asInt())
        .withSsl(text("tls_ca") != null)
        .withTimeout(timeout)
        .build();
  }

  private LettuceConnectionFactory factory(ClientResources resources) {
    Set<String> nodes = ports.stream().map(port -> HOST + ":" + port).collect(Collectors.toSet());
    RedisConfiguration where =
        switch (topology) {
          case "cluster" -> new RedisClusterConfiguration(nodes);
          case "sentinel" -> new RedisSentinelConfiguration(text("master"), nodes);
          default -> new RedisStandaloneConfiguration(HOST, ports.get(0));
        };
    if (where instanceof RedisConfiguration.WithDatabaseIndex indexed) {
      indexed.setDatabase(settings.path("database").asInt());
    }
    if (text("username") != null && where instanceof RedisConfiguration.WithAuthentication user) {
      user.setUsername(text("username"));
      user.setPassword(text("password"));
    }
    var how = LettuceClientConfiguration.builder();
    how.clientResources(resources).clientOptions(options()).commandTimeout(timeout);
    how.shutdownTimeout(Duration.ZERO);
    if (text("name") != null) {
      how.clientName(text("name"));
    }
    if (text("tls_ca") != null) {
      how.useSsl();
    }
    if (settings.path("read_from_replicas").asBoolean()) {
      how.readFrom(ReadFrom.REPLICA);
    }
    LettuceConnectionFactory made = new LettuceConnectionFactory(where, how.build());
    made.start();
    return made;
  }

  private ClientOptions options() {
    ClientOptions.Builder options =
        topology.equals("cluster")
            ? ClusterClientOptions.builder()
                .topologyRefreshOptions(
                    ClusterTopologyRefreshOptions.builder()
                        .enableAllAdaptiveRefreshTriggers()
                        .adaptiveRefreshTriggersTimeout(Duration.ofSeconds(1))
                        .build())
            : ClientOptions.builder();
    options.socketOptions(SocketOptions.builder().connectTimeout(timeout).build());
    if (text("protocol") != null) {
      options.protocolVersion(ProtocolVersion.valueOf("RESP" + text("protocol")));
    }
    if (text("tls_ca") != null) {
      options.sslOptions(SslOptions.builder().trustManager(new File(text("tls_ca"))).build());
    }
    return options.build();
  }

  private String text(String field) {
    return settings.path(field).asText(null);
  }
}
