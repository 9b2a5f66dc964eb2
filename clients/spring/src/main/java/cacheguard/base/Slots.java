package cacheguard.base;

import java.util.ArrayDeque;
import java.util.Collection;
import java.util.Deque;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;

/** Lends out a few things, each to whoever has waited longest. */
public final class Slots<T> {
  private final Deque<T> free;
  private final Set<CompletableFuture<T>> queue = new LinkedHashSet<>();
  private final Map<CompletableFuture<T>, T> lent = new HashMap<>();

  public Slots(Collection<T> things) {
    free = new ArrayDeque<>(things);
  }

  /** Whatever comes of it, the request is ended with {@link #giveBack}. */
  public CompletableFuture<T> take() {
    CompletableFuture<T> request = new CompletableFuture<>();
    synchronized (this) {
      queue.add(request);
    }
    lend();
    return request;
  }

  /** A second time, it does nothing. */
  public void giveBack(CompletableFuture<T> request) {
    synchronized (this) {
      queue.remove(request);
      if (lent.containsKey(request)) {
        free.push(lent.remove(request)); // The next to be used, so that the others can stay unused.
      }
    }
    lend();
  }

  private void lend() {
    CompletableFuture<T> next;
    T thing;
    synchronized (this) {
      if (free.isEmpty() || queue.isEmpty()) {
        return;
      }
      next = queue.iterator().next();
      thing = free.pop();
      queue.remove(next);
      lent.put(next, thing);
    }
    next.complete(thing);
  }
}
