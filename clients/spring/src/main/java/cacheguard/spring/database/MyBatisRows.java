package cacheguard.spring.database;

import cacheguard.Scope;
import cacheguard.spring.reflect.Internals;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;

/**
 * The rows that a MyBatis session remembers. It keeps no copy by which to tell whether one has been
 * changed in memory, so a load that is given one from before its start is not cached.
 */
@SuppressWarnings("serial")
final class MyBatisRows extends HashMap<Object, Object> {
  private final Set<Object> ofThisLoad = new HashSet<>();

  private MyBatisRows(Map<Object, Object> rows) {
    super(rows);
  }

  /** Notes that a load begins. False if the session's rows cannot be reached. */
  static boolean watch(Object holder) {
    return Internals.replaceMyBatisRows(
        holder,
        rows -> {
          MyBatisRows watched = rows instanceof MyBatisRows ours ? ours : new MyBatisRows(rows);
          watched.ofThisLoad.clear();
          return watched;
        });
  }

  @Override
  public Object put(Object query, Object rows) {
    ofThisLoad.add(query);
    return super.put(query, rows);
  }

  @Override
  public Object get(Object query) {
    Object rows = super.get(query);
    if (rows != null && !ofThisLoad.contains(query)) {
      Scope.current().doNotCache();
    }
    return rows;
  }

  @Override
  public void clear() {
    ofThisLoad.clear();
    super.clear();
  }
}
