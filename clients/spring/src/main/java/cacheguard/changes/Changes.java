package cacheguard.changes;

import static java.util.Comparator.comparingLong;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.stream.Collectors.partitioningBy;
import static java.util.stream.Collectors.toSet;

import cacheguard.base.Bytes;
import cacheguard.base.Futures;
import cacheguard.changes.Change.Kind;
import cacheguard.changes.Change.Subject;
import cacheguard.commands.Answer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Future;
import java.util.function.Supplier;

/**
 * What one transaction has to tell one Redis: changes to open before its commit and to close after
 * it, and fills that wait for it. Each has the number of its step, which savepoints go by.
 */
public final class Changes {
  private static final Duration OPEN_FOR = Duration.ofSeconds(30);
  private static final long BETWEEN_OPENS = Duration.ofSeconds(10).toNanos();
  private static final int MOST_FILLS = 1000;

  private record Step(long number, Change change) {}

  /** A row that was loaded after a write, and the means to store it. */
  private record Fill(long number, byte[] value, Supplier<CompletableFuture<?>> send) {}

  private final Outbox outbox;
  private final List<Step> steps = new ArrayList<>();
  private final Map<Bytes, Fill> fills = new HashMap<>();
  private final Set<Bytes> keys = new HashSet<>();
  private final Set<Subject> groups = new HashSet<>();
  private final Set<Subject> opened = new HashSet<>();
  private final List<CompletableFuture<?>> opening = new ArrayList<>();
  private final Map<Subject, Long> firstOpened = new ConcurrentHashMap<>();
  private String id;
  private Future<?> prolonging;
  private boolean ended;
  private volatile Throwable failure;

  public Changes(Outbox outbox) {
    this.outbox = outbox;
  }

  public synchronized void add(long step, Change change) {
    steps.add(new Step(step, change));
    if (change.subject().kind() == Kind.KEY) {
      keys.add(change.subject().name());
    } else {
      groups.add(change.subject());
    }
  }

  /** Whether the transaction may have changed this key. */
  public synchronized boolean include(Bytes key) {
    return keys.contains(key) || groups.stream().anyMatch(group -> group.mayHave(key));
  }

  public synchronized void defer(
      long step, Bytes key, byte[] value, Supplier<CompletableFuture<?>> fill) {
    if (fills.size() < MOST_FILLS) {
      fills.put(key, new Fill(step, value, fill));
    }
  }

  /** The row that a commit would now store for this key, or null. */
  public synchronized Answer deferred(Bytes key) {
    Fill fill = fills.get(key);
    return fill == null || include(key) ? null : Answer.shared(fill.value, true);
  }

  public synchronized void rollbackAfter(long step) {
    fills.values().removeIf(fill -> fill.number > step);
    steps.replaceAll(
        old -> old.number > step ? new Step(old.number, old.change.rolledBack()) : old);
  }

  /** One change for each key or group, which does the work of all its steps. */
  private Collection<Change> net() {
    Map<Subject, Change> net = new LinkedHashMap<>();
    steps.sort(comparingLong(Step::number));
    for (Step step : steps) {
      if (step.change.subject().kind() != Kind.KEY) {
        net.replaceAll((subject, old) -> step.change.removes(old) ? old.withoutValue() : old);
      }
      net.merge(step.change.subject(), step.change, Change::followedBy);
    }
    return net.values();
  }

  /** Opens each change that is not open yet. Never fails. */
  public synchronized CompletableFuture<Void> open() {
    net().forEach(this::open);
    return Futures.settled(opening);
  }

  /** The same for one change. */
  public synchronized CompletableFuture<?> open(Change change) {
    if (ended || failure != null || !opened.add(change.subject())) {
      return completedFuture(null);
    }
    if (id == null) {
      id = UUID.randomUUID().toString();
      prolonging = outbox.threads.after(BETWEEN_OPENS, this::prolong);
    }
    CompletableFuture<?> sent =
        outbox
            .server
            .send(change.opening(id, OPEN_FOR))
            .handle(
                (reply, error) -> {
                  firstOpened.putIfAbsent(change.subject(), System.nanoTime());
                  outbox.changed.accept(change.subject());
                  if (error != null) {
                    failure = error;
                    outbox.reports.error("could not open a change", error);
                  }
                  return null;
                });
    opening.add(sent);
    return sent;
  }

  private synchronized void prolong() {
    if (!ended && failure == null) {
      opened.clear();
      opening.removeIf(CompletableFuture::isDone);
      open();
      prolonging = outbox.threads.after(BETWEEN_OPENS, this::prolong);
    }
  }

  /**
   * Closes the changes, and after a commit sends the fills. It fails if a change is unsent.
   *
   * @param readAt when the rows of its puts were read, or null if they are rows that it wrote
   */
  public synchronized CompletableFuture<Void> end(boolean committed, Long readAt) {
    ended = true;
    if (prolonging != null) {
      prolonging.cancel(false);
    }
    List<Change> closes =
        net().stream().map(each -> (committed ? each : each.rolledBack()).closing(id)).toList();
    if (!committed) {
      // A driver that has timed out or lost its connection throws, though the database may yet
      // commit.
      closes.stream().filter(each -> opened.contains(each.subject())).forEach(outbox::repeat);
    }
    fills.keySet().removeIf(key -> !committed || include(key));
    // Not every client keeps its commands in order, and a late OPEN would stay open.
    return Futures.settled(opening)
        .thenCompose(answered -> close(closes.stream().map(it -> dated(it, readAt)).toList()));
  }

  private Change dated(Change change, Long readAt) {
    Long opened = firstOpened.get(change.subject());
    return readAt == null || opened == null
        ? change
        : change.lagging(Duration.ofNanos(opened - readAt));
  }

  private CompletableFuture<Void> close(List<Change> closes) {
    if (failure != null && outbox.server.faults.isUnanswered(failure)) {
      // The caller has sat through one timeout, and is spared another.
      closes.forEach(outbox::keep);
      return CompletableFuture.failedFuture(failure);
    }
    Map<Boolean, List<Change>> bySweep =
        closes.stream().collect(partitioningBy(change -> change.subject().kind() == Kind.PREFIX));
    // A sweep's fence would refuse a put, so it goes last, and spares what has been put.
    Set<Bytes> put =
        closes.stream()
            .filter(change -> change.put() != null)
            .map(change -> change.subject().name())
            .collect(toSet());
    CompletableFuture<?> first = send(bySweep.get(false), Set.of());
    CompletableFuture<Void> all =
        first
            .handle((closed, error) -> send(bySweep.get(true), put))
            .thenCompose(swept -> CompletableFuture.allOf(first, swept))
            .thenCompose(
                closed ->
                    Futures.settled(fills.values().stream().map(fill -> fill.send.get()).toList()));
    return outbox.reports.reporting("could not close a change", all);
  }

  private CompletableFuture<?> send(List<Change> closes, Set<Bytes> spared) {
    return Futures.allOf(closes.stream().map(change -> outbox.send(change, spared)).toList());
  }
}
