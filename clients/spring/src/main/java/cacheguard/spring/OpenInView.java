package cacheguard.spring;

import java.util.ArrayList;
import java.util.List;
import java.util.function.Supplier;
import org.hibernate.Session;
import org.hibernate.engine.spi.SessionImplementor;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.orm.jpa.EntityManagerHolder;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.util.ClassUtils;

/**
 * Keeps a load from seeing entities that the request read before the lock was taken.
 *
 * <p>With open-in-view, one Hibernate session serves a whole request, and answers a query with the
 * copy of the entity that it already has. That copy may be older than an eviction, which no token
 * can know. So the load gets an empty session. It shares the request's JDBC connection, because
 * requests that each need two can deadlock a pool.
 */
final class OpenInView {
  static final boolean HAS_REMEDY =
      ClassUtils.isPresent("org.hibernate.Session", null)
          && ClassUtils.isPresent("org.springframework.orm.jpa.EntityManagerHolder", null);

  private OpenInView() {}

  static Object withEmptySession(Supplier<Object> load) {
    // A transaction that writes must see, and flush, its own entities.
    return HAS_REMEDY && !Transaction.mayWrite() ? Hibernate.withEmptySession(load) : load.get();
  }

  /** After its first query, a request's session keeps the connection until the request ends. */
  static boolean hasQueried() {
    return HAS_REMEDY && Hibernate.hasEntities();
  }

  /** Loaded only if Hibernate is present. */
  private static final class Hibernate {
    static boolean hasEntities() {
      for (Object resource : TransactionSynchronizationManager.getResourceMap().values()) {
        if (resource instanceof Empty
            || resource instanceof EntityManagerHolder held
                && held.getEntityManager() instanceof Session session
                && session.isOpen()
                && session.getStatistics().getEntityCount() > 0) {
          return true;
        }
      }
      return false;
    }

    static Object withEmptySession(Supplier<Object> load) {
      List<Runnable> restore = new ArrayList<>();
      try {
        for (Object key : TransactionSynchronizationManager.getResourceMap().keySet().toArray()) {
          if (TransactionSynchronizationManager.getResource(key) instanceof EntityManagerHolder held
              && held.getEntityManager() instanceof Session session
              && needsReplacing(session)) {
            bind(key, new Empty(session, held));
            restore.add(() -> bind(key, held));
          }
        }
        return load.get();
      } finally {
        restore.forEach(Runnable::run);
      }
    }

    /** A new session would lack the filters, which may be what keeps tenants apart. */
    private static boolean needsReplacing(Session session) {
      return session.getStatistics().getEntityCount() > 0
          && !session
              .unwrap(SessionImplementor.class)
              .getLoadQueryInfluencers()
              .hasEnabledFilters();
    }

    private static void bind(Object key, EntityManagerHolder holder) {
      TransactionSynchronizationManager.unbindResource(key);
      TransactionSynchronizationManager.bindResource(key, holder);
    }
  }

  /**
   * The session is left open, so that the result's lazy fields load for as long as the request's
   * would. It holds nothing but memory: the connection is closed with the request's session.
   */
  private static final class Empty extends EntityManagerHolder {
    Empty(Session request, EntityManagerHolder held) {
      super(request.sessionWithOptions().connection().openSession());
      Session session = (Session) getEntityManager();
      session.setDefaultReadOnly(request.isDefaultReadOnly());
      session.setHibernateFlushMode(request.getHibernateFlushMode());
      setSynchronizedWithTransaction(held.isSynchronizedWithTransaction());
      // Its getter is protected.
      setTransactionActive(
          (Boolean) new DirectFieldAccessor(held).getPropertyValue("transactionActive"));
      if (held.hasTimeout()) {
        setTimeoutInMillis(held.getTimeToLiveInMillis());
      }
    }
  }
}
