package cacheguard.changes;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import cacheguard.base.Bytes;
import cacheguard.base.Futures;
import cacheguard.base.Threads;
import cacheguard.changes.Change.Kind;
import cacheguard.changes.Change.Subject;
import cacheguard.redis.Request;
import cacheguard.redis.Server;
import cacheguard.redis.Sweep;
import cacheguard.redis.Verb;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;

/**
 * Sends changes, and keeps each until no failover can lose it: as unsent while Redis fails, and
 * then under its mark until {@code CACHE.CONFIRM} says that it is safe.
 */
public final class Outbox {
  /** Of unsent changes, and again of marked ones. */
  private static final int CAPACITY = 100_000;

  private static final long TICK = Duration.ofMillis(250).toNanos();
  private static final long BETWEEN_CONFIRMS = Duration.ofSeconds(1).toNanos();
  private static final long LONGEST_DRAIN = Duration.ofSeconds(3).toNanos();

  /** What the outbox tells its owner. */
  public interface Reports {
    /** The server has changed this, or may have. */
    void changed(Subject subject);

    void error(String what, Throwable error);

    void dropped(int count, String why);
  }

  private record Marked(Change change, long number) {}

  /** The writes that one node has taken, and that are not yet safe. */
  private static final class Origin {
    final Map<Subject, Marked> writes = new HashMap<>();
    Marked newest;

    /** Asked about until it is safe: under steady writes the newest never is. */
    Marked earlier;

    long askedAt = System.nanoTime();
  }

  final Server server;
  final Threads threads;
  final Reports reports;

  // Changed under this object's monitor. Fetches read the first two without it.
  private final Map<Subject, Change> unsent = new ConcurrentHashMap<>();
  private final Set<Subject> unsentGroups = ConcurrentHashMap.newKeySet();
  private final Map<String, Origin> origins = new HashMap<>();
  private int marked;
  private boolean ticking;
  private boolean closed;

  /** The nodes that are being sent to again, and the origins that are being asked. */
  private final Set<String> busy = ConcurrentHashMap.newKeySet();

  private final Set<CompletableFuture<?>> unanswered = ConcurrentHashMap.newKeySet();

  public Outbox(Server server, Threads threads, Reports reports) {
    this.server = server;
    this.threads = threads;
    this.reports = reports;
  }

  /** Whether the server may hold values that should be gone. */
  private boolean hasUnsent() {
    return !unsent.isEmpty();
  }

  /** Whether this key may be one of those. */
  public boolean hasUnsent(Bytes key) {
    return hasUnsent()
        && (unsent.containsKey(new Subject(Kind.KEY, key))
            || unsentGroups.stream().anyMatch(group -> group.mayHave(key)));
  }

  /** Sends an invalidation, again and again for a time while Redis fails. */
  public CompletableFuture<Object> send(Change change, Duration retryFor) {
    return Server.retry(() -> send(change), retryFor, server.faults::isRedisFailure);
  }

  /** Sends a change once, and gives the reply: for a prefix, the number of keys deleted. */
  public CompletableFuture<Object> send(Change change) {
    boolean isRepeat = unsent.get(change.subject()) == change;
    CompletableFuture<Long> swept =
        change.subject().kind() == Kind.PREFIX
            ? Sweep.run(server, change.subject().name().array())
            : completedFuture(null);
    CompletableFuture<Object> sent =
        swept
            .thenCompose(count -> server.send(change.request()))
            .whenComplete((reply, error) -> note(change, isRepeat, (List<?>) reply, error))
            .thenApply(reply -> swept.join() != null ? swept.join() : ((List<?>) reply).get(0));
    unanswered.add(sent);
    sent.whenComplete((reply, error) -> unanswered.remove(sent));
    return sent;
  }

  private void note(Change change, boolean isRepeat, List<?> reply, Throwable error) {
    reports.changed(change.subject());
    boolean mayPass = error != null && mayPass(error);
    // A refused put has still to close its change.
    if (mayPass || error != null && change.put() != null && change.id() != null) {
      if (!isRepeat) {
        keep(change);
      }
      return;
    }
    if (error == null && reply.get(1) != null) {
      mark(change.withoutValue(), Bytes.text(reply.get(1)));
    } else if (error != null && isRepeat) {
      reports.error("gives up an invalidation that the server refuses", error);
    }
    if (isRepeat) {
      forget(change);
    }
  }

  /** A client that has been stopped says so with this very class, and may be started again. */
  private boolean mayPass(Throwable error) {
    return server.faults.isRedisFailure(error)
        || Futures.unwrap(error).getClass() == IllegalStateException.class;
  }

  /** Has this sent later, as an invalidation. */
  synchronized void keep(Change change) {
    Subject subject = change.subject();
    if (closed || unsent.size() >= CAPACITY && !unsent.containsKey(subject)) {
      reports.dropped(1, closed ? "it is closed" : "its outbox is full");
      return;
    }
    unsent.merge(subject, change.withoutValue(), Change::and);
    if (subject.kind() != Kind.KEY) {
      unsentGroups.add(subject);
    }
    tickLater();
  }

  /** One that has been merged with another meanwhile stays, as that may be of a later commit. */
  private synchronized void forget(Change change) {
    if (unsent.get(change.subject()) == change) {
      unsent.remove(change.subject());
      unsentGroups.remove(change.subject());
    }
  }

  private synchronized void mark(Change change, String mark) {
    int colon = mark.lastIndexOf(':');
    long number = Long.parseLong(mark.substring(colon + 1));
    Origin origin = origins.computeIfAbsent(mark.substring(0, colon), name -> new Origin());
    Marked old = origin.writes.get(change.subject());
    if (old == null && marked >= CAPACITY) {
      reports.dropped(1, "its outbox is full");
      return;
    }
    Marked write =
        old == null
            ? new Marked(change, number)
            : new Marked(old.change.and(change), Math.max(old.number, number));
    origin.writes.put(change.subject(), write);
    marked += old == null ? 1 : 0;
    if (origin.newest == null || write.number > origin.newest.number) {
      origin.newest = write;
    }
    tickLater();
  }

  private void tickLater() {
    if (!ticking) {
      ticking = true;
      threads.after(TICK, this::tick);
    }
  }

  private void tick() {
    work(BETWEEN_CONFIRMS);
    synchronized (this) {
      ticking = false;
      if (marked > 0 || hasUnsent()) {
        tickLater();
      }
    }
  }

  private void work(long betweenConfirms) {
    Map<String, List<Change>> byNode = new HashMap<>();
    unsent.forEach(
        (subject, change) -> {
          String node = subject.kind() + server.connection.nodeOf(subject.name().array());
          byNode.computeIfAbsent(node, same -> new ArrayList<>()).add(change);
        });
    byNode.forEach(this::resend);
    due(betweenConfirms).forEach(this::confirm);
  }

  /** One change finds out whether the node is back, and then the rest follow. */
  private void resend(String node, List<Change> changes) {
    if (busy.add(node)) {
      Collections.shuffle(changes);
      send(changes.get(0))
          .thenCompose(back -> Futures.settled(changes.stream().skip(1).map(this::send).toList()))
          .whenComplete((done, error) -> busy.remove(node));
    }
  }

  private synchronized Map<String, Marked> due(long betweenConfirms) {
    Map<String, Marked> due = new HashMap<>();
    origins.values().removeIf(origin -> origin.writes.isEmpty());
    origins.forEach(
        (name, origin) -> {
          if (System.nanoTime() - origin.askedAt >= betweenConfirms && busy.add(name)) {
            origin.askedAt = System.nanoTime();
            due.put(name, origin.newest);
          }
        });
    return due;
  }

  private void confirm(String origin, Marked newest) {
    ask(origin, newest, newest)
        .thenCompose(
            earlier -> earlier == null ? completedFuture(null) : ask(origin, earlier, newest))
        .whenComplete(
            (done, error) -> {
              if (error != null && !mayPass(error)) {
                reports.error("cannot confirm its invalidations", error);
                settle(origin, "safe", newest, newest);
              }
              busy.remove(origin);
            });
  }

  private CompletableFuture<Marked> ask(String origin, Marked write, Marked newest) {
    Request request = new Request(Verb.CONFIRM, newest.change.subject().name().array());
    return server
        .send(request.add(origin + ":" + write.number))
        .thenApply(verdict -> settle(origin, Bytes.text(verdict), write, newest));
  }

  /** Gives an earlier write that is worth asking about, or null. */
  private synchronized Marked settle(String name, String verdict, Marked write, Marked newest) {
    Origin origin = origins.get(name);
    if (origin == null) {
      return null;
    }
    if (verdict.equals("pending")) {
      Marked earlier = origin.earlier;
      origin.earlier = earlier == null ? write : earlier;
      return earlier == write ? null : earlier;
    }
    marked -= origin.writes.size();
    if (verdict.equals("safe")) {
      origin.writes.values().removeIf(each -> each.number <= write.number);
      origin.earlier = write == newest ? null : newest;
    } else {
      origin.writes.values().forEach(lost -> keep(lost.change));
      origins.remove(name).writes.clear();
      threads.after(0, () -> work(BETWEEN_CONFIRMS));
    }
    marked += origin.writes.size();
    return null;
  }

  /** Blocks until all is sent and safe, or for a few seconds. */
  public void drain() {
    long deadline = System.nanoTime() + LONGEST_DRAIN;
    for (int turn = 0; left() > 0 && System.nanoTime() - deadline < 0; turn++) {
      if (turn % 10 == 0) {
        work(0);
      }
      LockSupport.parkNanos(MILLISECONDS.toNanos(10));
    }
  }

  /** Gives up what is left. */
  public synchronized void close() {
    closed = true;
    if (unsent.size() + marked > 0) {
      reports.dropped(unsent.size() + marked, "it is closed");
    }
  }

  private synchronized int left() {
    return unanswered.size() + unsent.size() + marked;
  }
}
