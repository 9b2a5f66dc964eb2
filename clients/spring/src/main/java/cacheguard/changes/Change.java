package cacheguard.changes;

import cacheguard.base.Bytes;
import cacheguard.commands.Payload;
import cacheguard.commands.Read;
import cacheguard.redis.Request;
import java.math.BigDecimal;
import java.time.Duration;

/**
 * An invalidation, or a put.
 *
 * @param put what to store, or null for an invalidation
 * @param id of the open change that this one closes, or null
 * @param lag how long before that opened the put's row was read, or null
 */
public record Change(
    Subject subject,
    Payload put,
    Duration stale,
    Duration again,
    Long version,
    String id,
    Duration lag) {
  public Change(
      Subject subject, Payload put, Duration stale, Duration again, Long version, String id) {
    this(subject, put, stale, again, version, id, null);
  }

  public enum Kind {
    KEY,
    TAG,
    /** The keys that begin so, and the tag of that name, whose mark stands for them all. */
    PREFIX
  }

  /** What is changed. */
  public record Subject(Kind kind, Bytes name) {
    /** Whether this group may have the key in it. Nobody here can tell which keys carry a tag. */
    boolean mayHave(Bytes key) {
      return kind == Kind.TAG || key.startsWith(name);
    }
  }

  public static Change put(Bytes key, Payload write) {
    return new Change(new Subject(Kind.KEY, key), write, null, null, write.version(), null);
  }

  /** Whether this invalidation of a group takes in the value of an earlier put. */
  boolean removes(Change earlier) {
    return earlier.put != null
        && (subject.kind == Kind.PREFIX && earlier.subject.name.startsWith(subject.name)
            || earlier.put.tags().stream().map(Bytes::new).anyMatch(subject.name::equals));
  }

  Change closing(String openId) {
    return new Change(subject, put, stale, again, version, openId);
  }

  /** A put whose row was read this long before its change opened. */
  Change lagging(Duration age) {
    return put == null || age.toNanos() > Read.LONGEST_LAG
        ? withoutValue()
        : new Change(subject, put, stale, again, version, id, age.isNegative() ? null : age);
  }

  /** What is safe to send at any later time. A value never is. */
  Change withoutValue() {
    return put == null ? this : new Change(subject, null, stale, again, version, id);
  }

  /** Its value and its version never came to be. */
  Change rolledBack() {
    return new Change(subject, null, stale, null, null, id);
  }

  /** One invalidation that does the work of this one and of a later one. */
  Change and(Change later) {
    return new Change(
        subject,
        null,
        stale == null || later.stale == null
            ? null
            : stale.compareTo(later.stale) < 0 ? stale : later.stale,
        greater(again, later.again),
        greater(version, later.version),
        later.id == null ? id : later.id);
  }

  /** What a transaction closes with, if it makes this change and then a later one. */
  Change followedBy(Change later) {
    Long highest = greater(version, later.version);
    boolean isBelow = later.version != null && later.version < highest;
    return later.put == null || isBelow
        ? and(later)
        : new Change(subject, later.put, null, null, highest, null);
  }

  private static <T extends Comparable<T>> T greater(T one, T other) {
    return one == null || other != null && other.compareTo(one) > 0 ? other : one;
  }

  Request opening(String openId, Duration time) {
    return invalidation().add("OPEN", openId).add(time);
  }

  Request request() {
    Request request =
        put == null
            ? invalidation().add("AGAIN", again).add("VERSION", version)
            : put.withVersion(version).request(subject.name);
    request.add("CLOSE", id).add("LAG", exactLag()).add("WITHMARK");
    return put != null && id == null ? request.once() : request;
  }

  /** Rounded up to milliseconds, it would take in the same writer's previous put. */
  private String exactLag() {
    return lag == null ? null : BigDecimal.valueOf(lag.toNanos(), 6).toPlainString() + "ms";
  }

  private Request invalidation() {
    String verb = subject.kind == Kind.KEY ? "CACHE.INVALIDATE" : "CACHE.INVALIDATETAG";
    return new Request(verb, subject.name).add("STALE", stale);
  }
}
