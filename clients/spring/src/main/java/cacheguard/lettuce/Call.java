package cacheguard.lettuce;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import cacheguard.base.Futures;
import cacheguard.redis.Request;
import io.lettuce.core.RedisCommandTimeoutException;
import io.lettuce.core.RedisException;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.protocol.AsyncCommand;
import io.lettuce.core.protocol.Command;
import io.lettuce.core.protocol.CommandArgs;
import io.lettuce.core.protocol.CommandType;
import io.lettuce.core.protocol.ProtocolKeyword;
import io.netty.buffer.ByteBuf;
import io.netty.util.Timeout;
import io.netty.util.TimerTask;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;

/** One sending of a request, and its reply. It completes on Lettuce's event loop. */
final class Call extends AsyncCommand<byte[], byte[], Object> {
  /** Lettuce asks for {@code name()} before 6.5, and for {@code toString()} since. */
  private record Keyword(String name) implements ProtocolKeyword {
    @Override
    public byte[] getBytes() {
      return name.getBytes(StandardCharsets.US_ASCII);
    }

    @Override
    public String toString() {
      return name;
    }
  }

  private final Reply reply;
  private final boolean once;
  private volatile boolean written;

  Call(Request request) {
    this(request, new Reply());
  }

  private Call(Request request, Reply reply) {
    super(new Command<>(new Keyword(request.verb), reply, arguments(request)));
    this.reply = reply;
    this.once = request.isOnce();
  }

  private static CommandArgs<byte[], byte[]> arguments(Request request) {
    CommandArgs<byte[], byte[]> arguments = new CommandArgs<>(ByteArrayCodec.INSTANCE);
    if (request.key != null) {
      arguments.addKey(request.key);
    }
    request.arguments.forEach(arguments::add);
    return arguments;
  }

  /** Lettuce also fails commands with I/O errors, and by cancelling them. */
  static RuntimeException fault(Throwable error) {
    Throwable cause = Futures.unwrap(error);
    // Being closed, or a connection factory that has not been started, is no fault of Redis.
    return cause instanceof RedisException || cause.getClass() == IllegalStateException.class
        ? (RuntimeException) cause
        : new RedisException(cause);
  }

  Call sendOn(StatefulConnection<byte[], byte[]> connection) {
    // Unless told to, Lettuce times out only the commands of its blocking API.
    if (!connection.getOptions().getTimeoutOptions().isTimeoutCommands()) {
      expireAfter(connection.getTimeout(), connection);
    }
    sendAll(List.of(this), connection);
    return this;
  }

  /** Sends them in one write. */
  static void sendAll(List<Call> calls, StatefulConnection<byte[], byte[]> connection) {
    try {
      if (calls.size() == 1) {
        connection.dispatch(calls.get(0));
      } else if (!calls.isEmpty()) {
        connection.dispatch(calls);
      }
    } catch (RuntimeException e) {
      RuntimeException fault = e instanceof RedisException ? e : new RedisException(e);
      calls.forEach(call -> call.completeExceptionally(fault));
    }
  }

  /** The time that the application's settings give this command. */
  Duration timeoutOn(StatefulConnection<?, ?> connection) {
    var options = connection.getOptions().getTimeoutOptions();
    return options.isTimeoutCommands() && !options.isApplyConnectionTimeout()
        ? Duration.of(
            options.getSource().getTimeout(this), options.getSource().getTimeUnit().toChronoUnit())
        : connection.getTimeout();
  }

  void expireAfter(Duration time, StatefulConnection<?, ?> connection) {
    if (time.isZero() || time.isNegative()) {
      return;
    }
    TimerTask expire =
        expired ->
            completeExceptionally(
                new RedisCommandTimeoutException(getType() + " timed out after " + time));
    try {
      Timeout timeout =
          connection.getResources().timer().newTimeout(expire, time.toNanos(), NANOSECONDS);
      whenComplete((result, error) -> timeout.cancel());
    } catch (RuntimeException timerStopped) {
      completeExceptionally(new RedisException(timerStopped));
    }
  }

  boolean wasRedirected() {
    return reply.redirected;
  }

  /** Lettuce writes each unanswered command again when it reconnects. */
  @Override
  public void encode(ByteBuf buffer) {
    reply.restart();
    if (once) {
      if (written && !reply.redirected) {
        completeExceptionally(
            new RedisException("The connection broke: the write may or may not have been made"));
        // Lettuce already expects a reply in this place.
        new Command<>(CommandType.PING, reply).encode(buffer);
        return;
      }
      written = true;
      reply.redirected = false;
    }
    super.encode(buffer);
  }
}
