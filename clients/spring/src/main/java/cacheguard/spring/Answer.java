package cacheguard.spring;

import static java.nio.charset.StandardCharsets.US_ASCII;

import java.time.Duration;
import java.util.List;
import java.util.Locale;

/** The reply to a read with {@code WITHTTL}. A token means that this caller should load. */
record Answer(Status status, byte[] value, byte[] token, Duration ttl) {

  enum Status {
    HIT,
    STALE,
    ABSENT,
    MISS,
    BUSY,
    SHED
  }

  static Answer of(List<Object> reply) {
    String status = new String((byte[]) reply.get(0), US_ASCII);
    return new Answer(
        Status.valueOf(status.toUpperCase(Locale.ROOT)),
        (byte[]) reply.get(1),
        (byte[]) reply.get(2),
        Duration.ofMillis((Long) reply.get(3)));
  }
}
