package cacheguard.base;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.ForkJoinWorkerThread;
import java.util.concurrent.Future;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;

/** The library's threads. All are daemons, and start when they are first needed. */
public final class Threads implements AutoCloseable {
  private static final long FIRST_PAUSE = 5_000_000;
  private static final long LONGEST_PAUSE = 100_000_000;
  private static final AtomicInteger COUNT = new AtomicInteger();

  private final ClassLoader classLoader = Thread.currentThread().getContextClassLoader();
  private final ScheduledThreadPoolExecutor timer =
      new ScheduledThreadPoolExecutor(1, task -> adopt(new Thread(task), "timer"));
  // Loaders may use other caches, so a bounded pool could deadlock. Idle threads end.
  private final ExecutorService blocking =
      Executors.newCachedThreadPool(task -> adopt(new Thread(task), "loader"));
  private final ExecutorService replies =
      new ForkJoinPool(
          Math.max(4, Runtime.getRuntime().availableProcessors()),
          pool -> adopt(new ForkJoinWorkerThread(pool) {}, "reply"),
          null,
          true);
  private final Executor loaders;

  /** {@code loaders} is the application's executor, or null. */
  public Threads(Executor loaders) {
    this.loaders = loaders == null ? blocking : loaders;
    timer.setRemoveOnCancelPolicy(true);
    timer.setExecuteExistingDelayedTasksAfterShutdownPolicy(false);
  }

  /** For the library's own work that blocks. */
  public void block(Runnable task) {
    run(blocking, task);
  }

  /** For starting a loader, which may block. */
  public void load(Runnable task) {
    Thread caller = Thread.currentThread();
    AtomicBoolean submitting = new AtomicBoolean(true);
    try {
      // A full executor may run the task on its caller, which may be the client's event loop.
      loaders.execute(
          () -> {
            if (Thread.currentThread() == caller && submitting.get()) {
              block(task);
            } else {
              task.run();
            }
          });
      submitting.set(false);
    } catch (RejectedExecutionException e) {
      block(task);
    }
  }

  /** For handing a result to an asynchronous caller: a herd of them needs only a few threads. */
  public void reply(Runnable task) {
    run(replies, task);
  }

  /** Runs a task that does not block, after a time. Once closed, it never does. */
  public Future<?> after(long nanos, Runnable task) {
    try {
      return timer.schedule(task, nanos, NANOSECONDS);
    } catch (RejectedExecutionException closed) {
      return new CompletableFuture<>();
    }
  }

  /**
   * Gives the means to have a task run after this delay, unless that is already about to happen.
   */
  public Runnable alarm(Duration delay, Runnable task) {
    AtomicBoolean isSet = new AtomicBoolean();
    Runnable ring =
        () -> {
          isSet.set(false);
          task.run();
        };
    return () -> {
      if (!isSet.get() && isSet.compareAndSet(false, true)) {
        after(delay.toNanos(), ring);
      }
    };
  }

  /** Ends after a random pause, which doubles with each attempt. It ends even once closed. */
  public static CompletableFuture<Void> backoff(int attempt) {
    long pause = Math.min(LONGEST_PAUSE, FIRST_PAUSE << Math.min(attempt, 10));
    return new CompletableFuture<Void>()
        .completeOnTimeout(
            null, ThreadLocalRandom.current().nextLong(pause / 2, pause), NANOSECONDS);
  }

  @Override
  public void close() {
    timer.shutdown();
    blocking.shutdown();
    replies.shutdown();
  }

  /** After closing, the tasks that remain only tell their callers so. */
  private static void run(Executor executor, Runnable task) {
    try {
      executor.execute(task);
    } catch (RejectedExecutionException closed) {
      task.run();
    }
  }

  private <T extends Thread> T adopt(T thread, String job) {
    thread.setName("cacheguard-" + job + "-" + COUNT.incrementAndGet());
    thread.setDaemon(true);
    thread.setContextClassLoader(classLoader);
    return thread;
  }
}
