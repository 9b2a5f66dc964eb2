package cacheguard.spring;

import java.util.List;
import java.util.function.Consumer;
import org.aopalliance.intercept.MethodInterceptor;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.cache.interceptor.CacheResolver;
import org.springframework.context.ApplicationContextInitializer;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.support.GenericApplicationContext;
import org.springframework.data.redis.cache.RedisCacheManager.RedisCacheManagerBuilder;
import org.springframework.util.ClassUtils;

/** An application that mentions Cacheguard only in its properties. */
@EnableCaching
@EnableAutoConfiguration
class App {
  @Bean
  Shop shop() {
    return new Shop();
  }

  /** Lets a test name the cache in a method's first argument. */
  @Bean
  CacheResolver named(CacheManager manager) {
    return call -> List.of(manager.getCache((String) call.getArgs()[0]));
  }

  /** Connects to the servers that {@code clients/test} has started. */
  static SpringApplicationBuilder on(boolean cluster, String... properties) {
    return on(cluster, port(cluster), properties);
  }

  static SpringApplicationBuilder on(boolean cluster, int port, String... properties) {
    return new SpringApplicationBuilder(App.class)
        .properties(properties(cluster, port))
        .properties(properties);
  }

  static String[] properties(boolean cluster, int port) {
    return new String[] {
      "logging.level.root=error",
      "spring.main.banner-mode=off",
      "spring.cache.type=redis", // Boot would prefer Redisson's JCache.
      cluster
          ? "spring.data.redis.cluster.nodes=127.0.0.1:" + port
          : "spring.data.redis.url=redis://127.0.0.1:" + port
    };
  }

  static int port(boolean cluster) {
    return port(cluster ? "CLUSTER_PORT" : "STANDALONE_PORT");
  }

  static int port(String variable) {
    String port = System.getenv(variable);
    if (port == null) {
      throw new IllegalStateException("These tests need servers: run clients/test spring");
    }
    return Integer.parseInt(port);
  }

  /** One of the classes that Boot 4 has moved. */
  static Class<?> bootClass(String inBoot3, String inBoot4) {
    String boot = "org.springframework.boot.";
    return ClassUtils.resolveClassName(
        boot + (ClassUtils.isPresent(boot + inBoot4, null) ? inBoot4 : inBoot3), null);
  }

  /** Adds a {@code RedisCacheManagerBuilderCustomizer} bean. */
  @SuppressWarnings("unchecked")
  static ApplicationContextInitializer<GenericApplicationContext> customizer(
      Consumer<RedisCacheManagerBuilder> body) {
    String name = "RedisCacheManagerBuilderCustomizer";
    var type =
        (Class<Object>) bootClass("autoconfigure.cache." + name, "cache.autoconfigure." + name);
    MethodInterceptor customize =
        call -> {
          body.accept((RedisCacheManagerBuilder) call.getArguments()[0]);
          return null;
        };
    return context ->
        context.registerBean(type, () -> new ProxyFactory(type, customize).getProxy());
  }

  static Shop shop(ConfigurableApplicationContext context) {
    return context.getBean(Shop.class);
  }
}
