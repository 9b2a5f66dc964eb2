package cacheguard.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import cacheguard.spring.caches.CacheguardCache;
import cacheguard.spring.settings.RedisByDefault;
import java.time.Duration;
import java.util.UUID;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.boot.test.util.TestPropertyValues;
import org.springframework.cache.CacheManager;
import org.springframework.cache.support.NoOpCacheManager;
import org.springframework.context.annotation.Bean;
import org.springframework.context.support.GenericApplicationContext;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.core.io.ClassPathResource;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

@Timeout(120)
@ExtendWith(OutputCaptureExtension.class)
class StartUpTest {
  private static final String QUIET = "logging.level.root=off";
  private static final String WARNINGS = "logging.level.cacheguard=warn";

  private static void assertStops(SpringApplicationBuilder app, String message) {
    assertThatThrownBy(app.properties(QUIET)::run)
        .satisfies(
            e ->
                assertThat(NestedExceptionUtils.getMostSpecificCause(e))
                    .hasMessageContaining(message));
  }

  @ParameterizedTest
  @CsvSource(
      quoteCharacter = '"',
      value = {
        "defaults.ttl=300, ttl must be a duration with a unit",
        "caches.a.ttl=0, cacheguard.caches.a: ttl must be a duration with a unit",
        "caches.a.lock-ttl=2h, from 1ms to 1h",
        "caches.a.jitter=0.1, 0.1",
        "caches.a.tll=1s, cacheguard.caches.a.tll",
        "caches.a.tags=user:#id, tags must be SpEL",
        "caches.a.evict-stale=1s, has no effect without stale",
        "caches.feeds.tags='user:' + #idd, \"uses #idd, which is no argument of\"",
      })
  void badSettingStopsTheStart(String property, String message) {
    assertStops(App.on(false, "cacheguard." + property), message);
  }

  @Test
  void settingsThatCouldMeanTwoCachesStopTheStart() {
    assertStops(
        App.on(false, "spring.cache.cache-names=a:b,a.b", "cacheguard.caches.ab.ttl=1h"),
        "could mean any of [a.b, a:b]");
  }

  @Test
  void cacheThatCannotBeClearedIsNamed(CapturedOutput log) {
    App.on(false, WARNINGS, "spring.cache.redis.use-key-prefix=false").run().close();
    assertThat(log).contains("Cache 'products' has no key prefix", "changeAll", "clear-by");
  }

  @Test
  void timeToIdleThatCannotBeHonouredStopsTheStart() {
    var idle =
        RedisCacheConfiguration.defaultCacheConfig()
            .entryTtl(Duration.ofHours(1))
            .enableTimeToIdle();
    assertStops(
        App.on(false, "cacheguard.caches.feeds.stale=1m")
            .initializers(App.customizer(builder -> builder.cacheDefaults(idle))),
        "cache 'feeds' has enableTimeToIdle()");
  }

  @Test
  void misspeltCacheIsNamed(CapturedOutput log) {
    App.on(false, WARNINGS, "cacheguard.caches.prodcts.ttl=1h", "cacheguard.caches.feeds.ttl=1h")
        .run()
        .close();
    assertThat(log)
        .contains("cacheguard.caches.prodcts is for a cache that no annotation")
        .doesNotContain("cacheguard.caches.feeds");
  }

  @Test
  void serverWithoutTheModuleStopsTheStartUnlessTheLibraryIsOff() throws Exception {
    try (Server bare = new Server(false)) {
      assertStops(App.on(false, bare.port), "does not have the Cacheguard module");
      try (var app = App.on(false, bare.port, "cacheguard.enabled=false").run()) {
        assertThat(App.shop(app).product("1", () -> "row")).isEqualTo("row");
      }
    }
  }

  @Test
  void anotherCacheTypeTurnsTheLibraryOff() {
    try (var app = App.on(false, "spring.cache.type=none", "cacheguard.defaults.ttl=1h").run()) {
      assertThat(app.getBean(CacheManager.class)).isInstanceOf(NoOpCacheManager.class);
    }
  }

  @Test
  void settingsMakeRedisTheDefaultCacheType() {
    var context = new GenericApplicationContext();
    new RedisByDefault().initialize(context);
    assertThat(context.getEnvironment().getProperty("spring.cache.type")).isNull();
    TestPropertyValues.of("cacheguard.caches.a.ttl=1h").applyTo(context);
    new RedisByDefault().initialize(context);
    assertThat(context.getEnvironment().getProperty("spring.cache.type")).isEqualTo("redis");
  }

  /** A factory of no client that the library knows. */
  static class OtherClient {
    @Bean
    RedisConnectionFactory redisConnectionFactory() {
      var real = new LettuceConnectionFactory("127.0.0.1", App.port(false));
      real.start();
      return (RedisConnectionFactory) new ProxyFactory(real).getProxy();
    }
  }

  @Test
  void anotherClientKeepsSpringsCache(CapturedOutput log) throws Exception {
    try (var app = App.on(false, WARNINGS).sources(OtherClient.class).run()) {
      assertThat(App.shop(app).product("" + UUID.randomUUID(), () -> "row")).isEqualTo("row");
    }
    assertThat(log).containsOnlyOnce("Cache 'products' is not guarded");
  }

  @EnableAutoConfiguration
  static class NoAnnotations {}

  @Test
  void thereIsAManagerWithoutEnableCaching() {
    var builder = new SpringApplicationBuilder(NoAnnotations.class);
    try (var app = builder.properties(App.properties(false, App.port(false))).run()) {
      assertThat(CacheguardCache.in(app.getBean(CacheManager.class).getCache("any"))).isNotNull();
    }
  }

  @Test
  void settingsAreDescribedForIdes() throws Exception {
    var metadata = new ClassPathResource("META-INF/spring-configuration-metadata.json");
    assertThat(metadata.getFile())
        .content()
        .contains("cacheguard.defaults.when-shed", "How long a value is fresh");
  }
}
