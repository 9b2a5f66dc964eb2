package cacheguard;

import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import cacheguard.base.Futures;
import cacheguard.base.Threads;
import java.time.Duration;
import java.util.Set;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.function.Consumer;

/** Work that repeats on a thread of its own until it is closed: a worker, or scheduled rebuilds. */
public final class Job implements AutoCloseable {
  private static final long PATIENCE_SECONDS = 5;

  private final CountDownLatch stopping = new CountDownLatch(1);
  private final CompletableFuture<Void> stopped = new CompletableFuture<>();
  private volatile Thread thread;

  private Job() {}

  /** Runs {@code step} again and again, and {@code last} once after that. */
  static Job start(Threads threads, Set<Job> running, Consumer<Job> step, Runnable last) {
    Job job = new Job();
    running.add(job);
    threads.block(
        () -> {
          job.thread = Thread.currentThread();
          try {
            while (!job.isStopping()) {
              step.accept(job);
            }
          } finally {
            last.run();
            running.remove(job);
            job.stopped.complete(null);
          }
        });
    return job;
  }

  boolean isStopping() {
    return stopping.getCount() == 0;
  }

  /** Ends early when the job is stopped. */
  void pause(Duration time) {
    try {
      stopping.await(time.toNanos(), NANOSECONDS);
    } catch (InterruptedException e) {
      // The thread is the library's own, so only the application's callback can have left this.
      return;
    }
  }

  /** Waits for a reply. Once the job is stopped, a silent server holds it up only briefly. */
  <T> T await(CompletableFuture<T> reply) {
    CompletableFuture<Boolean> answered = reply.handle((result, error) -> true);
    while (!answered.copy().completeOnTimeout(false, PATIENCE_SECONDS, SECONDS).join()) {
      if (isStopping()) {
        throw new CancellationException("Stopped while Redis was not answering");
      }
    }
    return Futures.await(reply);
  }

  void stop() {
    stopping.countDown();
  }

  /** Returns when it has stopped. A worker first flushes what it has claimed; a rebuild aborts. */
  @Override
  public void close() {
    stop();
    if (Thread.currentThread() != thread) {
      stopped.join();
    }
  }
}
