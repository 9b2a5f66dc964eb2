package cacheguard;

/** The server does not have the Cacheguard module, or has too old a one. */
public final class ModuleException extends IllegalStateException {
  private static final long serialVersionUID = 1;

  private ModuleException(String message, Throwable cause) {
    super(message, cause);
  }

  static ModuleException missing(Throwable reply) {
    return new ModuleException(
        "The Redis server does not have the Cacheguard module: load it on every node", reply);
  }

  static ModuleException tooOld(Throwable reply) {
    return new ModuleException(
        "The server's Cacheguard module is too old: this library needs 0.2.0 or later", reply);
  }
}
