package cacheguard.redis;

import static cacheguard.base.Futures.unwrap;

import java.util.stream.Stream;

/** Tells apart the ways in which a command can fail. */
public record Faults(Connector connector) {
  /** Whether the server replied with an error that begins in one of these ways. */
  public boolean isReply(Throwable error, String... beginnings) {
    String reply = connector.replyIn(unwrap(error));
    return reply != null && Stream.of(beginnings).anyMatch(reply::startsWith);
  }

  public boolean isUnknownCommand(Throwable error) {
    return isReply(error, "ERR unknown command");
  }

  /** No reply came: the connection failed, or the command timed out. A refused login is a reply. */
  public boolean isUnanswered(Throwable error) {
    return connector.isFault(unwrap(error))
        && !isReply(error, "")
        && !isReply(unwrap(error).getCause(), "WRONGPASS", "NOAUTH", "NOPERM", "ERR DB index");
  }

  /** The server refuses writes, but may still be read. */
  public boolean isWriteRefused(Throwable error) {
    return isReply(error, "MISCONF", "NOREPLICAS", "READONLY", "OOM command");
  }

  /** Redis is at fault and not the command, which may succeed later. */
  public boolean isRedisFailure(Throwable error) {
    return isUnanswered(error)
        || isWriteRefused(error)
        || isReply(
            error, "TRYAGAIN", "CLUSTERDOWN", "MASTERDOWN", "LOADING", "BUSY ", "MOVED ", "ASK ");
  }
}
