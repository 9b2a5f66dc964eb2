package cacheguard.redis;

import cacheguard.base.Bytes;
import cacheguard.base.Threads;
import java.util.function.Consumer;

/** All that the library needs of the application's Redis client, whose settings it keeps. */
public interface Connector {
  /** A service that knows a framework's connection factories. */
  interface Provider {
    Connector connectorFor(Object factory);
  }

  Connection connection(Threads threads);

  /** For how many keys at once callers may wait in the server. */
  default int mostWaits(int wanted) {
    return wanted;
  }

  boolean isCluster();

  int slotOf(byte[] key);

  /** Whether this is the client's exception for a fault of Redis, or for its error reply. */
  boolean isFault(Throwable error);

  /** The server's error reply, if that is what this exception is. Otherwise null. */
  String replyIn(Throwable error);

  /**
   * Tracks keys for local levels.
   *
   * @param changed is told of each key that has changed, and of null when any may have
   * @throws IllegalStateException if the client cannot
   */
  default Tracking tracking(Threads threads, Consumer<Bytes> changed) {
    throw new IllegalStateException("A local level needs Lettuce");
  }
}
