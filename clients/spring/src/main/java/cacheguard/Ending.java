package cacheguard;

/** How a load ended. */
public enum Ending {
  /** With a value, or with no row. */
  FILL,
  /** With a result or an exception that is not to be cached. */
  PASS,
  /** The database failed. */
  FAIL,
  /** Its caller's own deadline passed. */
  DEADLINE,
  /** Its caller gave up. */
  CANCEL
}
