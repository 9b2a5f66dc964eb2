package cacheguard;

import cacheguard.loads.Nesting;
import java.util.function.Supplier;

/**
 * The transaction and the loader that some code runs in. They follow the thread, so asynchronous
 * code takes its scope along to the stages that use a cache.
 */
public final class Scope {
  private final Transaction transaction;
  private final Nesting nesting;

  Scope(Transaction transaction, Nesting nesting) {
    this.transaction = transaction;
    this.nesting = nesting;
  }

  public static Scope current() {
    return new Scope(Transaction.bound(), Nesting.innermost());
  }

  public boolean isInLoader() {
    return nesting != null;
  }

  /** {@link LoadContext#doNotCache} for all the keys of the loader, if there is one. */
  public void doNotCache() {
    if (nesting != null) {
      nesting.isTainted = true;
    }
  }

  /** Makes these calls, on this thread, as if they were made where the scope was taken. */
  public <T> T call(Supplier<T> calls) {
    return Transaction.within(transaction, () -> Nesting.within(nesting, calls));
  }
}
