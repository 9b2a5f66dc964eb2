package cacheguard.base;

import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicInteger;
import org.slf4j.LoggerFactory;

/**
 * Runs tasks one at a time and in order, on the threads that bring them. Unlike a lock it blocks no
 * thread, and a task that causes another is not interrupted by it.
 */
public final class Serial implements Executor {
  private final Queue<Runnable> tasks = new ConcurrentLinkedQueue<>();
  private final AtomicInteger count = new AtomicInteger();

  @Override
  public void execute(Runnable task) {
    tasks.add(task);
    if (count.getAndIncrement() == 0) {
      do {
        try {
          tasks.remove().run();
        } catch (RuntimeException | Error e) {
          LoggerFactory.getLogger(Serial.class).error("Cacheguard has met a bug", e);
        }
      } while (count.decrementAndGet() > 0);
    }
  }
}
