package cacheguard.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.Test;
import org.springframework.context.ConfigurableApplicationContext;

class ReleasedModuleTest extends Behaviour {
  private final Server server = new Server("CACHEGUARD_RELEASED_MODULE");

  ReleasedModuleTest() {
    super(false);
  }

  @Override
  int port() {
    return server.port;
  }

  @Override
  ConfigurableApplicationContext instance() {
    return App.on(false, port(), "spring.profiles.active=released").run();
  }

  @AfterAll
  @Override
  void stop() {
    super.stop();
    server.close();
  }

  @Test
  void vetoedResultLeavesNoLock() throws Exception {
    assertThat(one.unlessDraft(id, () -> "draft")).isEqualTo("draft");
    assertThat(two.product(id, () -> "row")).isEqualTo("row");
  }

  @Test
  void settingThatNeedsTheNewModuleStopsTheStart() {
    assertThatThrownBy(
            App.on(
                    false,
                    port(),
                    "cacheguard.caches.products.clear-by=tag",
                    "logging.level.root=off")
                ::run)
        .hasStackTraceContaining("[products] use tags or versions, which need Cacheguard 0.2.0");
  }
}
