package cacheguard.redis;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;

/**
 * A way to the primaries, which connects when it is needed. No method throws or blocks.
 *
 * <p>A reply is null, a {@code byte[]}, a {@code Long} or a list of those, and a map is a list of
 * its keys and values. Its future may complete on an event loop, where nothing may block.
 */
public interface Connection {
  /** Sends a command to the primary that has its key, under the client's timeout. */
  CompletableFuture<Object> send(Request request);

  /**
   * Adds {@code WAIT}, for as much of this time as the client's timeout allows, and sends the
   * command. Nothing else is sent here until it is answered.
   */
  CompletableFuture<Object> park(Request request, Duration wait);

  /** The means to send a command with no key to each primary. */
  CompletableFuture<List<Function<Request, CompletableFuture<Object>>>> primaries();

  /** Names the primary that has this key, as far as is known. */
  default String nodeOf(byte[] key) {
    return "";
  }

  /** Whether the client would only queue a command. */
  default boolean isReconnecting() {
    return false;
  }

  /** Hangs up. The next command connects again, unless this is for good. */
  CompletableFuture<Void> close(boolean forGood);
}
