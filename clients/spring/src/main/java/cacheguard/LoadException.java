package cacheguard;

/** Carries a loader's checked exception as its cause. */
public final class LoadException extends RuntimeException {
  private static final long serialVersionUID = 1;

  LoadException(Throwable cause) {
    super(cause);
  }

  /** What the caller of a loader that threw this is given. */
  static Throwable forCaller(Throwable cause) {
    return cause instanceof RuntimeException || cause instanceof Error
        ? cause
        : new LoadException(cause);
  }
}
