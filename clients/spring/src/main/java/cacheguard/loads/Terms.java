package cacheguard.loads;

import java.time.Duration;

/**
 * What holds for all the keys that a call asks for together.
 *
 * @param deadline when max-wait has passed
 * @param sheds whether it gives up then, instead of loading
 * @param batch the id of its query at a gate, or null for a single key
 * @param thread that of a blocked caller, or null
 */
public record Terms(
    View view, long deadline, boolean sheds, Duration maxLoad, String batch, Thread thread) {
  boolean isOverdue() {
    return System.nanoTime() - deadline >= 0;
  }

  public boolean isShed() {
    return sheds && isOverdue();
  }
}
