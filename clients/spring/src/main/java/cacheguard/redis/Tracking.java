package cacheguard.redis;

import java.util.concurrent.CompletableFuture;

/** Reads keys under {@code CLIENT TRACKING}. */
public interface Tracking {
  /**
   * Sends a read whose key is then tracked. Gives null if tracking is down. The caller must already
   * hold a place for the copy, so that a message which overtakes the reply finds it.
   */
  CompletableFuture<Object> read(Request request);

  /** Reports that any key may have changed, and hangs up as {@link Connection#close} does. */
  CompletableFuture<Void> close(boolean forGood);
}
