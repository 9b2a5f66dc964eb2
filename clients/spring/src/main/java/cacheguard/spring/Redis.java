package cacheguard.spring;

import static java.nio.charset.StandardCharsets.US_ASCII;

import io.lettuce.core.KeyScanCursor;
import io.lettuce.core.RedisFuture;
import io.lettuce.core.ScanArgs;
import io.lettuce.core.ScanCursor;
import io.lettuce.core.cluster.api.async.RedisClusterAsyncCommands;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.output.NestedMultiOutput;
import io.lettuce.core.protocol.CommandArgs;
import io.lettuce.core.protocol.ProtocolKeyword;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.function.Function;
import org.springframework.dao.DataAccessException;
import org.springframework.data.redis.RedisSystemException;
import org.springframework.data.redis.connection.lettuce.LettuceConnection;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceExceptionConverter;

/**
 * Sends the module's commands over the application's own Lettuce connection.
 *
 * <p>The futures complete on Lettuce's event loop, where nothing may block.
 */
final class Redis {
  enum Command implements ProtocolKeyword {
    GET,
    GETLOCK,
    LOGICALGET,
    SETJITTER,
    LOGICALSET,
    SETNULL,
    UNLOCK,
    INVALIDATE;

    private final byte[] bytes = toString().getBytes(US_ASCII);

    @Override
    public byte[] getBytes() {
      return bytes;
    }

    @Override
    public String toString() {
      return "CACHE." + name();
    }
  }

  private final LettuceConnectionFactory factory;
  private final Executor connector;

  Redis(LettuceConnectionFactory factory, Executor executor) {
    this.factory = factory;
    // Opening or closing a connection that is not the shared one blocks.
    this.connector = factory.getShareNativeConnection() ? Runnable::run : executor;
  }

  /** Null arguments are left out. A reply that is no array comes back as a list of one. */
  CompletableFuture<List<Object>> call(Command command, byte[] key, List<?> arguments) {
    CommandArgs<byte[], byte[]> args = new CommandArgs<>(ByteArrayCodec.INSTANCE).addKey(key);
    for (Object argument : arguments) {
      if (argument instanceof byte[] bytes) {
        args.add(bytes);
      } else if (argument instanceof Duration duration) {
        args.add(duration.toMillis() + "ms");
      } else if (argument != null) {
        args.add((String) argument);
      }
    }
    // Spring's own execute() would keep only the last element of the reply.
    return send(
        redis -> redis.dispatch(command, new NestedMultiOutput<>(ByteArrayCodec.INSTANCE), args));
  }

  /** Removes every key with this prefix, from every node, and says whether there was one. */
  boolean removeAll(String prefix) {
    String pattern = prefix.replaceAll("[\\\\*?\\[\\]]", "\\\\$0") + "*";
    ScanArgs args = ScanArgs.Builder.matches(pattern).limit(1000);
    boolean found = false;
    for (ScanCursor cursor = ScanCursor.INITIAL; !cursor.isFinished(); ) {
      ScanCursor from = cursor;
      KeyScanCursor<byte[]> page = await(send(redis -> redis.scan(from, args)));
      if (!page.getKeys().isEmpty()) {
        await(send(redis -> redis.unlink(page.getKeys().toArray(byte[][]::new))));
        found = true;
      }
      cursor = page;
    }
    return found;
  }

  static <T> T await(CompletableFuture<T> future) {
    try {
      return future.get();
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new RedisSystemException("Interrupted while waiting for the cache", e);
    } catch (ExecutionException e) {
      throw e.getCause() instanceof RuntimeException cause ? cause : translate(e.getCause());
    }
  }

  private <T> CompletableFuture<T> send(
      Function<RedisClusterAsyncCommands<byte[], byte[]>, RedisFuture<T>> command) {
    return CompletableFuture.supplyAsync(
            () -> (LettuceConnection) factory.getConnection(), connector)
        .thenCompose(
            connection ->
                CompletableFuture.completedFuture(connection.getNativeConnection())
                    .thenCompose(command)
                    .whenComplete((reply, error) -> connector.execute(connection::close)))
        .exceptionallyCompose(error -> CompletableFuture.failedFuture(translate(error.getCause())));
  }

  private static DataAccessException translate(Throwable error) {
    DataAccessException known =
        error instanceof Exception e ? new LettuceExceptionConverter().convert(e) : null;
    return known != null ? known : new RedisSystemException(error.toString(), error);
  }
}
