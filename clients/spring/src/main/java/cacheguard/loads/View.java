package cacheguard.loads;

/**
 * How old a caller's picture of the database may be. Times are of {@link System#nanoTime}.
 *
 * @param called when its call began
 * @param since when its transaction or session began, or null if each query sees the database anew
 * @param lag how far its database may be behind the primary
 * @param connected whether the caller has a database connection that a loader may need
 */
public record View(long called, Long since, long lag, Connected connected) {
  /** A transaction may take its connection only at its first statement. */
  public enum Connected {
    NO,
    PERHAPS,
    YES
  }

  /** When the view of a load that starts at this time began. */
  public long ofLoadAt(long time) {
    return (since == null ? time : since) - lag;
  }

  /** Whether the row of a load that started then, in that view, is as good as this caller's own. */
  boolean accepts(long start, long view) {
    return start - called >= 0 && view - ofLoadAt(called) >= 0;
  }
}
