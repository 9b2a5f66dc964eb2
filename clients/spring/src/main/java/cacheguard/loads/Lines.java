package cacheguard.loads;

import cacheguard.base.Bytes;
import cacheguard.base.Futures;
import cacheguard.base.Slots;
import cacheguard.base.Threads;
import cacheguard.commands.Commands;
import cacheguard.commands.Read;
import cacheguard.loads.Caller.Way;
import cacheguard.redis.Connection;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BiConsumer;

/** The lines of all the keys that callers want, and the few connections on which they wait. */
public final class Lines {
  private final Commands commands;
  private final Locks locks;
  private final List<Connection> connections;
  private final Slots<Connection> turns;
  private final Map<Object, Line> lines = new ConcurrentHashMap<>();
  private volatile RuntimeException closed;

  public Lines(
      Commands commands,
      Threads threads,
      BiConsumer<String, Throwable> log,
      List<Connection> connections) {
    this.commands = commands;
    this.locks = new Locks(commands.server, threads, log);
    this.connections = connections;
    this.turns = new Slots<>(connections);
  }

  public void join(Caller caller) {
    if (closed == null) {
      lines
          .computeIfAbsent(
              caller.way == Way.ALONE ? caller : caller.read,
              id ->
                  new Line(new Reader(caller.read, commands, turns), locks, () -> lines.remove(id)))
          .join(caller, this::join);
    }
    if (closed != null) {
      caller.completeExceptionally(closed);
    }
  }

  /**
   * Gives a key's lock, or null if it is busy or has a value. Nobody shares it or waits for it.
   * {@code viewSince} may be null.
   */
  public CompletableFuture<Lock> tryLock(Bytes key, Long viewSince, Duration maxLoad) {
    View view = new View(System.nanoTime(), viewSince, 0, View.Connected.YES);
    Terms terms = new Terms(view, 0, false, maxLoad, null, null);
    Caller caller = new Caller(Read.plain(key), Way.ALONE, terms, null);
    join(caller);
    return caller.thenApply(Lock.Outcome::lock);
  }

  /** Gives every caller this error, from now on. */
  public void refuse(RuntimeException error) {
    closed = error;
    lines.values().forEach(line -> line.refuse(error));
  }

  /** Ends the waits in the server. */
  public CompletableFuture<Void> hangUp(boolean forGood) {
    return Futures.settled(connections.stream().map(each -> each.close(forGood)).toList());
  }

  /** Gives every token back, also those that reads in flight are about to win. */
  public CompletableFuture<Void> releaseAll() {
    locks.cancelAll();
    return Futures.settled(lines.values().stream().map(line -> line.reading).toList())
        .thenCompose(answered -> locks.cancelAll());
  }
}
