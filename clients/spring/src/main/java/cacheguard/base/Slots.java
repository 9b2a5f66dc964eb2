package cacheguard.base;

import java.util.ArrayDeque;
import java.util.Collection;
import java.util.Deque;
import java.util.LinkedHashSet;
import java.util.Set;
import java.util.concurrent.CompletableFuture;

/** Lends out a few things, each to whoever has waited longest. */
public final class Slots<T> {
  private final Deque<T> free;
  private final Set<CompletableFuture<T>> queue = new LinkedHashSet<>();

  public Slots(Collection<T> things) {
    free = new ArrayDeque<>(things);
  }

  /** Whatever comes of it, the request is ended with {@link #giveBack}, once. */
  public synchronized CompletableFuture<T> take() {
    CompletableFuture<T> request = new CompletableFuture<>();
    if (free.isEmpty()) {
      queue.add(request);
    } else {
      request.complete(free.pop()); // The latest to be used, so that the others can stay unused.
    }
    return request;
  }

  public void giveBack(CompletableFuture<T> request) {
    synchronized (this) {
      if (queue.remove(request)) {
        return;
      }
    }
    request.thenAccept(this::passOn);
  }

  private void passOn(T thing) {
    CompletableFuture<T> next;
    synchronized (this) {
      if (queue.isEmpty()) {
        free.push(thing);
        return;
      }
      next = queue.iterator().next();
      queue.remove(next);
    }
    next.complete(thing);
  }
}
