package cacheguard.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import org.aspectj.lang.JoinPoint;
import org.aspectj.lang.annotation.Aspect;
import org.aspectj.lang.annotation.Before;
import org.junit.jupiter.api.Test;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.CachingConfigurer;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.cache.concurrent.ConcurrentMapCacheManager;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.cache.interceptor.LoggingCacheErrorHandler;
import org.springframework.cache.support.CompositeCacheManager;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.dao.DataAccessException;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.serializer.Jackson2JsonRedisSerializer;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.serializer.RedisSerializer;
import reactor.core.publisher.Mono;

/** How the library fits what an application already has. */
class ApplicationTest extends TwoInstances {
  ApplicationTest() {
    super(false);
  }

  @Test
  void bootsOwnPropertiesStillApply() throws Exception {
    String boot = "spring.cache.redis.";
    try (var app =
        App.on(
                false,
                boot + "time-to-live=2h",
                boot + "key-prefix=shop:",
                boot + "cache-null-values=false")
            .run()) {
      App.shop(app).product(id, () -> "row");
      assertThat(redis.ttl("shop:products::" + id)).isBetween(6400L, 7200L);
      App.shop(app).product(id + "none", () -> null);
      until(() -> App.shop(app).product(id + "none", () -> "row") != null);
    }
  }

  @Test
  void clearingWithoutAPrefixIsRefused() {
    try (var app = App.on(false, "spring.cache.redis.use-key-prefix=false").run()) {
      assertThatThrownBy(App.shop(app)::changeAll).hasMessageContaining("no key prefix");
      App.shop(app).put("settings", id, "row");
      assertThat(redis.ttl(id)).as("a cache with no ttl keeps its values").isEqualTo(-1);
    }
  }

  @Test
  void valuesAreSharedWithSpringsRedisCache() throws Exception {
    Cache old =
        RedisCacheManager.create(first.getBean(RedisConnectionFactory.class)).getCache("products");
    one.product(id, () -> "ours");
    assertThat(old.get(id, String.class)).isEqualTo("ours");
    old.put(id, "theirs");
    until(() -> "theirs".equals(one.product(id, NO_QUERY)));
    old.put(id, null);
    until(() -> one.product(id, NO_QUERY) == null);
  }

  static class Tenants {
    static final ThreadLocal<String> CURRENT = new ThreadLocal<>();

    @Bean
    RedisCacheConfiguration format() {
      return RedisCacheConfiguration.defaultCacheConfig()
          .computePrefixWith(name -> CURRENT.get() + ":" + name + ":")
          .serializeValuesWith(SerializationPair.fromSerializer(RedisSerializer.string()));
    }
  }

  @Test
  void configurationBeanSetsTheFormatAndMayDependOnTheCallersThread() throws Exception {
    try (var app = App.on(false).sources(Tenants.class).run()) {
      Tenants.CURRENT.set("acme");
      App.shop(app).future(id, () -> CompletableFuture.completedFuture("row")).get();
      assertThat(redis.get("acme:products:" + id)).isEqualTo("row");
    }
  }

  static class Lenient implements CachingConfigurer {
    @Override
    public CacheErrorHandler errorHandler() {
      return new LoggingCacheErrorHandler();
    }
  }

  @Test
  void lenientErrorHandlerCoversRedisButDoesNotBypassAShed() throws Exception {
    redis.lpush("products::" + id + "list", "foreign");
    assertThatThrownBy(() -> one.product(id + "list", NO_QUERY))
        .isInstanceOf(DataAccessException.class);
    try (var app = App.on(false, "cacheguard.defaults.backoff=10m").sources(Lenient.class).run()) {
      assertThat(App.shop(app).product(id + "list", () -> "row")).isEqualTo("row");
      assertThatThrownBy(() -> one.product(id, NO_QUERY)).isInstanceOf(AssertionError.class);
      assertThatThrownBy(() -> App.shop(app).product(id, NO_QUERY))
          .isInstanceOf(CacheShedException.class);
      assertThatThrownBy(App.shop(app).mono(id, Mono.just("row"))::block)
          .isInstanceOf(CacheShedException.class);
      assertThat(App.shop(app).unsynchronized(id + "list", () -> "row")).isEqualTo("row");
      assertThat(App.shop(app).unsynchronizedMono(id + "list", Mono.just("row")).block())
          .isEqualTo("row");
      Object unserializable = new Object();
      assertThat(App.shop(app).unsynchronized(id + "odd", () -> unserializable))
          .isSameAs(unserializable);
    }
  }

  @Test
  void factoryWithoutASharedConnectionWorks() throws Exception {
    try (var app = App.on(false).sources(Unshared.class).run()) {
      assertThat(App.shop(app).product(id, () -> "row")).isEqualTo("row");
      assertThat(App.shop(app).product(id, NO_QUERY)).isEqualTo("row");
    }
  }

  static class Unshared {
    @Bean
    LettuceConnectionFactory factory() {
      LettuceConnectionFactory factory = new LettuceConnectionFactory("127.0.0.1", App.port(false));
      factory.setShareNativeConnection(false);
      return factory;
    }
  }

  private static RedisCacheConfiguration text() {
    return RedisCacheConfiguration.defaultCacheConfig()
        .serializeValuesWith(SerializationPair.fromSerializer(RedisSerializer.string()));
  }

  @Test
  void builderCustomizerCarriesOver() throws Exception {
    var json =
        text()
            .serializeValuesWith(
                SerializationPair.fromSerializer(new Jackson2JsonRedisSerializer<>(String.class)));
    var customizer =
        App.customizer(
            builder ->
                builder
                    .cacheDefaults(json.entryTtl(Duration.ofHours(3)))
                    .withCacheConfiguration(
                        "byValue",
                        text().entryTtl((key, row) -> Duration.ofHours(Long.parseLong("" + row))))
                    .withCacheConfiguration("brief", text().entryTtl(Duration.ofSeconds(30)))
                    .withCacheConfiguration(
                        "idle", text().entryTtl(Duration.ofHours(1)).enableTimeToIdle()));
    try (var app = App.on(false).initializers(customizer).run()) {
      Shop shop = App.shop(app);
      shop.unsynchronized(id, () -> "row");
      assertThat(redis.get("products::" + id)).isEqualTo("\"row\"");
      assertThat(redis.ttl("products::" + id)).isBetween(9600L, 10_800L);

      shop.read("byValue", id, () -> "5");
      assertThat(redis.ttl("byValue::" + id)).isBetween(16_000L, 18_000L);

      shop.read("brief", id, () -> null);
      assertThat(redis.ttl("brief::" + id))
          .as("a null lasts no longer than a value")
          .isLessThanOrEqualTo(30);

      shop.read("idle", id, () -> "row");
      redis.expire("idle::" + id, 200);
      assertThat(shop.read("idle", id, NO_QUERY)).isEqualTo("row");
      until(() -> redis.ttl("idle::" + id) > 3000);

      RedisCache cache = (RedisCache) app.getBean(RedisCacheManager.class).getCache("idle");
      assertThat(cache.getCacheConfiguration().isTimeToIdleEnabled()).isTrue();
    }
  }

  static class OwnManager {
    @Bean
    CacheManager cacheManager(RedisConnectionFactory factory, CacheguardCaches cacheguard) {
      RedisCacheManager own =
          RedisCacheManager.builder(factory)
              .withCacheConfiguration("products", text().prefixCacheNameWith("own:"))
              .disableCreateOnMissingCache()
              .build();
      return new CompositeCacheManager(cacheguard.wrap(own), new ConcurrentMapCacheManager());
    }
  }

  @Test
  void ownManagerIsWrappedAndMayShareAMethodWithAnotherKindOfCache() throws Exception {
    try (var app = App.on(false).sources(OwnManager.class).run()) {
      Shop shop = App.shop(app);
      Callable<Object> underLock = () -> redis.type("own:products::" + id);
      assertThat(shop.inBoth(id, underLock)).isEqualTo("cache-ent");
      assertThat(redis.get("own:products::" + id)).isEqualTo("cache-ent");

      shop.change(id);
      assertThat(redis.exists("own:products::" + id, "copies::" + id)).isZero();
      assertThat(shop.inBoth(id, NO_QUERY)).as("from the map").isEqualTo("cache-ent");
    }
  }

  @Test
  void applicationsTtlsDecide() throws Exception {
    var customizer =
        App.customizer(
            builder ->
                builder
                    .withCacheConfiguration("codes", text().entryTtl(Duration.ofMinutes(5)))
                    .withCacheConfiguration("rows", text().entryTtl(Duration.ofMinutes(5))));
    String[] settings = {"cacheguard.defaults.ttl=1h", "cacheguard.caches.endless.ttl=never"};
    try (var app = App.on(false, settings).initializers(customizer).run()) {
      Shop shop = App.shop(app);
      for (int i = 0; i < 30; i++) {
        shop.put("codes", id + i, "code");
        assertThat(redis.pttl("codes::" + id + i)).isBetween(280_000L, 300_000L);
        shop.read("rows", id + i, () -> "row");
        assertThat(redis.pttl("rows::" + id + i)).isBetween(250_000L, 300_000L);
      }
      shop.read("copies", id, () -> "row");
      assertThat(redis.ttl("copies::" + id)).isBetween(3100L, 3600L);
      shop.read("endless", id, () -> "row");
      assertThat(redis.ttl("endless::" + id)).isEqualTo(-1);
    }
  }

  @Test
  void valueThatNoLongerDeserializesIsReplaced() throws Exception {
    redis.set("products::" + id, "written by last year's class");
    assertThat(cache("products").get(id)).isNull();
    assertThat(one.unsynchronized(id, () -> "row")).isEqualTo("row");
    assertThat(two.unsynchronized(id, NO_QUERY)).isEqualTo("row");
  }

  @Aspect
  static class Audit {
    static final List<Object> SEEN = new CopyOnWriteArrayList<>();

    @Before("execution(* cacheguard.spring.Shop.feed(..)) && args(id, ..)")
    public void note(JoinPoint call, String id) {
      SEEN.add(call.getSignature().getName() + id);
    }
  }

  @EnableCaching(order = 0)
  @EnableAutoConfiguration
  @Import({Shop.class, Audit.class})
  static class Audited {}

  @Test
  void backgroundRefreshRunsTheMethodsAdvice() throws Exception {
    makeStale("feeds");
    try (var app =
        new SpringApplicationBuilder(Audited.class)
            .profiles("shop")
            .properties(App.properties(false, port()))
            .run()) {
      assertThat(App.shop(app).feed(id, () -> "new")).isEqualTo("old");
      until(() -> Audit.SEEN.contains("feed" + id));
      until(() -> App.shop(app).feed(id, () -> "new").equals("new"));
    }
  }

  @Test
  void contextThatWasStoppedWorksWhenStartedAgain() throws Exception {
    one.product(id, () -> "row");
    first.stop();
    first.start();
    assertThat(one.product(id, NO_QUERY)).isEqualTo("row");
  }
}
