package cacheguard.spring;

import static cacheguard.spring.TwoInstances.NO_QUERY;
import static org.assertj.core.api.Assertions.assertThat;

import cacheguard.GuardedCache;
import io.lettuce.core.RedisClient;
import io.lettuce.core.api.sync.RedisCommands;
import java.time.Duration;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Function;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.concurrent.ConcurrentMapCache;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.support.GenericApplicationContext;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.serializer.RedisSerializer;

/** Cache managers that the application builds itself, with no mention of Cacheguard. */
@Timeout(120)
@ExtendWith(OutputCaptureExtension.class)
class OwnManagerTest {
  private static final ThreadLocal<String> TENANT = new ThreadLocal<>();
  private static final RedisCacheConfiguration TEXT =
      RedisCacheConfiguration.defaultCacheConfig()
          .entryTtl(Duration.ofHours(1))
          .serializeValuesWith(SerializationPair.fromSerializer(RedisSerializer.string()));
  private static final RedisClient CLIENT =
      RedisClient.create("redis://127.0.0.1:" + App.port(false));
  private static final RedisCommands<String, String> REDIS = CLIENT.connect().sync();

  private final String id = UUID.randomUUID().toString();

  @AfterAll
  static void disconnect() {
    CLIENT.shutdown();
  }

  private static ConfigurableApplicationContext app(
      Function<RedisCacheWriter, CacheManager> manager, String... properties) {
    return App.on(false, properties)
        .properties("logging.level.cacheguard=warn")
        .initializers(
            (GenericApplicationContext context) ->
                context.registerBean(
                    CacheManager.class,
                    () ->
                        manager.apply(
                            RedisCacheWriter.nonLockingRedisCacheWriter(
                                context.getBean(RedisConnectionFactory.class)))))
        .run();
  }

  static class PerTenant extends RedisCacheManager {
    PerTenant(RedisCacheWriter writer) {
      super(writer, TEXT);
      setTransactionAware(true);
    }

    @Override
    public Cache getCache(String name) {
      return super.getCache(name + ":" + Objects.requireNonNull(TENANT.get(), "no tenant"));
    }
  }

  /** As a class in Kotlin is. */
  static final class FinalPerTenant extends PerTenant {
    FinalPerTenant(RedisCacheWriter writer) {
      super(writer);
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void tenantsNeverReadEachOthersRows(boolean isFinal) throws Exception {
    TENANT.remove();
    try (var app = app(isFinal ? FinalPerTenant::new : PerTenant::new)) {
      Shop shop = App.shop(app);
      CacheguardCaches caches = app.getBean(CacheguardCaches.class);
      PerTenant wrapped = caches.wrap(app.getBean(PerTenant.class));
      TENANT.set("a");
      GuardedCache<String, String> typed = caches.typed("products");
      assertThat(shop.unsynchronized(id, () -> "a's " + REDIS.type("products:a::" + id)))
          .as("loaded under a lock")
          .isEqualTo("a's cache-ent");

      TENANT.set("b");
      assertThat(shop.unsynchronized(id, () -> "b's")).isEqualTo("b's");
      assertThat(wrapped.getCache("products").get(id, String.class)).isEqualTo("b's");
      assertThat(typed.get(id, key -> "unused")).isEqualTo("b's");
      shop.changeAll();
      assertThat(REDIS.exists("products:b::" + id)).isZero();

      TENANT.set("a");
      assertThat(shop.unsynchronized(id, NO_QUERY)).isEqualTo("a's cache-ent");
    }
  }

  @Test
  void cacheSubclassIsGuardedUnlessItChangesMoreThanTheFormat(CapturedOutput log) throws Exception {
    try (var app = app(Assorted::new)) {
      Shop shop = App.shop(app);
      assertThat(shop.unsynchronized(id, () -> REDIS.type("own/" + id))).isEqualTo("cache-ent");
      assertThat(REDIS.get("own/" + id)).isEqualTo("cache-ent");

      assertThat(log)
          .containsPattern("Cache 'copies' is not guarded.* has its own \\[put]")
          .containsPattern("Cache 'feeds' is not guarded.* its writer")
          .contains("[hotItems (ConcurrentMapCache)] are not guarded");
      shop.read("copies", id, () -> "row");
      TwoInstances.until(() -> "row!".equals(REDIS.get("copies::" + id)));
      shop.feed(id, () -> "row");
      TwoInstances.until(() -> "row".equals(REDIS.get("feeds::" + id)));
    }
  }

  static class Drawing extends RedisCacheManager {
    private final AtomicInteger hours = new AtomicInteger();

    Drawing(RedisCacheWriter writer) {
      super(writer, TEXT);
    }

    public void draw(int next) {
      hours.set(next);
    }

    @Override
    public Cache getCache(String name) {
      return createRedisCache(name, TEXT.entryTtl(Duration.ofHours(hours.incrementAndGet())));
    }
  }

  @Test
  void managerMayMakeACacheWithANewTtlForEachCall() throws Exception {
    try (var app = app(Drawing::new)) {
      int known = app.getBean(CacheguardCaches.class).guarded().size();
      app.getBean(Drawing.class).draw(1000);
      App.shop(app).unsynchronized(id, () -> "row");
      assertThat(REDIS.ttl("products::" + id)).isGreaterThan(800 * 3600);
      assertThat(app.getBean(CacheguardCaches.class).guarded()).hasSize(known);
    }
  }

  static class Assorted extends RedisCacheManager {
    Assorted(RedisCacheWriter writer) {
      super(writer, TEXT);
    }

    @Override
    public Cache getCache(String name) {
      return name.equals("hotItems") ? new ConcurrentMapCache(name) : super.getCache(name);
    }

    @Override
    protected RedisCache createRedisCache(String name, RedisCacheConfiguration configuration) {
      RedisCacheWriter writer = getCacheWriter();
      return switch (name) {
        case "copies" ->
            new RedisCache(name, writer, configuration) {
              @Override
              public void put(Object key, Object value) {
                super.put(key, value + "!");
              }
            };
        case "feeds" ->
            new RedisCache(
                name, (RedisCacheWriter) new ProxyFactory(writer).getProxy(), configuration) {};
        default ->
            new RedisCache(name, writer, configuration) {
              @Override
              protected String createCacheKey(Object key) {
                return "own/" + key;
              }
            };
      };
    }
  }
}
