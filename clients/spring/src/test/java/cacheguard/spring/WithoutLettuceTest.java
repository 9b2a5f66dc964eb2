package cacheguard.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import cacheguard.Cacheguard;
import java.io.File;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.Callable;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;
import org.redisson.spring.data.connection.RedissonConnectionFactory;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.context.annotation.Bean;
import org.springframework.data.redis.connection.RedisConnectionFactory;

/** Applications on Jedis or Redisson, which exclude Lettuce. */
@Timeout(180)
class WithoutLettuceTest {
  @Test
  void jedisAndRedissonAreGuarded() throws Exception {
    List<URL> jars = new ArrayList<>();
    for (String path : System.getProperty("java.class.path").split(File.pathSeparator)) {
      if (!path.contains("lettuce-core")) {
        jars.add(new File(path).toURI().toURL());
      }
    }
    ClassLoader usual = Thread.currentThread().getContextClassLoader();
    try (var loader =
        new URLClassLoader(jars.toArray(URL[]::new), ClassLoader.getPlatformClassLoader())) {
      Thread.currentThread().setContextClassLoader(loader);
      Object stories = loader.loadClass(Stories.class.getName()).getConstructor().newInstance();
      assertThat(((Callable<?>) stories).call())
          .isEqualTo(List.of("JedisConnectionFactory", "RedissonConnectionFactory"));
    } finally {
      Thread.currentThread().setContextClassLoader(usual);
    }
  }

  @Test
  void beanMayUseACacheWhileItIsDestroyedAsRedissonStillRuns() {
    String id = UUID.randomUUID().toString();
    List<Object> rows = new ArrayList<>();
    try (var app = App.on(false).sources(OnRedisson.class).run()) {
      Shop shop = App.shop(app);
      app.getBean(LastWords.class).task = () -> rows.add(shop.unsynchronized(id, () -> "row"));
    }
    assertThat(rows).containsExactly("row");
  }

  static class LastWords implements DisposableBean {
    Callable<?> task = () -> null;

    @Override
    public void destroy() throws Exception {
      task.call();
    }
  }

  static class OnRedisson {
    @Bean
    LastWords lastWords(RedissonConnectionFactory factory) {
      return new LastWords();
    }

    @Bean(destroyMethod = "shutdown")
    RedissonClient redisson() {
      Config config = new Config();
      config
          .useSingleServer()
          .setAddress("redis://127.0.0.1:" + App.port(false))
          .setConnectionMinimumIdleSize(1);
      return Redisson.create(config);
    }

    @Bean
    RedissonConnectionFactory redisConnectionFactory(RedissonClient redisson) {
      return new RedissonConnectionFactory(redisson);
    }
  }

  /** Gives the factories that it has run on. */
  public static class Stories implements Callable<List<String>> {
    @Override
    public List<String> call() throws Exception {
      List<String> factories = new ArrayList<>();
      for (var builder : List.of(App.on(false), App.on(false).sources(OnRedisson.class))) {
        try (var app = builder.run()) {
          factories.add(app.getBean(RedisConnectionFactory.class).getClass().getSimpleName());
          app.getBean(Cacheguard.class).checkModule();
          tell(App.shop(app), UUID.randomUUID().toString());
        }
      }
      return factories;
    }

    private static void tell(Shop shop, String id) throws Exception {
      Callable<Object> failing = () -> 1 / id.indexOf(id);
      assertThatThrownBy(() -> shop.product(id, failing)).isInstanceOf(ArithmeticException.class);
      Callable<Object> overtaken =
          () -> {
            shop.change(id);
            return "old";
          };
      assertThat(shop.unsynchronized(id, overtaken)).isEqualTo("old");
      assertThat(shop.unsynchronized(id, () -> "new")).isEqualTo("new");
      assertThat(shop.unsynchronized(id, failing)).isEqualTo("new");
    }
  }
}
