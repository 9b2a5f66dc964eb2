package cacheguard.spring.database;

import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** What a statement may do, judged from its text. Whatever is in doubt counts as a write. */
final class Sql {
  /** The first word, after any comments and brackets. */
  private static final Pattern VERB =
      Pattern.compile("(?:[\\s(]++|--[^\\n]*+|/\\*(?!!).*?\\*/)*+(\\w*)", Pattern.DOTALL);

  private static final List<String> QUERIES = List.of("select", "with", "values", "show");

  /** Within a query: a WITH that changes rows, SELECT INTO, FOR UPDATE. */
  private static final List<String> CHANGES = List.of("into", "update", "delete");

  private Sql() {}

  static boolean begins(String sql) {
    String verb = verb(sql);
    return verb.equalsIgnoreCase("begin") || verb.equalsIgnoreCase("start");
  }

  static boolean rollsBack(String sql) {
    return verb(sql).equalsIgnoreCase("rollback");
  }

  static boolean mayWrite(String sql) {
    if (QUERIES.stream().noneMatch(verb(sql)::equalsIgnoreCase)) {
      return true;
    }
    int word = 0;
    for (int i = 0; i < sql.length(); i++) {
      char next = sql.charAt(i);
      if (!Character.isJavaIdentifierPart(next)) {
        if (next == ';' && !sql.substring(i + 1).isBlank() || changes(sql, word, i - word)) {
          return true;
        }
        word = i + 1;
      }
    }
    return changes(sql, word, sql.length() - word);
  }

  private static boolean changes(String sql, int start, int length) {
    for (String change : CHANGES) {
      if (length == change.length() && sql.regionMatches(true, start, change, 0, length)) {
        return true;
      }
    }
    return false;
  }

  private static String verb(String sql) {
    Matcher start = VERB.matcher(sql);
    return start.lookingAt() ? start.group(1) : "";
  }
}
