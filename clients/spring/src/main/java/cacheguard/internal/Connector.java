package cacheguard.internal;

import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisClient;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.codec.ByteArrayCodec;

/** Opens connections to the primaries, with the application's client and all of its settings. */
public interface Connector {
  AbstractRedisClient client();

  default boolean isCluster() {
    return client() instanceof RedisClusterClient;
  }

  /** Blocks. */
  default StatefulConnection<byte[], byte[]> connect() {
    return connectPlainly();
  }

  /** The same, but never through Lettuce's {@code MasterReplica}, which drops push messages. */
  default StatefulConnection<byte[], byte[]> connectPlainly() {
    return client() instanceof RedisClusterClient cluster
        ? cluster.connect(ByteArrayCodec.INSTANCE)
        : ((RedisClient) client()).connect(ByteArrayCodec.INSTANCE);
  }

  default boolean canConnectPlainly() {
    return true;
  }
}
