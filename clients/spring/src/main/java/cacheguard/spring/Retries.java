package cacheguard.spring;

import static java.util.concurrent.CompletableFuture.delayedExecutor;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import cacheguard.internal.Errors;
import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.function.Supplier;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/**
 * The evictions of one cache that Redis has missed. Each is kept once, however often it fails, and
 * a few are tried at a time, so that the cost of an outage does not grow with its length.
 */
final class Retries {
  private static final Log LOG = LogFactory.getLog(Retries.class);
  private static final Duration RETRY_FOR = Duration.ofMinutes(5);
  private static final int MOST_KEPT = 100_000;
  private static final int AT_ONCE = 100;
  private static final Executor AFTER_PAUSE = delayedExecutor(500, MILLISECONDS, Runnable::run);
  private static final Executor WITHOUT_PAUSE = delayedExecutor(0, MILLISECONDS, Runnable::run);

  private record Missed(Object what, Supplier<CompletableFuture<?>> send, long deadline) {}

  private final String cache;
  private final Map<Object, Missed> waiting = new LinkedHashMap<>();
  private boolean running;
  private int madeUpFor;
  private int givenUp;
  private Throwable lastError;

  Retries(String cache) {
    this.cache = cache;
  }

  /** Evictions whose {@code what} is equal must have the same effect. */
  synchronized void add(Object what, Supplier<CompletableFuture<?>> send, Throwable error) {
    if (waiting.size() >= MOST_KEPT && !waiting.containsKey(what)) {
      giveUp(error);
      return;
    }
    waiting.put(what, new Missed(what, send, System.nanoTime() + RETRY_FOR.toNanos()));
    if (!running) {
      running = true;
      AFTER_PAUSE.execute(this::round);
    }
  }

  private void round() {
    List<CompletableFuture<Boolean>> tries = take().stream().map(this::attempt).toList();
    CompletableFuture.allOf(tries.toArray(CompletableFuture<?>[]::new))
        .thenRun(() -> next(tries.stream().anyMatch(CompletableFuture::join)));
  }

  private synchronized List<Missed> take() {
    List<Missed> oldest = waiting.values().stream().limit(AT_ONCE).toList();
    oldest.forEach(missed -> waiting.remove(missed.what()));
    return oldest;
  }

  private CompletableFuture<Boolean> attempt(Missed missed) {
    return Futures.start(missed.send()::get).handle((done, error) -> settle(missed, error));
  }

  /** Says whether the eviction is over. If not it goes last, so that it holds up no other. */
  private synchronized boolean settle(Missed missed, Throwable error) {
    if (error == null) {
      madeUpFor++;
    } else if (Errors.isRedisFailure(error) && System.nanoTime() - missed.deadline() < 0) {
      waiting.putIfAbsent(missed.what(), missed);
      return false;
    } else {
      giveUp(error);
    }
    return true;
  }

  private void giveUp(Throwable error) {
    givenUp++;
    lastError = Futures.unwrap(error);
  }

  private synchronized void next(boolean progressed) {
    running = !waiting.isEmpty();
    if (running && progressed) {
      WITHOUT_PAUSE.execute(this::round);
      return;
    }
    if (madeUpFor > 0) {
      LOG.info("Cache '%s' has made up for %d evictions that failed".formatted(cache, madeUpFor));
    }
    if (givenUp > 0) {
      LOG.error(
          "Cache '%s' gives up %d evictions, and may serve old values".formatted(cache, givenUp),
          lastError);
    }
    madeUpFor = 0;
    givenUp = 0;
    if (running) {
      AFTER_PAUSE.execute(this::round);
    }
  }
}
