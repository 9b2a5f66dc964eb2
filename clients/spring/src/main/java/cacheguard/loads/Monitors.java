package cacheguard.loads;

import java.lang.Thread.State;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadInfo;
import java.util.concurrent.locks.LockSupport;

/** What the JVM tells of a thread that is kept from a monitor or a lock. */
final class Monitors {
  private static final boolean ARE_VISIBLE =
      ModuleLayer.boot().findModule("java.management").isPresent();

  private Monitors() {}

  /** Whether it is kept from one now, whose owner may be waiting for it. False for null. */
  static boolean mayBeDeadlocked(Thread thread) {
    return thread != null && isLockedOut(thread) && !isOwnerAtWork(thread);
  }

  private static boolean isLockedOut(Thread thread) {
    Object blocker = LockSupport.getBlocker(thread);
    return thread.getState() == State.BLOCKED
        || blocker != null
            && blocker.getClass().getName().startsWith("java.util.concurrent.locks.Reentrant");
  }

  /** A caller that waits for a load is in neither state. Of virtual threads nothing is told. */
  private static boolean isOwnerAtWork(Thread waiter) {
    ThreadInfo waiting = describe(waiter.getId());
    ThreadInfo owner = waiting == null ? null : describe(waiting.getLockOwnerId());
    State state = owner == null ? null : owner.getThreadState();
    return state == State.RUNNABLE || state == State.TIMED_WAITING;
  }

  private static ThreadInfo describe(long id) {
    return ARE_VISIBLE && id > 0 ? ManagementFactory.getThreadMXBean().getThreadInfo(id) : null;
  }
}
