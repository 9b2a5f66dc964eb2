package cacheguard.loads;

import cacheguard.base.Bytes;
import java.util.Set;
import java.util.function.Predicate;
import java.util.function.Supplier;

/** A running loader, as the calls inside it see it. They must not wait for what it holds. */
public final class Nesting {
  private static final ThreadLocal<Nesting> INNERMOST = new ThreadLocal<>();

  private final Lines lines;
  private final Set<Bytes> keys;
  private final Object slots;
  private final Nesting outer;

  /** Set by an inner call whose result was not fresh in the cache, so nor is this one's. */
  public volatile boolean isTainted;

  public volatile boolean hasEnded;

  /** {@code slots} are those for direct loads, if this load has one of them. */
  public Nesting(Lines lines, Set<Bytes> keys, Object slots, Nesting outer) {
    this.lines = lines;
    this.keys = keys;
    this.slots = slots;
    this.outer = outer;
  }

  public static Nesting innermost() {
    return INNERMOST.get();
  }

  public static <T> T within(Nesting nesting, Supplier<T> calls) {
    Nesting before = INNERMOST.get();
    INNERMOST.set(nesting);
    try {
      return calls.get();
    } finally {
      INNERMOST.set(before);
    }
  }

  public boolean isLoading(Lines of, Bytes key) {
    return any(load -> load.lines == of && load.keys.contains(key));
  }

  public boolean hasOneOf(Object wanted) {
    return any(load -> load.slots == wanted);
  }

  private boolean any(Predicate<Nesting> test) {
    return !hasEnded && test.test(this) || outer != null && outer.any(test);
  }
}
