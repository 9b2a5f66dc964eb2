package cacheguard.spring.database;

import java.util.List;
import java.util.Locale;
import java.util.Set;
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

  /** The keywords, types and built-in functions that may precede a bracket, and change no row. */
  private static final Set<String> HARMLESS =
      Set.of(
          """
          against all and any array as between by case distinct else except exists filter from group
          having ilike in index intersect is join lateral like limit match materialized not offset on
          or over row select some then top union using values when where
          char decimal numeric timestamp varchar
          array_agg avg count dense_rank group_concat json_agg json_arrayagg jsonb_agg lag lead listagg
          max min rank row_number string_agg sum
          cast coalesce convert decode greatest if ifnull isnull least nullif nvl unnest
          abs ceil ceiling floor mod nextval power rand random round sqrt trunc truncate
          char_length concat concat_ws find_in_set instr left length locate lower lpad position replace
          field format ltrim md5 regexp_replace rtrim split_part st_contains st_distance st_within
          right rpad substr substring substring_index to_char to_tsquery to_tsvector trim upper
          curdate current_date current_timestamp date date_add date_format date_part date_sub
          date_trunc datediff day extract from_unixtime getdate hour month now str_to_date
          timestampdiff to_date to_timestamp unix_timestamp year
          json_build_object json_contains json_extract json_object json_unquote json_value
          jsonb_build_object
          """
              .split("\\s+"));

  private Sql() {}

  static boolean begins(String sql) {
    String verb = verb(sql);
    return verb.equalsIgnoreCase("begin") || verb.equalsIgnoreCase("start");
  }

  static boolean rollsBack(String sql) {
    return verb(sql).equalsIgnoreCase("rollback");
  }

  /** A function of the application's own may write too, unless the database would refuse that. */
  static boolean mayWrite(String sql, boolean isReadOnly) {
    Matcher verb = VERB.matcher(sql);
    if (!verb.lookingAt() || QUERIES.stream().noneMatch(verb.group(1)::equalsIgnoreCase)) {
      return true;
    }
    String text = sql.substring(verb.end()).toLowerCase(Locale.ROOT);
    String last = "";
    for (int start = 0, end; start < text.length(); start = end) {
      end = endOfToken(text, start);
      String token = text.substring(start, end);
      if (token.isBlank()) {
        continue;
      }
      if (CHANGES.contains(token)
          || last.equals(";")
          || token.equals("(") && !isReadOnly && isOwnFunction(last)) {
        return true;
      }
      last = token;
    }
    return false;
  }

  /** A token is a word, or any other character. */
  private static int endOfToken(String text, int start) {
    int end = start;
    while (end < text.length() && Character.isJavaIdentifierPart(text.charAt(end))) {
      end++;
    }
    return Math.max(end, start + 1);
  }

  /** The token may also be the end of a quoted name. */
  private static boolean isOwnFunction(String token) {
    return !token.isEmpty()
        && (Character.isJavaIdentifierPart(token.charAt(0)) || "\"`]".contains(token))
        && !HARMLESS.contains(token);
  }

  private static String verb(String sql) {
    Matcher start = VERB.matcher(sql);
    return start.lookingAt() ? start.group(1) : "";
  }
}
