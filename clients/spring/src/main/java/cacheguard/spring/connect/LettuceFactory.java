package cacheguard.spring.connect;

import cacheguard.base.Bytes;
import cacheguard.base.Threads;
import cacheguard.lettuce.LettuceConnector;
import cacheguard.redis.Connector;
import cacheguard.redis.Tracking;
import cacheguard.spring.reflect.Internals;
import io.lettuce.core.ReadFrom;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.masterreplica.StatefulRedisMasterReplicaConnection;
import java.util.function.Consumer;
import org.springframework.data.redis.connection.RedisStaticMasterReplicaConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.util.Assert;

/** Connects as the factory does, but outside its pool and its shared connection. */
final class LettuceFactory extends LettuceConnector {
  private final LettuceConnectionFactory factory;

  /** With a fixed list of nodes, the factory's client has no address of its own. */
  private final boolean hasFixedNodes;

  private LettuceFactory(LettuceConnectionFactory factory) {
    // Asked for each time, since a factory that is stopped and started makes a new client.
    super(factory::getRequiredNativeClient);
    this.factory = factory;
    hasFixedNodes =
        Internals.OfLettuce.nodesOf(factory) instanceof RedisStaticMasterReplicaConfiguration;
  }

  static Connector of(Object factory) {
    return new LettuceFactory((LettuceConnectionFactory) factory);
  }

  /** Also known while the factory is stopped, when it has no client. */
  @Override
  public boolean isCluster() {
    return factory.isClusterAware();
  }

  @Override
  @SuppressWarnings("unchecked")
  protected StatefulConnection<byte[], byte[]> connect() {
    boolean mayNameReplica =
        hasFixedNodes
            || factory.getClientConfiguration().getReadFrom().isPresent()
                && !factory.isClusterAware()
                && !factory.isRedisSentinelAware();
    if (!mayNameReplica) {
      return super.connect();
    }
    StatefulConnection<byte[], byte[]> connection =
        Internals.OfLettuce.providerOf(factory).getConnection(StatefulConnection.class);
    if (connection instanceof StatefulRedisMasterReplicaConnection<?, ?> replicated) {
      replicated.setReadFrom(ReadFrom.UPSTREAM);
    }
    return connection;
  }

  @Override
  public Tracking tracking(Threads threads, Consumer<Bytes> changed) {
    Assert.state(
        !hasFixedNodes,
        "There can be no local level: Lettuce does not track keys under a static list of primary and replicas");
    return super.tracking(threads, changed);
  }
}
