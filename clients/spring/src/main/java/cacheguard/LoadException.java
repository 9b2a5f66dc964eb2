package cacheguard;

/**
 * Carries a loader's exception as its cause. {@code get} uses it only for a checked exception, and
 * {@code acquire} for any exception of another caller's load that this caller shared.
 */
public final class LoadException extends RuntimeException {
  private static final long serialVersionUID = 1;

  LoadException(Throwable cause) {
    super(cause);
  }

  /** What a caller with a loader of its own is given. */
  static Throwable forCaller(Throwable thrown) {
    Throwable cause = thrown instanceof LoadException ? thrown.getCause() : thrown;
    return cause instanceof RuntimeException || cause instanceof Error
        ? cause
        : new LoadException(cause);
  }
}
