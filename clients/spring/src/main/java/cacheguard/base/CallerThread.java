package cacheguard.base;

import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Executor;
import java.util.concurrent.locks.LockSupport;

/**
 * Lends a blocked caller's thread to the steps of its own call. So the blocking API shares its code
 * with the asynchronous one, and yet loaders and codecs see the caller's transaction and context.
 */
public final class CallerThread implements Executor {
  private final Thread thread = Thread.currentThread();
  private final Queue<Runnable> steps = new ConcurrentLinkedQueue<>();
  private volatile boolean gone;

  @Override
  public void execute(Runnable step) {
    steps.add(step);
    if (gone) {
      runSteps(); // The call has ended, so these only give tokens back.
    } else if (Thread.currentThread() != thread) {
      LockSupport.unpark(thread);
    }
  }

  /** Runs steps until the call ends. An interrupt cancels it. */
  public <T> T await(CompletableFuture<T> call) {
    call.whenComplete((result, error) -> execute(() -> {}));
    try {
      for (runSteps(); !call.isDone(); runSteps()) {
        LockSupport.park(this);
        if (thread.isInterrupted() && call.cancel(false)) {
          throw Futures.interrupted();
        }
      }
    } finally {
      gone = true;
      runSteps();
    }
    return Futures.await(call);
  }

  private void runSteps() {
    for (Runnable step; (step = steps.poll()) != null; ) {
      step.run();
    }
  }
}
