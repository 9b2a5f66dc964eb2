package cacheguard.base;

import java.time.Duration;
import java.util.concurrent.atomic.AtomicLong;

/** Allows something at once, and then at most once in each period. */
public final class Throttle {
  private final long period;
  private final AtomicLong next = new AtomicLong(System.nanoTime());

  public Throttle(Duration period) {
    this.period = period.toNanos();
  }

  public boolean allows() {
    long now = System.nanoTime();
    long due = next.get();
    return now - due >= 0 && next.compareAndSet(due, now + period);
  }
}
