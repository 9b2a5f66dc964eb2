package cacheguard.values;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.Collections;
import java.util.HashMap;
import java.util.IdentityHashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;

/** Compares a value with what a codec has made of it, field by field, as it may have no equals. */
public final class Likeness {
  private final Set<Object> seen = Collections.newSetFromMap(new IdentityHashMap<>());
  private final List<Object> path = new ArrayList<>();

  private Likeness() {}

  public static void require(Object given, Object decoded) {
    new Likeness().compare(given.getClass().getSimpleName(), given, decoded);
  }

  private void compare(Object step, Object given, Object back) {
    path.add(step);
    if (given == null || back == null) {
      check(given == back, given, back);
    } else if (given instanceof Map<?, ?> map && back instanceof Map<?, ?> other) {
      check(map.size() == other.size() && map.keySet().containsAll(other.keySet()), given, back);
      for (Map.Entry<?, ?> entry : map.entrySet()) {
        compare(entry.getKey(), entry.getValue(), other.get(entry.getKey()));
      }
    } else if (given instanceof Collection<?> items && back instanceof Collection<?> others) {
      check(
          items instanceof Set == others instanceof Set && items.size() == others.size(),
          given,
          back);
      if (items instanceof Set<?> set) {
        compareInAnyOrder(set, others);
      } else {
        compareInOrder(items, others);
      }
    } else {
      check(given.getClass() == back.getClass(), given, back);
      compareAlike(given, back);
    }
    path.remove(path.size() - 1);
  }

  private void compareAlike(Object given, Object back) {
    List<Fields.Part> fields = Fields.of(given.getClass());
    if (given instanceof Object[] items) {
      compare("items", Arrays.asList(items), Arrays.asList((Object[]) back));
    } else if (given instanceof Optional<?> optional) {
      compare("value", optional.orElse(null), ((Optional<?>) back).orElse(null));
    } else if (fields == null || given.getClass().isArray()) {
      check(Objects.deepEquals(given, back), given, back);
    } else if (seen.add(given)) {
      for (Fields.Part field : fields) {
        compare(field.name(), field.of(given), field.of(back));
      }
    }
  }

  private void compareInOrder(Collection<?> items, Collection<?> others) {
    Iterator<?> other = others.iterator();
    int index = 0;
    for (Object item : items) {
      compare(index++, item, other.next());
    }
  }

  /** An item with no equals of its own has to be searched for. */
  private void compareInAnyOrder(Set<?> items, Collection<?> others) {
    Map<Object, Object> equal = new HashMap<>();
    others.forEach(other -> equal.put(other, other));
    for (Object item : items) {
      Object other = equal.get(item);
      if (other != null || others.stream().noneMatch(each -> areAlike(item, each))) {
        compare("item", item, other != null ? other : others.iterator().next());
      }
    }
  }

  private boolean areAlike(Object given, Object back) {
    try {
      Likeness trial = new Likeness();
      trial.seen.addAll(seen);
      trial.compare("", given, back);
      return true;
    } catch (IllegalArgumentException unlike) {
      return false;
    }
  }

  private void check(boolean isAlike, Object given, Object back) {
    if (!isAlike) {
      throw new IllegalArgumentException(
          "A hit would differ from this value at %s, where %s comes back as %s. Give it a type that the codec can keep, or make the field transient."
              .formatted(
                  String.join(".", path.stream().map(String::valueOf).toList()),
                  typeOf(given),
                  typeOf(given).equals(typeOf(back)) ? "another" : typeOf(back)));
    }
  }

  private static String typeOf(Object value) {
    return value == null ? "null" : "a " + value.getClass().getSimpleName();
  }
}
