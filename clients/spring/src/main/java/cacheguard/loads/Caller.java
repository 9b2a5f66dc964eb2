package cacheguard.loads;

import cacheguard.commands.Answer;
import cacheguard.commands.Read;
import cacheguard.loads.Lock.Outcome;
import cacheguard.loads.View.Connected;
import java.util.concurrent.CompletableFuture;

/** One caller's place among those who want a key. It completes on any thread. */
public final class Caller extends CompletableFuture<Outcome> {
  public enum Way {
    /** Shares a read, and waits while the key is busy. */
    WAIT,
    /** Shares a read, and leaves if the key is busy. */
    ONCE,
    /** Shares nothing, and leaves if the key is busy. */
    ALONE
  }

  public final Terms terms;
  final Read read;
  final Way way;

  /** A stored value that this caller could not decode, and wants removed. */
  byte[] undecodable;

  /** The load in this process whose result it waits for. */
  Lock shares;

  /** When it began to wait for another's load, or 0. */
  public volatile long waitingSince;

  public Caller(Read read, Way way, Terms terms, byte[] undecodable) {
    this.read = read;
    this.way = way;
    this.terms = terms;
    this.undecodable = undecodable;
  }

  /** Gives up its place, or the lock that it has been given. */
  public void leave() {
    if (!cancel(false) && !isCompletedExceptionally() && join().lock() != null) {
      join().lock().cancel();
    }
  }

  /** Whether it holds a database connection that the load which it waits for may need. */
  boolean mayStarveLoader() {
    Connected loader = shares == null ? Connected.NO : shares.terms.view().connected();
    return waitingSince != 0 && loader.compareTo(terms.view().connected()) < 0;
  }

  void answer(Answer answer) {
    complete(Outcome.of(answer));
  }
}
