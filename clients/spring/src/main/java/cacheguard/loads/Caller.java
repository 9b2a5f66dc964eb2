package cacheguard.loads;

import cacheguard.commands.Answer;
import cacheguard.commands.Read;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;

/** One caller's place among those who want a key. It completes on any thread. */
public final class Caller extends CompletableFuture<Caller.Result> {
  /** An answer, and the lock if this caller is to load; or the error of a load that it shared. */
  public record Result(Answer answer, Lock lock, Throwable loadError) {}

  /**
   * What holds for all the keys of a call.
   *
   * @param deadline when max-wait has passed
   * @param sheds whether it gives up then, instead of loading
   * @param batch the id of its query at a gate, or null for a single key
   * @param thread that of a blocked caller, or null
   */
  public record Terms(
      View view, long deadline, boolean sheds, Duration maxLoad, String batch, Thread thread) {}

  public enum Way {
    /** Shares a read, and waits while the key is busy. */
    WAIT,
    /** Sends a read of its own, and leaves if the key is busy. */
    ONCE,
    /** Never asks Redis: the process itself lets one caller load at a time. */
    DIRECT
  }

  final Read read;
  final Way way;
  final Terms terms;

  /** A stored value that this caller could not decode, and wants removed. */
  byte[] undecodable;

  /** The load in this process whose result it waits for. */
  Lock shares;

  Future<?> timer;
  volatile long waitingSince;

  public Caller(Read read, Way way, Terms terms, byte[] undecodable) {
    this.read = read;
    this.way = way;
    this.terms = terms;
    this.undecodable = undecodable;
  }

  /** When it began to wait for another's load, or 0. */
  public long waitingSince() {
    return waitingSince;
  }

  /** Gives up its place, or the lock that it has been given. */
  public void leave() {
    if ((isDone() || !cancel(false)) && !isCompletedExceptionally() && join().lock != null) {
      join().lock.cancel();
    }
  }

  View view() {
    return terms.view;
  }

  void answer(Answer answer) {
    if (!isDone()) {
      complete(new Result(answer.copyWithoutToken(), null, null));
    }
  }
}
