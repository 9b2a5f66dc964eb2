package cacheguard;

import cacheguard.Answer.Status;
import cacheguard.internal.Threads;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;

/** One caller's place among those who want a key. It completes on any thread. */
final class Caller extends CompletableFuture<Caller.Result> {
  /** An answer, and the lock if this caller is to load. */
  record Result(Answer answer, Lock lock) {}

  /** Chooses who loads: the server, or while that is down the process itself. */
  interface Arbiter {
    /** These callers may share a load. */
    void join(List<Caller> callers);

    /** This one shares nothing. */
    void joinAlone(Caller caller);
  }

  final Read read;
  final long deadline;
  final Duration maxLoad;
  final String batch;

  /** A stored value that this caller could not decode, and wants removed. */
  volatile byte[] undecodable;

  private final AtomicBoolean waiting = new AtomicBoolean();
  private volatile long waitingSince;
  private volatile Duration retryAfter;

  Caller(Read read, long deadline, Duration maxLoad, String batch) {
    this.read = read;
    this.deadline = deadline;
    this.maxLoad = maxLoad;
    this.batch = batch;
  }

  void answer(Answer answer) {
    if (!isDone()) {
      complete(new Result(answer.copyWithoutToken(), null));
    }
  }

  /** From now on it waits for another's load, so its max-wait applies. */
  void startWaiting(Threads threads, Duration estimate) {
    retryAfter = estimate;
    if (isDone() || !waiting.compareAndSet(false, true)) {
      return;
    }
    waitingSince = System.nanoTime();
    Runnable giveUp = () -> answer(new Answer(Status.BUSY, null, null, retryAfter, null));
    if (deadline - waitingSince <= 0) {
      giveUp.run();
    } else {
      Future<?> timer = threads.after(deadline - waitingSince, giveUp);
      whenComplete((result, error) -> timer.cancel(false));
    }
  }

  void reportWait(Events events) {
    if (waitingSince != 0) {
      events.waited(waitingSince);
    }
  }
}
