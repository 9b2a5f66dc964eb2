package cacheguard.spring.database;

import cacheguard.Transaction;
import cacheguard.spring.database.HibernateRows.Edits;
import java.time.Duration;
import java.util.Collection;
import java.util.Collections;
import java.util.Map;
import java.util.WeakHashMap;
import org.springframework.orm.jpa.EntityManagerHolder;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.util.ClassUtils;

/**
 * The JPA and MyBatis sessions that are bound to this thread. A session answers a query with the
 * row that it remembers, so its view is as old as the first statement that ran while it was bound.
 */
final class Sessions {
  private static final String MYBATIS = "org.mybatis.spring.SqlSessionHolder";
  private static final boolean JPA =
      isPresent("org.springframework.orm.jpa.EntityManagerHolder")
          && isPresent("jakarta.persistence.EntityManager");
  private static final boolean HIBERNATE = JPA && isPresent("org.hibernate.Session");

  /** Comparing all of a larger session's entities at each miss would make a batch job quadratic. */
  private static final int LARGEST_SMALL_SESSION = 1000;

  private static final long MOST_COMPARISONS = 2_000_000;

  /** A session that has run a statement. */
  private static final class Used {
    long since = System.nanoTime();
    boolean hasWritten;
    long comparisons;
  }

  /** Not for each thread, since an asynchronous request takes its session to another. */
  private static final Map<Object, Used> USED = Collections.synchronizedMap(new WeakHashMap<>());

  /**
   * What the sessions mean for a load.
   *
   * @param since when the oldest row that one may remember was read, or null if there is none
   * @param hasWritten whether such a row is older than a write of the caller's own, so that another
   *     caller's load could be of the same age and yet lack that write
   * @param hasEdits whether an entity has been changed in memory, which shows in no statement yet
   * @param isOpaque whether there is a session in which that cannot be seen
   */
  record Memory(Long since, boolean hasWritten, boolean hasEdits, boolean isOpaque) {}

  private Sessions() {}

  private static boolean isPresent(String type) {
    return ClassUtils.isPresent(type, Sessions.class.getClassLoader());
  }

  private static Collection<Object> bound() {
    return TransactionSynchronizationManager.getResourceMap().values();
  }

  private static boolean isJpa(Object resource) {
    return JPA && resource instanceof EntityManagerHolder;
  }

  static boolean haveEntities() {
    return bound().stream().anyMatch(Sessions::isJpa);
  }

  private static boolean isSession(Object resource) {
    return isJpa(resource) || resource.getClass().getName().equals(MYBATIS);
  }

  private static HibernateRows hibernate(Object resource) {
    return HIBERNATE && resource instanceof EntityManagerHolder holder
        ? HibernateRows.of(holder.getEntityManager())
        : null;
  }

  static void noteStatement(boolean writes, boolean isDirtyRead) {
    for (Object resource : bound()) {
      if (isSession(resource)) {
        if (USED.putIfAbsent(resource, new Used()) == null && hibernate(resource) != null) {
          hibernate(resource).watch();
        }
        Used used = USED.get(resource);
        used.hasWritten |= writes;
        used.since = isDirtyRead ? unknown() : used.since;
      }
    }
  }

  /** When the first statement ran in any of them, or null. */
  static Long firstUse() {
    Long first = null;
    for (Object resource : bound()) {
      Used used = isSession(resource) ? USED.get(resource) : null;
      first = used == null ? first : older(first, used.since);
    }
    return first;
  }

  /** A time so long ago that nothing is cached from a view that began then. */
  static long unknown() {
    return System.nanoTime() - Duration.ofDays(1).toNanos();
  }

  static Long older(Long one, Long other) {
    return one == null || other != null && other - one < 0 ? other : one;
  }

  /** Edits that no commit will flush are rows that never were, and so are of unknown age. */
  static Memory memory(boolean flushes) {
    Long oldest = null;
    boolean hasWritten = false;
    boolean hasEdits = false;
    boolean isOpaque = false;
    for (Object resource : bound()) {
      Used used = USED.get(resource);
      Long since = used == null ? null : used.since;
      HibernateRows entities = hibernate(resource);
      if (entities == null) {
        isOpaque |= isJpa(resource);
        since =
            used == null || isJpa(resource) || MyBatisRows.watch(resource)
                ? since
                : (Long) unknown();
      } else if (entities.count() == 0) {
        since = null;
      } else if (used == null || isTooLarge(entities.count(), used)) {
        isOpaque = true;
        since = flushes && used != null ? since : (Long) unknown();
      } else {
        Edits edits = entities.edits();
        hasEdits |= edits != Edits.NONE;
        since = edits == Edits.NONE || edits == Edits.PENDING && flushes ? since : (Long) unknown();
      }
      oldest = older(oldest, since);
      hasWritten |= since != null && used != null && used.hasWritten;
    }
    return new Memory(oldest, hasWritten, hasEdits, isOpaque);
  }

  private static boolean isTooLarge(int entities, Used session) {
    return entities > LARGEST_SMALL_SESSION && (session.comparisons += entities) > MOST_COMPARISONS;
  }

  /** The view of a caller who is in no transaction, or null if no session gives it one. */
  static Transaction view() {
    for (Object resource : bound()) {
      if (isSession(resource)) {
        Transaction view = Transaction.session();
        return view.writtenIf(() -> describe(view));
      }
    }
    return null;
  }

  /** The core asks only after a miss, and before it reads the view, so hits do not pay for this. */
  private static boolean describe(Transaction view) {
    // Nothing is flushed here, so what the loader does to its entities is a part of its result.
    view.writtenIf(() -> false);
    // After its first statement, a request's session keeps its connection to the end.
    view.holdsConnection(bound().stream().anyMatch(USED::containsKey));
    Memory memory = memory(false);
    if (memory.since != null) {
      view.viewSince(memory.since);
    }
    return memory.hasWritten;
  }
}
