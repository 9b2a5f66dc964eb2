package cacheguard.lettuce;

import cacheguard.base.Bytes;
import cacheguard.base.Threads;
import cacheguard.redis.Connection;
import cacheguard.redis.Connector;
import cacheguard.redis.Tracking;
import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisCommandExecutionException;
import io.lettuce.core.RedisException;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.SlotHash;
import io.lettuce.core.codec.ByteArrayCodec;
import java.util.function.Consumer;
import java.util.function.Supplier;

/** Opens connections of the library's own, with the application's client. */
public class LettuceConnector implements Connector {
  private final Supplier<AbstractRedisClient> client;

  protected LettuceConnector(Supplier<AbstractRedisClient> client) {
    this.client = client;
  }

  public static Connector on(Object client) {
    if (client instanceof AbstractRedisClient lettuce) {
      return new LettuceConnector(() -> lettuce);
    }
    throw new IllegalArgumentException(
        "Cacheguard needs Lettuce's RedisClient or RedisClusterClient, not a "
            + client.getClass().getName());
  }

  /** Blocks. */
  protected StatefulConnection<byte[], byte[]> connect() {
    return connectPlainly();
  }

  /** Never through Lettuce's {@code MasterReplica}, which drops push messages. */
  private StatefulConnection<byte[], byte[]> connectPlainly() {
    return client.get() instanceof RedisClusterClient cluster
        ? cluster.connect(ByteArrayCodec.INSTANCE)
        : ((RedisClient) client.get()).connect(ByteArrayCodec.INSTANCE);
  }

  @Override
  public Connection connection(Threads threads) {
    return new Link(client, this::connect, threads);
  }

  @Override
  public Tracking tracking(Threads threads, Consumer<Bytes> changed) {
    return new LettuceTracking(new Link(client, this::connectPlainly, threads), threads, changed);
  }

  @Override
  public boolean isCluster() {
    return client.get() instanceof RedisClusterClient;
  }

  @Override
  public int slotOf(byte[] key) {
    return SlotHash.getSlot(key);
  }

  @Override
  public boolean isFault(Throwable error) {
    return error instanceof RedisException;
  }

  @Override
  public String replyIn(Throwable error) {
    return error instanceof RedisCommandExecutionException
        ? String.valueOf(error.getMessage())
        : null;
  }
}
