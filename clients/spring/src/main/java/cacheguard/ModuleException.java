package cacheguard;

/** The server does not have the Cacheguard module, or has too old a one. */
public final class ModuleException extends IllegalStateException {
  private static final long serialVersionUID = 1;

  ModuleException(String message, Throwable cause) {
    super(message, cause);
  }
}
