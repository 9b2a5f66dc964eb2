package cacheguard.loads;

import cacheguard.base.Futures;
import cacheguard.base.Slots;
import cacheguard.commands.Read;
import cacheguard.redis.Connection;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;

/** The lines of all the keys that callers want, and the few connections on which they wait. */
public final class Lines {
  private final Locks locks;
  private final List<Connection> connections;
  private final Slots<Connection> turns;
  private final Map<Read, Line> reading = new ConcurrentHashMap<>();
  private final Map<Read, Line> direct = new ConcurrentHashMap<>();
  private final Set<Caller> callers = ConcurrentHashMap.newKeySet();
  private volatile RuntimeException closed;

  public Lines(Locks locks, List<Connection> connections) {
    this.locks = locks;
    this.connections = connections;
    this.turns = new Slots<>(connections);
  }

  public void join(Caller caller) {
    callers.add(caller);
    caller.whenComplete((result, error) -> callers.remove(caller));
    if (closed != null) {
      caller.completeExceptionally(closed);
      return;
    }
    Map<Read, Line> lines = caller.way == Caller.Way.DIRECT ? direct : reading;
    lines
        .computeIfAbsent(
            caller.read,
            read -> new Line(read, lines == direct, locks, turns, line -> lines.remove(read, line)))
        .join(caller, this::join);
  }

  /** Gives every caller this error, from now on. */
  public void refuse(RuntimeException error) {
    closed = error;
    callers.forEach(caller -> caller.completeExceptionally(error));
  }

  /** Ends the waits in the server. */
  public CompletableFuture<Void> hangUp(boolean forGood) {
    return Futures.settled(connections.stream().map(each -> each.close(forGood)).toList());
  }
}
