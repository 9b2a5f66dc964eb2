package cacheguard.spring.database;

import static java.sql.Connection.TRANSACTION_READ_COMMITTED;
import static java.sql.Connection.TRANSACTION_READ_UNCOMMITTED;

import cacheguard.Scope;
import cacheguard.spring.reflect.Internals;
import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import javax.sql.DataSource;
import org.springframework.util.ObjectUtils;

/** A JDBC connection that tells its thread's transaction what it does. It changes no statement. */
public final class WatchedConnection {
  /** The hidden transaction that this thread has found last, and the connection that it holds. */
  private static final ThreadLocal<Map.Entry<Connection, Followed>> HIDDEN = new ThreadLocal<>();

  private final Connection target;

  /** The data source's usual isolation for each URL, since asking may take a round trip. */
  private final Map<String, Integer> usualIsolations;

  private Integer isolation;
  private boolean autoCommits;
  private boolean used;

  /** The transaction as this connection sees it, which counts where Spring has none. */
  private Followed own;

  private WatchedConnection(Connection target, Map<String, Integer> usual) throws SQLException {
    this.target = target;
    this.usualIsolations = usual;
    this.autoCommits = target.getAutoCommit();
  }

  /**
   * A data source of the same class whose connections are watched, or null if there can be none.
   */
  public static DataSource watch(DataSource source) {
    Map<String, Integer> isolations = new ConcurrentHashMap<>();
    AtomicBoolean started = new AtomicBoolean();
    DataSource proxy =
        Internals.classProxy(
            source,
            (self, call) -> {
              Object given = call.proceed();
              Class<?> promised = call.method().getReturnType();
              if (given == null || !Connection.class.isAssignableFrom(promised)) {
                return given;
              }
              if (!started.getAndSet(true)) {
                // Boot's metrics read the pool, which exists only now, from a field of the bean.
                Internals.copyFields(source, self);
              }
              return watch((Connection) given, promised, isolations);
            });
    if (proxy != null) {
      Transactions.WATCHED.add(source);
    }
    return proxy;
  }

  /** A pool's own method may promise a class, as Druid's does. */
  private static Object watch(Connection given, Class<?> promised, Map<String, Integer> isolations)
      throws SQLException {
    if (Internals.targetOf(given) != given) {
      return given; // It has come through another data source's proxy.
    }
    Internals.Around advice = new WatchedConnection(given, isolations)::onConnection;
    return promised.isInterface()
        ? Internals.interfaceProxy(given, advice)
        : Objects.requireNonNullElse(Internals.classProxy(given, advice), given);
  }

  private Object onConnection(Object self, Internals.Invoked call) throws Throwable {
    Object first = call.argument();
    switch (call.name()) {
      case "createStatement", "prepareStatement", "prepareCall" -> {
        return Internals.interfaceProxy(
            (Statement) call.proceed(), (statement, each) -> onStatement(self, call, each));
      }
      case "setAutoCommit" -> {
        boolean commits = (Boolean) first;
        ending(call, commits, true);
        autoCommits = commits;
        if (!commits) {
          own();
        }
        return null;
      }
      case "commit" -> ending(call, true, true);
      case "rollback" -> {
        Followed open = autoCommits ? null : transaction();
        ending(call, first == null, false);
        if (open != null) {
          open.rollbackTo(first);
        }
      }
      case "setSavepoint" -> {
        Object savepoint = call.proceed();
        if (!autoCommits) {
          transaction().savepoint(savepoint);
        }
        return savepoint;
      }
      case "releaseSavepoint" -> {
        call.proceed();
        if (!autoCommits) {
          transaction().release(first);
        }
      }
      case "setTransactionIsolation" -> {
        call.proceed();
        isolation = (Integer) first;
      }
      case "close", "abort" -> {
        ending(call, true, false);
        if (used && !autoCommits && !isClosed()) {
          noteHiddenTransaction();
        }
      }
      case "unwrap" -> {
        // What is done with the driver's own connection, such as a COPY, cannot be seen.
        if (!autoCommits) {
          noteStatement(null);
        }
        return call.proceed();
      }
      default -> {
        return call.proceed();
      }
    }
    return null;
  }

  private Object onStatement(Object connection, Internals.Invoked made, Internals.Invoked call)
      throws Throwable {
    if (call.name().equals("getConnection")) {
      return connection;
    }
    if (!call.name().startsWith("execute")) {
      return call.proceed();
    }
    Object text = call.argument() instanceof String ? call.argument() : made.argument();
    boolean isUpdatable = ObjectUtils.containsElement(made.arguments(), ResultSet.CONCUR_UPDATABLE);
    Followed open = noteStatement(!isUpdatable && text instanceof String sql ? sql : null);
    try {
      return call.proceed();
    } catch (SQLException e) {
      // After a deadlock, or any error in PostgreSQL, a commit that succeeds keeps nothing.
      if (open != null) {
        open.doubt();
      }
      throw e;
    }
  }

  /** The text is null if it is not known. Gives the statement's transaction, if it has one. */
  private Followed noteStatement(String sql) throws SQLException {
    long now = System.nanoTime();
    used = true;
    autoCommits &= sql == null || !Sql.begins(sql);
    Followed open = autoCommits ? null : transaction();
    boolean writes = sql == null || Sql.mayWrite(sql, open != null && open.isReadOnly());
    Activity.noteStatement(now, writes);
    if (writes) {
      Activity.noteWrite();
    }
    Scope scope = Scope.current();
    boolean isDirtyRead =
        (!autoCommits || scope.isInLoader()) && isolation() == TRANSACTION_READ_UNCOMMITTED;
    Sessions.noteStatement(writes, isDirtyRead);
    if (isDirtyRead) {
      scope.doNotCache();
    }
    if (autoCommits) {
      if (writes) {
        Activity.noteCommit();
      }
      return null;
    }
    if (sql != null && Sql.rollsBack(sql)) {
      open.doubt();
    }
    if (writes) {
      open.noteWrite();
    }
    open.noteStatement(now, isolation() > TRANSACTION_READ_COMMITTED);
    // Only in Spring's transactions can we see whether a session remembers rows.
    if (open == own || open.hasRunAWrite() || isolation() != TRANSACTION_READ_COMMITTED) {
      open.noteSnapshot(isDirtyRead ? Sessions.unknown() : now);
    }
    return open;
  }

  private int isolation() throws SQLException {
    if (isolation == null) {
      String url = String.valueOf(target.getMetaData().getURL());
      isolation = usualIsolations.get(url);
      if (isolation == null) {
        isolation = target.getTransactionIsolation();
        usualIsolations.put(url, isolation);
      }
    }
    return isolation;
  }

  private Followed transaction() {
    Followed managed = Transactions.managed(false);
    return managed != null ? managed : own();
  }

  private Followed own() {
    if (own == null) {
      own = Followed.withoutHook();
      Transactions.ofConnections().add(own);
    }
    return own;
  }

  /** Makes a call that may end the transaction. One that throws has an unknown outcome. */
  private void ending(Internals.Invoked call, boolean ends, boolean commits) throws Throwable {
    boolean succeeded = false;
    try {
      call.proceed();
      succeeded = true;
    } finally {
      if (ends && own != null) {
        own.end(commits && succeeded);
        own = null;
        Activity.noteCommit();
      }
    }
  }

  /**
   * The connection has outlived its close, so a layer beneath us keeps it for a transaction of its
   * own, as {@code @DSTransactional} does. That layer commits unseen, and then really closes it.
   */
  private void noteHiddenTransaction() {
    var known = HIDDEN.get();
    if (known == null || known.getKey() != target || known.getValue().hasEnded()) {
      Followed hidden = Followed.hidden(this::isClosed);
      HIDDEN.set(Map.entry(target, hidden));
      Transactions.ofConnections().add(hidden);
    }
  }

  private boolean isClosed() {
    try {
      return target.isClosed();
    } catch (SQLException e) {
      return true;
    }
  }
}
