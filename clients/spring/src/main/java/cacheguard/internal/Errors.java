package cacheguard.internal;

import io.lettuce.core.RedisCommandExecutionException;
import io.lettuce.core.RedisException;
import java.util.concurrent.CompletionException;
import java.util.stream.Stream;

/** Tells apart the ways in which a command can fail. */
public final class Errors {
  private Errors() {}

  /** The error itself, out of a future's wrapping. */
  public static Throwable unwrap(Throwable error) {
    return error instanceof CompletionException && error.getCause() != null
        ? unwrap(error.getCause())
        : error;
  }

  /** Lettuce also fails commands with I/O errors, and by cancelling them. */
  public static RedisException ofRedis(Throwable error) {
    Throwable cause = unwrap(error);
    return cause instanceof RedisException known ? known : new RedisException(cause);
  }

  /** Whether the server replied with an error that begins in one of these ways. */
  public static boolean isReply(Throwable error, String... beginnings) {
    return unwrap(error) instanceof RedisCommandExecutionException reply
        && Stream.of(beginnings).anyMatch(String.valueOf(reply.getMessage())::startsWith);
  }

  public static boolean isUnknownCommand(Throwable error) {
    return isReply(error, "ERR unknown command");
  }

  /** No reply came: the connection failed, or the command timed out. A refused login is a reply. */
  public static boolean isUnanswered(Throwable error) {
    return unwrap(error) instanceof RedisException failure
        && !isReply(failure, "")
        && !isReply(failure.getCause(), "WRONGPASS", "NOAUTH", "NOPERM", "ERR DB index");
  }

  /** The server refuses writes, but may still be read. */
  public static boolean isWriteRefused(Throwable error) {
    return isReply(error, "MISCONF", "NOREPLICAS", "READONLY", "OOM command");
  }

  /** Redis is at fault and not the command, which may succeed later. */
  public static boolean isRedisFailure(Throwable error) {
    return isUnanswered(error)
        || isWriteRefused(error)
        || isReply(
            error, "TRYAGAIN", "CLUSTERDOWN", "MASTERDOWN", "LOADING", "BUSY ", "MOVED ", "ASK ");
  }
}
