package cacheguard.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.CachingConfigurer;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.cache.interceptor.LoggingCacheErrorHandler;
import org.springframework.cache.support.NoOpCacheManager;
import org.springframework.context.annotation.Bean;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.dao.DataAccessException;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.TransactionStatus;
import org.springframework.transaction.support.AbstractPlatformTransactionManager;
import org.springframework.transaction.support.DefaultTransactionStatus;
import org.springframework.transaction.support.TransactionTemplate;

/** How the library fits what an application already has. */
class ApplicationTest extends TwoInstances {
  ApplicationTest() {
    super(false);
  }

  @ParameterizedTest
  @CsvSource({
    "cacheguard.defaults.ttl=300, ttl must be a duration with a unit",
    "cacheguard.caches.a.ttl=0, ttl must be a duration with a unit",
    "cacheguard.caches.a.lock-ttl=2h, from 1ms to 1h",
    "cacheguard.caches.a.jitter=0.1, 0.1",
    "cacheguard.caches.a.tll=1s, cacheguard.caches.a.tll",
  })
  void badSettingStopsTheStart(String property, String message) {
    assertThatThrownBy(App.on(false, property, "logging.level.root=off")::run)
        .satisfies(
            e ->
                assertThat(NestedExceptionUtils.getMostSpecificCause(e))
                    .hasMessageContaining(message));
  }

  @Test
  void anotherCacheTypeTurnsTheLibraryOff() {
    try (var app = App.on(false, "spring.cache.type=none").run()) {
      assertThat(app.getBean(CacheManager.class)).isInstanceOf(NoOpCacheManager.class);
    }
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
      assertThat(redis.ttl("shop:products::" + id)).isBetween(7000L, 7920L);
      App.shop(app).product(id + "none", () -> null);
      until(() -> App.shop(app).product(id + "none", () -> "row") != null);
    }
  }

  @Test
  void clearingWithoutAPrefixIsRefused() {
    try (var app = App.on(false, "spring.cache.redis.use-key-prefix=false").run()) {
      assertThatThrownBy(App.shop(app)::changeAll).hasMessageContaining("no key prefix");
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
    try (var app = App.on(false).sources(Lenient.class).run()) {
      assertThat(App.shop(app).product(id + "list", () -> "row")).isEqualTo("row");
      assertThatThrownBy(() -> one.product(id, NO_QUERY)).isInstanceOf(AssertionError.class);
      assertThatThrownBy(() -> App.shop(app).product(id, NO_QUERY))
          .isInstanceOf(CacheShedException.class);
    }
  }

  @Test
  void unsharedConnectionsAreClosed() throws Exception {
    try (var app = App.on(false).sources(Unshared.class).run()) {
      long before = stat("connected_clients:");
      assertThat(App.shop(app).product(id, () -> "row")).isEqualTo("row");
      assertThat(App.shop(app).product(id, NO_QUERY)).isEqualTo("row");
      until(() -> stat("connected_clients:") <= before);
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

  @Test
  void rowLoadedBeforeTheCommitIsEvictedAfterIt() throws Exception {
    inTransaction(
        status -> {
          one.change(id);
          assertThat(threads.submit(() -> two.optional(id, "old")))
              .succeedsWithin(Duration.ofMinutes(1));
        });
    assertThat(two.product(id, () -> "new")).isEqualTo("new");
  }

  @Test
  void rollbackUndoesAPut() throws Exception {
    inTransaction(status -> one.save(id, "committed"));
    assertThat(two.product(id, NO_QUERY)).isEqualTo("committed");
    inTransaction(
        status -> {
          one.save(id, "rolled back");
          status.setRollbackOnly();
        });
    assertThat(two.product(id, () -> "reloaded")).isEqualTo("reloaded");
  }

  /** Spring's transaction machinery with no resource behind it. */
  private static void inTransaction(Consumer<TransactionStatus> work) {
    @SuppressWarnings("serial")
    var manager =
        new AbstractPlatformTransactionManager() {
          @Override
          protected Object doGetTransaction() {
            return this;
          }

          @Override
          protected void doBegin(Object transaction, TransactionDefinition definition) {}

          @Override
          protected void doCommit(DefaultTransactionStatus status) {}

          @Override
          protected void doRollback(DefaultTransactionStatus status) {}
        };
    new TransactionTemplate(manager).executeWithoutResult(work);
  }
}
