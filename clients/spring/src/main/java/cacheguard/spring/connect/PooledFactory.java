package cacheguard.spring.connect;

import static java.nio.charset.StandardCharsets.UTF_8;

import cacheguard.base.Futures;
import cacheguard.redis.Connection;
import cacheguard.redis.Connector;
import cacheguard.redis.Request;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import org.springframework.dao.DataAccessException;
import org.springframework.dao.InvalidDataAccessApiUsageException;
import org.springframework.data.redis.RedisConnectionFailureException;
import org.springframework.data.redis.connection.ClusterSlotHashUtil;

/** For a client whose commands each borrow a connection from the application's pool. */
abstract class PooledFactory implements Connector {
  /** A parked read cannot be called back, so closing has to sit it out. */
  private static final Duration LONGEST_WAIT = Duration.ofSeconds(1);

  private static final Duration LATEST_REPLY = Duration.ofSeconds(3);

  abstract Duration timeout();

  @Override
  public int slotOf(byte[] key) {
    return ClusterSlotHashUtil.calculateSlot(key);
  }

  @Override
  public boolean isFault(Throwable error) {
    return error instanceof DataAccessException;
  }

  @Override
  public String replyIn(Throwable error) {
    return error instanceof InvalidDataAccessApiUsageException ? error.getMessage() : null;
  }

  /** Neither client has one class for all error replies, but each begins with the server's code. */
  static RuntimeException fault(Throwable thrown) {
    Throwable error = Futures.unwrap(thrown);
    if (error instanceof DataAccessException || error.getClass() == IllegalStateException.class) {
      return (RuntimeException) error;
    }
    String message = String.valueOf(error.getMessage());
    return message.matches("(?s)[A-Z]{3,} .*")
        ? new InvalidDataAccessApiUsageException(message, error)
        : new RedisConnectionFailureException(message, error);
  }

  static byte[][] arguments(Request request) {
    return Stream.concat(Stream.ofNullable(request.key), request.arguments.stream())
        .toArray(byte[][]::new);
  }

  /** A reply in the form that {@link Connection} promises. */
  static Object plain(Object reply) {
    if (!(reply instanceof List<?> items)) {
      return reply instanceof String text ? text.getBytes(UTF_8) : reply;
    }
    List<Object> flat = new ArrayList<>(items.size());
    for (Object item : items) {
      if (item instanceof Map.Entry<?, ?> pair) {
        Collections.addAll(flat, plain(pair.getKey()), plain(pair.getValue()));
      } else {
        flat.add(plain(item));
      }
    }
    return flat;
  }

  /** Owns no connection, and so has only a wait to end. */
  abstract class Borrower implements Connection {
    private volatile CompletableFuture<Object> parked = CompletableFuture.completedFuture(null);
    private volatile boolean closed;

    abstract CompletableFuture<Object> borrowFor(Request request);

    @Override
    public CompletableFuture<Object> send(Request request) {
      try {
        if (closed) {
          throw new IllegalStateException("Cacheguard is closed");
        }
        return borrowFor(request);
      } catch (RuntimeException e) {
        return CompletableFuture.failedFuture(fault(e));
      }
    }

    @Override
    public CompletableFuture<Object> park(Request request, Duration wait) {
      Duration half = timeout().isZero() ? wait : timeout().dividedBy(2);
      Duration time = Collections.min(List.of(wait, half, LONGEST_WAIT));
      // Redisson leaves the command of a broken connection to its timeout, which may be long.
      return parked =
          send(request.add("WAIT", time))
              .orTimeout(time.plus(LATEST_REPLY).toMillis(), TimeUnit.MILLISECONDS)
              .exceptionallyCompose(error -> CompletableFuture.failedFuture(fault(error)));
    }

    @Override
    public CompletableFuture<Void> close(boolean forGood) {
      closed |= forGood;
      return Futures.settled(List.of(parked));
    }
  }
}
