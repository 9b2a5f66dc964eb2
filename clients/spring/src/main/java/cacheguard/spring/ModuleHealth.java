package cacheguard.spring;

import static java.util.concurrent.TimeUnit.SECONDS;

import cacheguard.Cacheguard;
import cacheguard.ModuleException;
import cacheguard.base.Futures;
import java.util.Comparator;

/** Whether every primary has the module, for start-up and for Actuator's health endpoint. */
record ModuleHealth(State state, String detail) {
  private static final long PATIENCE_SECONDS = 10;

  /** From best to worst, each with its Actuator status. */
  enum State {
    LOADED("UP"),
    /** Boot's own indicator reports that, unless the application has chosen to turn it off. */
    UNREACHABLE("UNKNOWN"),
    MISSING("DOWN");

    final String status;

    State(String status) {
      this.status = status;
    }
  }

  static ModuleHealth of(Cacheguard client) {
    try {
      Futures.await(client.checkModuleAsync().copy().orTimeout(PATIENCE_SECONDS, SECONDS));
      return new ModuleHealth(State.LOADED, "0.3.0 or later");
    } catch (ModuleException e) {
      return new ModuleHealth(State.MISSING, e.getMessage());
    } catch (RuntimeException e) {
      return new ModuleHealth(State.UNREACHABLE, Futures.unwrap(e).toString());
    }
  }

  static ModuleHealth worstOf(Clients clients) {
    return clients.all().stream()
        .map(ModuleHealth::of)
        .max(Comparator.comparing(ModuleHealth::state))
        .orElse(new ModuleHealth(State.UNREACHABLE, "not in use"));
  }
}
