package cacheguard.commands;

import cacheguard.base.Bytes;
import java.time.Duration;
import java.util.List;
import java.util.Locale;

/**
 * The reply to a read. A token means that somebody should load.
 *
 * @param isUnstored whether the value comes from a load whose fill was not stored as fresh
 */
public record Answer(
    Status status, byte[] value, byte[] token, Duration ttl, Long floor, boolean isUnstored) {
  public static final Answer MISS = of(Status.MISS, null);
  public static final Answer BUSY = refusal(Status.BUSY, Duration.ofSeconds(1));

  public enum Status {
    HIT,
    STALE,
    ABSENT,
    MISS,
    BUSY,
    SHED,
    /** Not the server's: the result of a load in this process. */
    SHARED
  }

  public static Answer of(Status status, byte[] value) {
    return new Answer(status, value, null, Duration.ZERO, null, false);
  }

  public static Answer shared(byte[] value, boolean isStored) {
    return new Answer(Status.SHARED, value, null, Duration.ZERO, null, !isStored);
  }

  public static Answer refusal(Status status, Duration retryAfter) {
    return new Answer(status, null, null, retryAfter, null, false);
  }

  /** Of a read with {@code WITHTTL}, and perhaps {@code WITHVERSION}. */
  public static Answer parse(Object reply, boolean wasParked) {
    List<?> parts = (List<?>) reply;
    Object floor = parts.size() > 4 ? parts.get(4) : null;
    long ttl = (Long) parts.get(3);
    return new Answer(
        Status.valueOf(Bytes.text(parts.get(0)).toUpperCase(Locale.ROOT)),
        (byte[]) parts.get(1),
        (byte[]) parts.get(2),
        Duration.ofMillis(ttl),
        floor == null ? null : Long.valueOf(Bytes.text(floor)),
        wasParked && ttl == 0);
  }

  /** For one of several callers: a codec may hand its bytes on as the value. */
  public Answer copy() {
    return new Answer(status, value == null ? null : value.clone(), token, ttl, floor, isUnstored);
  }

  /** Whether it is a null marker with no end, as that of a deletion which has yet to be flushed. */
  public boolean isDeleted() {
    return status == Status.ABSENT && ttl.isNegative();
  }

  public boolean isFresh() {
    return status == Status.HIT || status == Status.ABSENT;
  }
}
