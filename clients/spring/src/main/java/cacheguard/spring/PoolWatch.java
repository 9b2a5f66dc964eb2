package cacheguard.spring;

import java.time.Duration;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/**
 * Keeps waiters from starving a load of database connections. A caller keeps its connection while
 * it waits, so a load that began without one may find that its own waiters hold the whole pool.
 */
final class PoolWatch {
  private static final Duration PATIENCE = Duration.ofSeconds(1);

  /** When each load that began without a connection did so, by key. */
  private final Map<String, Long> starts = new ConcurrentHashMap<>();

  <T> T during(String key, Supplier<T> load) {
    if (holdsConnection()) {
      return load.get();
    }
    Long start = System.nanoTime();
    starts.put(key, start);
    try {
      return load.get();
    } finally {
      starts.remove(key, start);
    }
  }

  /** How long this thread may wait for the key, or null if its waiting harms no load. */
  Duration longestWait(String key) {
    Long start = starts.get(key);
    if (start == null || !holdsConnection()) {
      return null;
    }
    Duration left = PATIENCE.minusNanos(System.nanoTime() - start);
    return left.isNegative() ? Duration.ZERO : left;
  }

  private static boolean holdsConnection() {
    return TransactionSynchronizationManager.isActualTransactionActive() || OpenInView.hasQueried();
  }
}
