package cacheguard.commands;

import cacheguard.base.Bytes;
import cacheguard.redis.Request;
import java.time.Duration;
import java.util.List;

/**
 * A value to store, or null for the null marker, and how. The ttl and the jitter are each a time,
 * the server's word for something else, or null for the server's default.
 */
public record Payload(
    byte[] value, Object ttl, Object jitter, Duration stale, Long version, List<byte[]> tags) {
  public Payload withVersion(Long number) {
    return new Payload(value, ttl, jitter, stale, number, tags);
  }

  /** The caller may add a condition. */
  public Request request(Bytes key) {
    String verb =
        value == null ? "CACHE.SETNULL" : stale == null ? "CACHE.SETJITTER" : "CACHE.LOGICALSET";
    Request request = new Request(verb, key).add(value).add(ttl).add(jitter);
    request.add("STALE", value == null ? null : stale).add("VERSION", version);
    if (!tags.isEmpty()) {
      request.add("TAGS", tags.size());
      tags.forEach(request::add);
    }
    return request;
  }
}
