package cacheguard.spring;

import java.util.ArrayList;
import java.util.List;
import org.springframework.boot.Banner;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;

/** An application that mentions Cacheguard only in its properties. */
@EnableCaching
@EnableAutoConfiguration
class App {
  @Bean
  Shop shop() {
    return new Shop();
  }

  /** Connects to the servers that {@code clients/test} has started. */
  static SpringApplicationBuilder on(boolean cluster, String... properties) {
    List<String> all = new ArrayList<>(List.of("logging.level.root=error"));
    all.add(
        cluster
            ? "spring.data.redis.cluster.nodes=127.0.0.1:" + port(true)
            : "spring.data.redis.url=redis://127.0.0.1:" + port(false));
    all.addAll(List.of(properties));
    return new SpringApplicationBuilder(App.class)
        .bannerMode(Banner.Mode.OFF)
        .properties(all.toArray(String[]::new));
  }

  static int port(boolean cluster) {
    String port = System.getenv(cluster ? "CLUSTER_PORT" : "STANDALONE_PORT");
    if (port == null) {
      throw new IllegalStateException("These tests need servers: run clients/test spring");
    }
    return Integer.parseInt(port);
  }

  static Shop shop(ConfigurableApplicationContext context) {
    return context.getBean(Shop.class);
  }
}
