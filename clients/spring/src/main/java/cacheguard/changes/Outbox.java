package cacheguard.changes;

import static java.util.Comparator.comparingLong;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.stream.Collectors.groupingBy;

import cacheguard.base.Bytes;
import cacheguard.base.Futures;
import cacheguard.base.Threads;
import cacheguard.base.Throttle;
import cacheguard.changes.Change.Kind;
import cacheguard.changes.Change.Subject;
import cacheguard.redis.Request;
import cacheguard.redis.Server;
import cacheguard.redis.Sweep;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import java.util.function.Supplier;

/**
 * Sends changes, and keeps each until no failover can lose it: as unsent while Redis fails, and
 * then under its mark until {@code CACHE.CONFIRM} says that it is safe.
 */
public final class Outbox {
  /** Of unsent changes, and again of marked ones. */
  private static final int CAPACITY = 100_000;

  private static final long LONGEST_DRAIN = Duration.ofSeconds(3).toNanos();

  /** What the outbox tells its owner. */
  public interface Reports {
    void error(String what, Throwable error);

    void dropped(int count, String why);

    /** Reports the work's error, if it fails. */
    default <T> CompletableFuture<T> reporting(String what, CompletableFuture<T> work) {
      return work.whenComplete(
          (result, error) -> {
            if (error != null) {
              error(what, error);
            }
          });
    }
  }

  /** A change that a node has taken, and that is not yet safe. */
  private record Marked(Change change, String origin, long number) {
    Object id() {
      return List.of(origin, change.subject());
    }

    Marked and(Marked other) {
      return new Marked(change.and(other.change), origin, Math.max(number, other.number));
    }
  }

  final Server server;
  final Threads threads;
  final Reports reports;

  /** Is told of what the server has changed, or may have. */
  final Consumer<Subject> changed;

  private final Map<Subject, Change> unsent = new ConcurrentHashMap<>();
  private final Set<Subject> unsentGroups = ConcurrentHashMap.newKeySet();
  private final Set<CompletableFuture<?>> unanswered = ConcurrentHashMap.newKeySet();
  private final Map<Object, Marked> marked = new ConcurrentHashMap<>();
  private final Throttle confirms = new Throttle(Duration.ofSeconds(1));
  private final Runnable workSoon;
  private boolean closed;

  /** The nodes that are being sent to again, and the origins that are being asked. */
  private final Set<String> busy = ConcurrentHashMap.newKeySet();

  public Outbox(Server server, Threads threads, Reports reports, Consumer<Subject> changed) {
    this.server = server;
    this.threads = threads;
    this.reports = reports;
    this.changed = changed;
    this.workSoon = threads.alarm(Duration.ofMillis(250), () -> work(confirms.allows()));
  }

  /** Whether the server may hold a value for this key that should be gone. */
  public boolean hasUnsent(Bytes key) {
    return !unsent.isEmpty()
        && (unsent.containsKey(new Subject(Kind.KEY, key))
            || unsentGroups.stream().anyMatch(group -> group.mayHave(key)));
  }

  /** Sends a change once, and gives the reply: for a prefix, the number of keys deleted. */
  public CompletableFuture<Object> send(Change change) {
    return send(change, Set.of());
  }

  CompletableFuture<Object> send(Change change, Set<Bytes> spared) {
    boolean isRepeat = unsent.get(change.subject()) == change;
    CompletableFuture<Long> swept =
        change.subject().kind() == Kind.PREFIX
            ? Sweep.run(server, change.subject().name().array(), spared)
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
    changed.accept(change.subject());
    // A refused put has still to close its change.
    if (error != null && (mayPass(error) || change.put() != null && change.id() != null)) {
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

  /** Sends an invalidation again after 2 s and after 30 s, unless this has closed by then. */
  void repeat(Change change) {
    for (int seconds : new int[] {2, 30}) {
      threads.after(Duration.ofSeconds(seconds).toNanos(), () -> sendUnlessClosed(change));
    }
  }

  private synchronized void sendUnlessClosed(Change change) {
    if (!closed) {
      keep(change);
    }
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
    workSoon.run();
  }

  /** One that has been merged with another meanwhile stays, as that may be of a later commit. */
  private synchronized void forget(Change change) {
    if (unsent.get(change.subject()) == change) {
      unsent.remove(change.subject());
      unsentGroups.remove(change.subject());
    }
  }

  private void mark(Change change, String mark) {
    int colon = mark.lastIndexOf(':');
    Marked write =
        new Marked(change, mark.substring(0, colon), Long.parseLong(mark.substring(colon + 1)));
    if (marked.size() >= CAPACITY && !marked.containsKey(write.id())) {
      reports.dropped(1, "its outbox is full");
    } else {
      marked.merge(write.id(), write, Marked::and);
      workSoon.run();
    }
  }

  private void work(boolean mayConfirm) {
    unsent.values().stream()
        .collect(groupingBy(change -> nodeOf(change.subject())))
        .forEach((node, changes) -> unlessBusy(node, () -> resend(changes)));
    if (mayConfirm) {
      marked.values().stream()
          .collect(groupingBy(Marked::origin))
          .forEach((origin, writes) -> unlessBusy(origin, () -> confirm(writes)));
    }
    if (left() > 0) {
      workSoon.run();
    }
  }

  private String nodeOf(Subject subject) {
    return subject.kind() + server.connection.nodeOf(subject.name().array());
  }

  private void unlessBusy(String name, Supplier<CompletableFuture<?>> job) {
    if (busy.add(name)) {
      job.get().whenComplete((done, error) -> busy.remove(name));
    }
  }

  /** One change finds out whether the node is back, and then the rest follow. */
  private CompletableFuture<?> resend(List<Change> changes) {
    Collections.shuffle(changes);
    return send(changes.get(0))
        .thenCompose(back -> Futures.settled(changes.stream().skip(1).map(this::send).toList()));
  }

  /** Under steady writes the newest is never safe, so the older half is asked about too. */
  private CompletableFuture<?> confirm(List<Marked> writes) {
    writes.sort(comparingLong(Marked::number));
    List<Marked> older = writes.subList(0, writes.size() / 2);
    return settle(writes)
        .thenCompose(isDone -> isDone || older.isEmpty() ? completedFuture(true) : settle(older));
  }

  /** Asks about the last of these writes, which stands for them all. False while it is pending. */
  private CompletableFuture<Boolean> settle(List<Marked> writes) {
    Marked last = writes.get(writes.size() - 1);
    Request request = new Request("CACHE.CONFIRM", last.change.subject().name());
    return server
        .send(request.add(last.origin + ":" + last.number))
        .handle(
            (verdict, error) -> {
              if (error == null ? Bytes.text(verdict).equals("pending") : mayPass(error)) {
                return false;
              }
              if (error != null) {
                reports.error("cannot confirm its invalidations", error);
              } else if (Bytes.text(verdict).equals("lost")) {
                writes.forEach(write -> keep(write.change));
                threads.after(0, () -> work(false));
              }
              writes.forEach(write -> marked.remove(write.id(), write));
              return true;
            });
  }

  /** Blocks until all is sent and safe, or for a few seconds. */
  public void drain() {
    long deadline = System.nanoTime() + LONGEST_DRAIN;
    for (int turn = 0; left() > 0 && System.nanoTime() - deadline < 0; turn++) {
      if (turn % 25 == 0) {
        work(true);
      }
      LockSupport.parkNanos(MILLISECONDS.toNanos(10));
    }
  }

  /** Gives up what is left. */
  public synchronized void close() {
    closed = true;
    if (!unsent.isEmpty()) {
      reports.dropped(unsent.size(), "it is closed");
    }
    if (!marked.isEmpty()) {
      reports.dropped(marked.size(), "it is closed. Redis has them, but a failover may lose them");
    }
  }

  private int left() {
    return unanswered.size() + unsent.size() + marked.size();
  }
}
