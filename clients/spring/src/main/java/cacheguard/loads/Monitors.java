package cacheguard.loads;

import java.lang.management.ManagementFactory;
import java.lang.management.ThreadInfo;

/** Which thread waits for whose monitor or lock. The JVM does not tell that of virtual threads. */
final class Monitors {
  private static final boolean ARE_VISIBLE =
      ModuleLayer.boot().findModule("java.management").isPresent();
  private static final int LONGEST_CHAIN = 4;

  private Monitors() {}

  /** Also by way of other threads. Either thread may be null. */
  static boolean waitsFor(Thread waiter, Thread owner) {
    if (!ARE_VISIBLE
        || waiter == null
        || owner == null
        || waiter.getState() == Thread.State.RUNNABLE) {
      return false;
    }
    long next = waiter.getId();
    for (int step = 0; step < LONGEST_CHAIN && next > 0; step++) {
      ThreadInfo info = ManagementFactory.getThreadMXBean().getThreadInfo(next);
      next = info == null ? -1 : info.getLockOwnerId();
      if (next == owner.getId()) {
        return true;
      }
    }
    return false;
  }
}
