package cacheguard.spring.database;

import java.util.Collections;
import java.util.Set;
import java.util.WeakHashMap;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.hibernate.FlushMode;
import org.hibernate.Session;
import org.hibernate.bytecode.enhance.spi.LazyPropertyInitializer;
import org.hibernate.engine.spi.EntityEntry;
import org.hibernate.engine.spi.EntityEntryExtraState;
import org.hibernate.engine.spi.PersistenceContext;
import org.hibernate.engine.spi.SessionImplementor;
import org.hibernate.engine.spi.Status;
import org.hibernate.event.spi.EventType;
import org.hibernate.event.spi.PostLoadEvent;
import org.hibernate.event.spi.PostLoadEventListener;
import org.hibernate.persister.entity.EntityPersister;

/** The entities that a Hibernate session remembers. It is loaded only if Hibernate is present. */
final class HibernateRows {
  private static final Log LOG = LogFactory.getLog(HibernateRows.class);

  /** Beyond this many entities, a read-only session keeps its saving of memory. */
  private static final int MOST_COPIES = 10_000;

  private static final Set<Object> WATCHED_FACTORIES =
      Collections.synchronizedSet(Collections.newSetFromMap(new WeakHashMap<>()));

  /** How a session's entities differ from their rows, from best to worst. */
  enum Edits {
    NONE,
    /** A flush would write them. */
    PENDING,
    /** Nothing will write them, or there is no telling. */
    UNSAVED
  }

  private final SessionImplementor session;

  private HibernateRows(SessionImplementor session) {
    this.session = session;
  }

  /** Null for another provider's entity manager. */
  static HibernateRows of(Object manager) {
    return manager instanceof Session session && session.isOpen()
        ? new HibernateRows(session.unwrap(SessionImplementor.class))
        : null;
  }

  int count() {
    return session.getPersistenceContextInternal().getNumberOfManagedEntities();
  }

  /** Hibernate keeps no copy of a read-only entity as it was loaded, so from now on we do. */
  void watch() {
    if (WATCHED_FACTORIES.add(session.getFactory())) {
      PostLoadEventListener listener = HibernateRows::copyIfReadOnly;
      var listeners = session.getFactory().getEventEngine().getListenerRegistry();
      listeners.getEventListenerGroup(EventType.POST_LOAD).appendListener(listener);
    }
  }

  private static void copyIfReadOnly(PostLoadEvent event) {
    SessionImplementor session = event.getSession();
    if (session == null) {
      return; // A stateless session remembers nothing.
    }
    PersistenceContext context = session.getPersistenceContextInternal();
    EntityEntry entry = context.getEntry(event.getEntity());
    if (entry != null
        && entry.getStatus() == Status.READ_ONLY
        && context.getNumberOfManagedEntities() <= MOST_COPIES) {
      try {
        entry.addExtraState(new Copy(copyOf(event.getEntity(), entry.getPersister())));
      } catch (RuntimeException e) {
        LOG.debug("An entity cannot be copied, and so counts as changed", e);
      }
    }
  }

  private static Object[] copyOf(Object entity, EntityPersister type) {
    Object[] values = type.getValues(entity);
    for (int i = 0; i < values.length; i++) {
      if (values[i] != LazyPropertyInitializer.UNFETCHED_PROPERTY) {
        values[i] = type.getPropertyTypes()[i].deepCopy(values[i], type.getFactory());
      }
    }
    return values;
  }

  /** Hibernate's own {@code isDirty} cascades and runs callbacks, so it would change things. */
  Edits edits() {
    PersistenceContext context = session.getPersistenceContextInternal();
    boolean[] found = {false};
    context.forEachCollectionEntry((items, entry) -> found[0] |= items.isDirty(), false);
    for (var each : context.reentrantSafeEntityEntries()) {
      boolean isReadOnly = each.getValue().getStatus() == Status.READ_ONLY;
      if ((isReadOnly || !found[0]) && isEdited(each.getKey(), each.getValue())) {
        if (isReadOnly) {
          return Edits.UNSAVED;
        }
        found[0] = true;
      }
    }
    boolean flushes = session.getHibernateFlushMode() != FlushMode.MANUAL;
    return !found[0] ? Edits.NONE : flushes ? Edits.PENDING : Edits.UNSAVED;
  }

  private boolean isEdited(Object entity, EntityEntry entry) {
    if (!entry.isExistsInDatabase() || entry.getStatus() == Status.DELETED) {
      return true;
    }
    Object[] loaded = entry.getStatus() == Status.MANAGED ? entry.getLoadedState() : null;
    if (entry.getStatus() == Status.READ_ONLY) {
      Copy copy = entry.getExtraState(Copy.class);
      if (copy == null) {
        return true;
      }
      loaded = copy.values;
    }
    EntityPersister type = entry.getPersister();
    return loaded != null
        && type.findDirty(type.getValues(entity), loaded, entity, session) != null;
  }

  /** It goes with the entity's entry, as a link in Hibernate's chain of such states. */
  private static final class Copy implements EntityEntryExtraState {
    private final Object[] values;
    private EntityEntryExtraState next;

    Copy(Object[] values) {
      this.values = values;
    }

    @Override
    public void addExtraState(EntityEntryExtraState state) {
      if (next == null) {
        next = state;
      } else {
        next.addExtraState(state);
      }
    }

    @Override
    public <T extends EntityEntryExtraState> T getExtraState(Class<T> type) {
      return next == null || type.isInstance(next) ? type.cast(next) : next.getExtraState(type);
    }
  }
}
