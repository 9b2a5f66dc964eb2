package cacheguard.spring.database;

import java.util.ArrayList;
import java.util.List;

/** What this thread does to databases while a method runs. */
public final class Activity {
  private static final ThreadLocal<List<Activity>> WATCHING =
      ThreadLocal.withInitial(ArrayList::new);

  public volatile boolean hasCommitted;
  public volatile boolean hasRolledBack;

  /** When its first statement began, or null. */
  Long since;

  /** Whether that statement only read. */
  boolean readsFirst;

  /** Runs once, just before the first write. */
  public Runnable beforeWrite;

  public void watch() {
    WATCHING.get().add(this);
  }

  public void stop() {
    WATCHING.get().remove(this);
  }

  static void noteStatement(long time, boolean writes) {
    for (Activity each : WATCHING.get()) {
      if (each.since == null) {
        each.since = time;
        each.readsFirst = !writes;
      }
    }
  }

  static void noteWrite() {
    for (Activity each : WATCHING.get()) {
      if (each.beforeWrite != null) {
        each.beforeWrite.run();
        each.beforeWrite = null;
      }
    }
  }

  static void noteCommit() {
    WATCHING.get().forEach(each -> each.hasCommitted = true);
  }

  static void noteRollback() {
    WATCHING.get().forEach(each -> each.hasRolledBack = true);
  }
}
