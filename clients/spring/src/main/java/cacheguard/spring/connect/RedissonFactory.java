package cacheguard.spring.connect;

import cacheguard.base.Threads;
import cacheguard.redis.Connection;
import cacheguard.redis.Connector;
import cacheguard.redis.Request;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.Supplier;
import org.redisson.Redisson;
import org.redisson.client.codec.ByteArrayCodec;
import org.redisson.client.protocol.RedisCommand;
import org.redisson.client.protocol.decoder.MultiDecoder;
import org.redisson.command.CommandAsyncExecutor;
import org.redisson.connection.MasterSlaveEntry;
import org.springframework.dao.InvalidDataAccessApiUsageException;
import org.springframework.data.redis.connection.RedisConnection;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.util.function.SingletonSupplier;

/**
 * Uses the factory's Redisson itself, since its connections refuse commands that they don't know.
 */
final class RedissonFactory extends PooledFactory {
  private static final MultiDecoder<Object> LISTS = (parts, state) -> parts;

  private final Supplier<Redisson> redisson;

  private RedissonFactory(RedisConnectionFactory factory) {
    redisson =
        SingletonSupplier.of(
            () -> {
              try (RedisConnection connection = factory.getConnection()) {
                return (Redisson) connection.getNativeConnection();
              }
            });
  }

  static Connector of(Object factory) {
    return new RedissonFactory((RedisConnectionFactory) factory);
  }

  private CommandAsyncExecutor executor() {
    return redisson.get().getCommandExecutor();
  }

  @Override
  public boolean isCluster() {
    return redisson.get().getConfig().isClusterConfig();
  }

  @Override
  Duration timeout() {
    return Duration.ofMillis(executor().getServiceManager().getConfig().getTimeout());
  }

  @Override
  public Connection connection(Threads threads) {
    return new Borrower() {
      @Override
      CompletableFuture<Object> borrowFor(Request request) {
        return sendTo(null, request);
      }

      @Override
      public CompletableFuture<List<Function<Request, CompletableFuture<Object>>>> primaries() {
        List<Function<Request, CompletableFuture<Object>>> senders = new ArrayList<>();
        for (MasterSlaveEntry node : executor().getConnectionManager().getEntrySet()) {
          senders.add(request -> sendTo(node, request));
        }
        return CompletableFuture.completedFuture(senders);
      }

      @Override
      public String nodeOf(byte[] key) {
        MasterSlaveEntry node = executor().getConnectionManager().getEntry(slotOf(key));
        return node == null ? "" : String.valueOf(node.getClient().getAddr());
      }
    };
  }

  /** With no node it goes by the key. */
  private CompletableFuture<Object> sendTo(MasterSlaveEntry node, Request request) {
    RedisCommand<Object> command =
        new RedisCommand<>(request.verb, LISTS) {
          /** Else Redisson sends it again after a timeout. */
          @Override
          public boolean isNoRetry() {
            return true;
          }
        };
    Object[] arguments = List.of(arguments(request)).toArray();
    byte[] key = request.key == null ? new byte[] {0} : request.key;
    var reply =
        node == null
            ? executor().writeAsync(key, ByteArrayCodec.INSTANCE, command, arguments)
            : executor().writeAsync(node, ByteArrayCodec.INSTANCE, command, arguments);
    return reply
        .toCompletableFuture()
        .handle(
            (value, error) -> {
              if (error == null) {
                return plain(value);
              }
              // Redisson repeats what a demoted node refuses, until it closes that node's client.
              if (node != null && !executor().getConnectionManager().getEntrySet().contains(node)) {
                throw new InvalidDataAccessApiUsageException(
                    "READONLY It is no primary now", error);
              }
              throw fault(error);
            });
  }
}
