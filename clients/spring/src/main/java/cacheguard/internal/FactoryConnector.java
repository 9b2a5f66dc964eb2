package cacheguard.internal;

import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.ReadFrom;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.codec.RedisCodec;
import io.lettuce.core.masterreplica.StatefulRedisMasterReplicaConnection;
import java.lang.reflect.Method;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.data.redis.connection.RedisStaticMasterReplicaConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionProvider;
import org.springframework.util.ReflectionUtils;

/** Connects as a Spring connection factory does, but outside its pool and its shared connection. */
public record FactoryConnector(LettuceConnectionFactory factory) implements Connector {
  /** Asked for each time, since a factory that is stopped and started makes a new client. */
  @Override
  public AbstractRedisClient client() {
    return factory.getRequiredNativeClient();
  }

  /** Also known while the factory is stopped, when it has no client. */
  @Override
  public boolean isCluster() {
    return factory.isClusterAware();
  }

  @Override
  @SuppressWarnings("unchecked")
  public StatefulConnection<byte[], byte[]> connect() {
    boolean mayNameReplica =
        !canConnectPlainly()
            || factory.getClientConfiguration().getReadFrom().isPresent()
                && !factory.isClusterAware()
                && !factory.isRedisSentinelAware();
    if (!mayNameReplica) {
      return connectPlainly();
    }
    // Lettuce has to find the primary. Only this protected method knows the nodes' settings.
    Method create =
        ReflectionUtils.findMethod(
            LettuceConnectionFactory.class,
            "doCreateConnectionProvider",
            AbstractRedisClient.class,
            RedisCodec.class);
    ReflectionUtils.makeAccessible(create);
    LettuceConnectionProvider provider =
        (LettuceConnectionProvider)
            ReflectionUtils.invokeMethod(create, factory, client(), ByteArrayCodec.INSTANCE);
    StatefulConnection<byte[], byte[]> connection =
        provider.getConnection(StatefulConnection.class);
    if (connection instanceof StatefulRedisMasterReplicaConnection<?, ?> replicated) {
      replicated.setReadFrom(ReadFrom.UPSTREAM);
    }
    return connection;
  }

  /** With a fixed list of nodes, the factory's client has no address of its own. */
  @Override
  public boolean canConnectPlainly() {
    return !(new DirectFieldAccessor(factory).getPropertyValue("configuration")
        instanceof RedisStaticMasterReplicaConfiguration);
  }
}
