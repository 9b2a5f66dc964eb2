package cacheguard.spring.database;

import cacheguard.Transaction;
import jakarta.persistence.EntityManager;
import java.time.Duration;
import java.util.Collection;
import java.util.Collections;
import java.util.Map;
import java.util.WeakHashMap;
import org.hibernate.Session;
import org.hibernate.engine.spi.EntityEntry;
import org.hibernate.engine.spi.PersistenceContext;
import org.hibernate.engine.spi.SessionImplementor;
import org.hibernate.engine.spi.Status;
import org.hibernate.persister.entity.EntityPersister;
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

  /** Not for each thread, since an asynchronous request takes its session to another. */
  private static final Map<Object, Long> FIRST_STATEMENTS =
      Collections.synchronizedMap(new WeakHashMap<>());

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

  private static boolean isSession(Object resource) {
    return isJpa(resource) || resource.getClass().getName().equals(MYBATIS);
  }

  static void noteStatement(long now) {
    for (Object resource : bound()) {
      if (isSession(resource)) {
        FIRST_STATEMENTS.putIfAbsent(resource, now);
      }
    }
  }

  /** A time so long ago that nothing is cached from a view that began then. */
  static long unknown() {
    return System.nanoTime() - Duration.ofDays(1).toNanos();
  }

  /** When the oldest row that a session may remember was read, or null if there is none. */
  static Long since() {
    Long oldest = null;
    for (Object resource : bound()) {
      if (isSession(resource)) {
        Long first = FIRST_STATEMENTS.get(resource);
        if (HIBERNATE && isJpa(resource) && Entities.areVisible(resource)) {
          first = Entities.count(resource) == 0 ? null : first != null ? first : (Long) unknown();
        }
        oldest = older(oldest, first);
      }
    }
    return oldest;
  }

  static Long older(Long one, Long other) {
    return one == null || other != null && other - one < 0 ? other : one;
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

  private static boolean describe(Transaction view) {
    // Nothing is flushed here, so what the loader does to its entities is a part of its result.
    view.writtenIf(() -> false);
    // After its first statement, a request's session keeps its connection to the end.
    view.holdsConnection(bound().stream().anyMatch(FIRST_STATEMENTS::containsKey));
    date(view, null);
    return areDirty(false);
  }

  /**
   * Dates the view from the snapshot or a session, whichever is older. The core asks whether a
   * caller has written only after a miss, and before it reads the view, so hits do not pay for it.
   */
  static void date(Transaction view, Long snapshot) {
    Long oldest = older(snapshot, since());
    if (oldest != null) {
      view.viewSince(oldest);
    }
  }

  /**
   * Whether an entity has been changed in memory, which no statement shows until it is flushed.
   *
   * @param otherwise the answer for a provider whose entities cannot be seen
   */
  static boolean areDirty(boolean otherwise) {
    for (Object resource : bound()) {
      if (isJpa(resource)
          && (HIBERNATE && Entities.areVisible(resource)
              ? Entities.areDirty(resource, otherwise)
              : otherwise)) {
        return true;
      }
    }
    return false;
  }

  /** Loaded only if Hibernate is present. */
  private static final class Entities {
    /** Comparing them all at each miss would make a batch job quadratic. */
    private static final int MOST_COMPARED = 1000;

    private static EntityManager manager(Object holder) {
      return ((EntityManagerHolder) holder).getEntityManager();
    }

    static boolean areVisible(Object holder) {
      return manager(holder) instanceof Session && manager(holder).isOpen();
    }

    static int count(Object holder) {
      return ((Session) manager(holder)).getStatistics().getEntityCount();
    }

    /** Hibernate's own {@code isDirty} cascades and runs callbacks, so it would change things. */
    static boolean areDirty(Object holder, boolean otherwise) {
      if (count(holder) > MOST_COMPARED) {
        return otherwise;
      }
      SessionImplementor session = manager(holder).unwrap(SessionImplementor.class);
      PersistenceContext context = session.getPersistenceContextInternal();
      for (var each : context.reentrantSafeEntityEntries()) {
        if (isDirty(each.getKey(), each.getValue(), session)) {
          return true;
        }
      }
      boolean[] found = {false};
      context.forEachCollectionEntry((items, entry) -> found[0] |= items.isDirty(), false);
      return found[0];
    }

    private static boolean isDirty(Object entity, EntityEntry entry, SessionImplementor session) {
      if (!entry.isExistsInDatabase() || entry.getStatus() == Status.DELETED) {
        return true;
      }
      EntityPersister type = entry.getPersister();
      return entry.getStatus() == Status.MANAGED
          && entry.getLoadedState() != null
          && type.findDirty(type.getValues(entity), entry.getLoadedState(), entity, session)
              != null;
    }
  }
}
