package cacheguard.redis;

import cacheguard.base.Bytes;
import cacheguard.base.Throttle;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Remembers which primaries have stopped answering, so that callers who can do without Redis do not
 * each wait for its timeout. A probe in the background finds out when one is back.
 */
public final class Outages {
  private static final Duration BETWEEN_PROBES = Duration.ofMillis(500);

  private final Server server;
  private final Map<String, Throttle> down = new ConcurrentHashMap<>();

  public Outages(Server server) {
    this.server = server;
  }

  public void note(Bytes key, Throwable error) {
    if (server.faults.isUnanswered(error)) {
      down.computeIfAbsent(
          server.connection.nodeOf(key.array()), node -> new Throttle(BETWEEN_PROBES));
    }
  }

  public boolean isDown(Bytes key) {
    if (server.connection.isReconnecting()) {
      return true;
    }
    if (down.isEmpty()) {
      return false;
    }
    String node = server.connection.nodeOf(key.array());
    Throttle probes = down.get(node);
    if (probes != null && probes.allows()) {
      server
          .send(new Request("CACHE.GET", key))
          .whenComplete(
              (reply, error) -> {
                if (!server.faults.isUnanswered(error)) {
                  down.remove(node);
                }
              });
    }
    return probes != null;
  }
}
