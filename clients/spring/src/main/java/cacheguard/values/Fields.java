package cacheguard.values;

import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.stream.Stream;

/**
 * All the reflection in the core. It names no member of any class, so no version of a library can
 * break it.
 */
final class Fields {
  /** A field that is part of an object's state. */
  record Part(Field field) {
    String name() {
      return field.getName();
    }

    Object of(Object owner) {
      try {
        return field.get(owner);
      } catch (IllegalAccessException e) {
        throw new AssertionError("It was made accessible", e);
      }
    }
  }

  private static final ClassValue<List<Part>> PARTS =
      new ClassValue<>() {
        @Override
        protected List<Part> computeValue(Class<?> type) {
          List<Field> fields = new ArrayList<>();
          for (Class<?> each = type; each != null; each = each.getSuperclass()) {
            fields.addAll(List.of(each.getDeclaredFields()));
          }
          int skipped = Modifier.STATIC | Modifier.TRANSIENT;
          fields.removeIf(field -> field.isSynthetic() || (field.getModifiers() & skipped) != 0);
          if (type.isRecord()) {
            var names = Stream.of(type.getRecordComponents()).map(each -> each.getName()).toList();
            fields.sort(Comparator.comparing(field -> names.indexOf(field.getName())));
          }
          boolean isOpen =
              type.getClassLoader() != null && fields.stream().allMatch(Field::trySetAccessible);
          return isOpen ? fields.stream().map(Part::new).toList() : null;
        }
      };

  private Fields() {}

  /** A record's are in its order. Null for a class that is closed to us, as the JDK's are. */
  static List<Part> of(Class<?> type) {
    return PARTS.get(type);
  }
}
