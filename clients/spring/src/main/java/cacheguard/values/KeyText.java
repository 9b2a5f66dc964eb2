package cacheguard.values;

import java.math.BigDecimal;
import java.math.BigInteger;
import java.time.temporal.TemporalAccessor;
import java.util.List;
import java.util.Set;
import java.util.StringJoiner;
import java.util.UUID;
import java.util.regex.Pattern;

/** The text of a key. It is the same for equal keys in every process, and for no two others. */
public final class KeyText {
  private static final Set<Class<?>> PLAIN =
      Set.of(
          String.class,
          Long.class,
          Integer.class,
          Short.class,
          Byte.class,
          Double.class,
          Float.class,
          BigInteger.class,
          BigDecimal.class,
          Boolean.class,
          Character.class,
          UUID.class);
  private static final Pattern AMBIGUOUS = Pattern.compile("^$|^null$|[,\\[\\]\"]");

  private KeyText() {}

  /** {@code wayOut} says what to do about a key that has no such text. */
  public static String of(Object key, String wayOut) {
    Class<?> type = key.getClass();
    if (PLAIN.contains(type)
        || key instanceof Enum
        || key instanceof TemporalAccessor && type.getName().startsWith("java.time.")) {
      return key.toString();
    }
    if (key instanceof List<?> list) {
      StringJoiner text = new StringJoiner(", ", "[", "]");
      list.forEach(item -> text.add(part(item, wayOut)));
      return text.toString();
    }
    if (!type.isRecord() || Fields.of(type) == null) {
      throw new IllegalArgumentException(
          "The toString() of a %s may not tell one from another: %s"
              .formatted(type.getName(), wayOut));
    }
    StringJoiner text = new StringJoiner(", ", type.getSimpleName() + "[", "]");
    Fields.of(type).forEach(field -> text.add(field.name() + "=" + part(field.of(key), wayOut)));
    return text.toString();
  }

  private static String part(Object item, String wayOut) {
    if (item == null) {
      return "null";
    }
    String text = of(item, wayOut);
    return (item instanceof String || item instanceof Character) && AMBIGUOUS.matcher(text).find()
        ? '"' + text.replace("\"", "\"\"") + '"'
        : text;
  }
}
