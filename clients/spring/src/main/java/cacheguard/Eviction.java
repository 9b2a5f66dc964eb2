package cacheguard;

import cacheguard.base.Bytes;
import cacheguard.changes.Change;
import java.time.Duration;

/** How to evict. Each method checks its argument, and returns a changed copy. */
public final class Eviction {
  private static final Eviction PLAIN = new Eviction(null, null, null, null);

  private final Duration stale;
  private final Duration again;
  private final Long version;
  private final Duration retryFor;

  private Eviction(Duration stale, Duration again, Long version, Duration retryFor) {
    this.stale = stale;
    this.again = again;
    this.version = version;
    this.retryFor = retryFor;
  }

  /** Removes the value, and voids a load in progress. */
  public static Eviction plain() {
    return PLAIN;
  }

  /** Keeps the value as stale for this long, for caches that serve stale values. */
  public Eviction stale(Duration window) {
    Options.check("stale", window, Duration.ZERO, Options.LONGEST);
    return new Eviction(Options.unlessZero(window), again, version, retryFor);
  }

  /** Has the server repeat the eviction after this delay. */
  public Eviction again(Duration delay) {
    Options.check("again", delay, Options.SHORTEST, Options.HOUR);
    return new Eviction(stale, delay, version, retryFor);
  }

  /** The row's new version, below which fills are refused. Not for a tag. */
  public Eviction version(long number) {
    return new Eviction(stale, again, Options.checkVersion(number), retryFor);
  }

  /** How long this eviction is retried while Redis fails, instead of {@link Options#retryFor}. */
  public Eviction retryFor(Duration time) {
    Options.check("retry for", time, Duration.ZERO, Options.HOUR);
    return new Eviction(stale, again, version, time);
  }

  Change of(Change.Kind kind, Bytes name) {
    Options.require(
        kind == Change.Kind.KEY || version == null, "A tag is evicted without a version");
    return new Change(new Change.Subject(kind, name), null, stale, again, version, null);
  }

  Duration retryForOr(Duration usual) {
    return retryFor == null ? usual : retryFor;
  }
}
