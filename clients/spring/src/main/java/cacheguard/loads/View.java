package cacheguard.loads;

/**
 * How old a caller's picture of the database may be. Times are of {@link System#nanoTime}.
 *
 * @param since when its transaction or session began, or else its call
 * @param isFixed false if each query sees the database anew, so that a load's view begins with it
 * @param lag how far its database may be behind the primary
 * @param holdsConnection whether the caller has a database connection that a loader may need
 */
public record View(long since, boolean isFixed, long lag, boolean holdsConnection) {
  /** When the view of a load that starts at this time began. */
  public long ofLoadAt(long time) {
    return (isFixed ? since : time) - lag;
  }

  /** Whether a row that was read in a view of that time is as good as this caller's own. */
  boolean accepts(long view) {
    return view - (since - lag) >= 0;
  }
}
