package cacheguard;

import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

/**
 * Chooses who loads while Redis is down: one load at a time for a key, and only so many in all.
 * Callers that arrive during a key's load share its next one, which is sure to see their writes.
 */
final class DirectLoads implements Caller.Arbiter {
  private static final Duration RETRY_AFTER = Duration.ofSeconds(1);

  private final Locks locks;
  private final int limit;
  private final Map<Object, Set<Caller>> queued = new LinkedHashMap<>();
  private final Set<Object> running = new HashSet<>();

  DirectLoads(Locks locks, int limit) {
    this.locks = locks;
    this.limit = limit;
  }

  @Override
  public void join(List<Caller> callers) {
    enqueue(callers.get(0).read.key(), callers);
  }

  @Override
  public void joinAlone(Caller caller) {
    enqueue(caller, List.of(caller));
  }

  /** For a call inside a loader of the same cache, which already has a place and waits for it. */
  void joinNested(Caller caller) {
    locks.hand(new Lock(locks, caller.read, null, List.of(), this), List.of(caller), Answer.MISS);
  }

  private void enqueue(Object key, List<Caller> callers) {
    synchronized (this) {
      queued.computeIfAbsent(key, first -> new LinkedHashSet<>()).addAll(callers);
    }
    startNext();
    for (Caller caller : callers) {
      caller.whenComplete((result, error) -> leave(key, caller));
      caller.startWaiting(locks.threads, RETRY_AFTER);
    }
  }

  private synchronized void leave(Object key, Caller caller) {
    Set<Caller> group = queued.get(key);
    if (group != null && group.remove(caller) && group.isEmpty()) {
      queued.remove(key);
    }
  }

  private void startNext() {
    Object key;
    List<Caller> group;
    synchronized (this) {
      key =
          running.size() >= limit
              ? null
              : queued.keySet().stream().filter(k -> !running.contains(k)).findFirst().orElse(null);
      if (key == null) {
        return;
      }
      running.add(key);
      group = new ArrayList<>(queued.remove(key));
    }
    Lock lock = new Lock(locks, group.get(0).read, null, group, this);
    lock.ended.thenRun(() -> finish(key));
    locks.hand(lock, group, Answer.MISS);
  }

  private void finish(Object key) {
    synchronized (this) {
      running.remove(key);
    }
    startNext();
  }
}
