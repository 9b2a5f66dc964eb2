package cacheguard;

import cacheguard.internal.Bytes;
import java.time.Duration;
import java.util.List;
import java.util.Locale;

/** The reply to a read. A token means that somebody should load. */
record Answer(Status status, byte[] value, byte[] token, Duration ttl, Long floor) {
  static final Answer ABSENT = of(Status.ABSENT, null);
  static final Answer MISS = of(Status.MISS, null);

  enum Status {
    HIT,
    STALE,
    ABSENT,
    MISS,
    BUSY,
    SHED,
    /** Not the server's: the result of a load in this process. */
    SHARED
  }

  static Answer of(Status status, byte[] value) {
    return new Answer(status, value, null, Duration.ZERO, null);
  }

  /** Of a read with {@code WITHTTL}, and perhaps {@code WITHVERSION}. */
  static Answer parse(Object reply) {
    List<?> parts = (List<?>) reply;
    Object floor = parts.size() > 4 ? parts.get(4) : null;
    return new Answer(
        Status.valueOf(Bytes.text(parts.get(0)).toUpperCase(Locale.ROOT)),
        (byte[]) parts.get(1),
        (byte[]) parts.get(2),
        Duration.ofMillis((Long) parts.get(3)),
        floor == null ? null : Long.valueOf(Bytes.text(floor)));
  }

  /** For one of several callers: a codec may hand its bytes on as the value. */
  Answer copyWithoutToken() {
    return new Answer(status, value == null ? null : value.clone(), null, ttl, floor);
  }

  boolean isFresh() {
    return status == Status.HIT || status == Status.ABSENT;
  }

  boolean isRefusal() {
    return status == Status.BUSY || status == Status.SHED;
  }
}
