package cacheguard.commands;

import cacheguard.base.Bytes;
import cacheguard.redis.Request;
import java.time.Duration;

/**
 * All that shapes a locking read. Callers whose reads are equal can share one.
 *
 * @param isDirect whether it is never sent: the process itself lets one caller load at a time
 */
public record Read(
    Bytes key,
    boolean servesStale,
    Duration early,
    Duration lockTtl,
    Bytes filter,
    Bytes item,
    boolean isDirect) {
  /** The oldest view that the server can fence, in nanoseconds. */
  public static final long LONGEST_LAG = Duration.ofHours(1).toNanos();

  public static Read plain(Bytes key) {
    return new Read(key, false, null, null, null, null, false);
  }

  public static Read direct(Bytes key) {
    return new Read(key, false, null, null, null, null, true);
  }

  /** The server must not take a reader for older than it is, so its lag is rounded down. */
  Request request(boolean guarded, String batch, long lagNanos) {
    String verb = guarded ? "CACHE.BLOOMGET" : servesStale ? "CACHE.LOGICALGET" : "CACHE.GETLOCK";
    Request request = new Request(verb, key);
    if (guarded) {
      request.add(filter).add(item);
    }
    long lag = Math.min(lagNanos, LONGEST_LAG) / 1_000_000;
    request.add(lockTtl).add("EARLY", early).add("WITHTTL");
    request.add(guarded && servesStale ? "LOGICAL" : null);
    return request.add("WITHVERSION").add("BATCH", batch).add("LAG", lag > 0 ? lag + "ms" : null);
  }
}
