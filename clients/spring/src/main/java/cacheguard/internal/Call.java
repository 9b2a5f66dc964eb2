package cacheguard.internal;

import io.lettuce.core.RedisCommandTimeoutException;
import io.lettuce.core.RedisException;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.protocol.AsyncCommand;
import io.lettuce.core.protocol.Command;
import io.netty.buffer.ByteBuf;
import io.netty.util.Timeout;
import java.time.Duration;
import java.util.concurrent.TimeUnit;

/** One sending of a request, and its reply. It completes on Lettuce's event loop. */
final class Call extends AsyncCommand<byte[], byte[], Object> {
  private final Reply reply;
  private volatile boolean written;

  Call(Request request) {
    this(request, new Reply());
  }

  private Call(Request request, Reply reply) {
    super(new Command<>(request.verb, reply, request.args));
    this.reply = reply;
  }

  /** Sends it under the connection's timeout. */
  Call sendOn(StatefulConnection<byte[], byte[]> connection) {
    try {
      // Unless told to, Lettuce times out only the commands of its blocking API.
      if (!connection.getOptions().getTimeoutOptions().isTimeoutCommands()) {
        expireAfter(connection.getTimeout(), connection);
      }
      connection.dispatch(this);
    } catch (RuntimeException e) {
      completeExceptionally(Errors.ofRedis(e));
    }
    return this;
  }

  void expireAfter(Duration time, StatefulConnection<?, ?> connection) {
    if (time.isZero()) {
      return;
    }
    Timeout timeout =
        connection
            .getResources()
            .timer()
            .newTimeout(
                expired ->
                    completeExceptionally(
                        new RedisCommandTimeoutException(getType() + " timed out after " + time)),
                time.toNanos(),
                TimeUnit.NANOSECONDS);
    whenComplete((result, error) -> timeout.cancel());
  }

  boolean wasRedirected() {
    return reply.redirected;
  }

  /** Lettuce writes each unanswered command again when it reconnects. */
  @Override
  public void encode(ByteBuf buffer) {
    reply.restart();
    if (getType() == Verb.WBINCRBY) {
      if (written && !reply.redirected) {
        completeExceptionally(
            new RedisException("The connection broke: the increment may or may not have counted"));
        // Lettuce already expects a reply in this place.
        new Command<>(Verb.PING, reply).encode(buffer);
        return;
      }
      written = true;
      reply.redirected = false;
    }
    super.encode(buffer);
  }
}
