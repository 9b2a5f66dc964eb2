package cacheguard;

import cacheguard.base.Bytes;
import java.util.Set;
import java.util.function.Predicate;

/** A running loader, as the calls inside it see it. They must not wait for what it holds. */
final class Nesting {
  private static final ThreadLocal<Nesting> INNERMOST = new ThreadLocal<>();

  private final Engine engine;
  private final Set<Bytes> keys;
  private final Object slots;
  private final Nesting outer;

  /** Set by an inner call whose result was not fresh in the cache, so nor is this one's. */
  volatile boolean isTainted;

  volatile boolean hasEnded;

  /** {@code slots} are those for direct loads, if this load has one of them. */
  Nesting(Engine engine, Set<Bytes> keys, Object slots, Nesting outer) {
    this.engine = engine;
    this.keys = keys;
    this.slots = slots;
    this.outer = outer;
  }

  static Nesting innermost() {
    return INNERMOST.get();
  }

  static <T, E extends Exception> T within(Nesting nesting, Transaction.Body<T, E> body) throws E {
    Nesting before = INNERMOST.get();
    INNERMOST.set(nesting);
    try {
      return body.run();
    } finally {
      INNERMOST.set(before);
    }
  }

  boolean isLoading(Engine of, Bytes key) {
    return any(load -> load.engine == of && load.keys.contains(key));
  }

  boolean hasOneOf(Object wanted) {
    return any(load -> load.slots == wanted);
  }

  private boolean any(Predicate<Nesting> test) {
    return !hasEnded && test.test(this) || outer != null && outer.any(test);
  }
}
