package cacheguard.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.Serializable;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.NoSuchElementException;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.cache.annotation.CacheConfig;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.data.redis.core.RedisTemplate;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.util.ReflectionUtils;

/** {@link CacheAside} and {@link CacheableAll}. The second instance has the library turned off. */
class HandWrittenTest extends TwoInstances {
  private static final Duration HOUR = Duration.ofHours(1);
  private static final List<Collection<String>> QUERIES = new CopyOnWriteArrayList<>();

  HandWrittenTest() {
    super(false);
  }

  @Override
  ConfigurableApplicationContext instance() {
    return App.on(false, "cacheguard.enabled=" + (first == null)).sources(Rows.class).run();
  }

  record Row(String id) implements Serializable {}

  static class Rows {
    static volatile Runnable meanwhile;

    private static List<Row> query(Collection<String> ids) {
      QUERIES.add(List.copyOf(ids));
      meanwhile.run();
      return ids.stream().filter(id -> !id.endsWith("none")).sorted().map(Row::new).toList();
    }

    @Cacheable("products")
    public Row one(String id) {
      return query(List.of(id)).iterator().next();
    }

    @CacheableAll("products")
    public List<Row> list(List<String> ids) {
      return query(ids);
    }

    @CacheableAll(value = "products", key = "#language + #id", cacheMissing = true)
    public Map<String, Row> map(String language, Set<String> ids) {
      return query(ids).stream().collect(Collectors.toMap(Row::id, row -> row));
    }

    @CacheableAll("products")
    public Map<Integer, Row> byOtherType(Collection<Long> ids) {
      return Map.of(ids.iterator().next().intValue(), new Row("row"));
    }
  }

  @BeforeEach
  void forgetQueries() {
    QUERIES.clear();
    Rows.meanwhile = () -> {};
  }

  @Test
  void batchLoadsOnlyWhatIsMissingAndSharesEntriesWithTheMethodForOneId() {
    Rows rows = first.getBean(Rows.class);
    String none = id + "none";
    rows.one(id + 2);
    assertThat(rows.list(List.of(id + 3, id + 2, none, id + 1, id + 3)))
        .extracting(Row::id)
        .containsExactly(id + 3, id + 2, id + 1);
    assertThat(rows.one(id + 1)).isEqualTo(new Row(id + 1));
    assertThat(second.getBean(Rows.class).list(List.of(id + 1, id + 4))).hasSize(2);
    assertThat(QUERIES)
        .containsExactly(List.of(id + 2), List.of(id + 3, none, id + 1), List.of(id + 4));
    assertThatThrownBy(() -> rows.one(none)).isInstanceOf(NoSuchElementException.class);
  }

  @Test
  void batchKeyMayUseOtherArgumentsAndMissingRowsMayBeCached() {
    Rows rows = first.getBean(Rows.class);
    for (String language : List.of("en", "en", "fr")) {
      assertThat(rows.map(language, Set.of(id, id + "none"))).containsOnlyKeys(id);
    }
    assertThat(QUERIES).hasSize(2);
    assertThat(cache("products").get("fr" + id, Row.class)).isEqualTo(new Row(id));
  }

  @Test
  void batchDoesNotStoreARowThatWasEvictedMeanwhile() {
    Rows.meanwhile = () -> CompletableFuture.runAsync(() -> one.change(id + 1)).join();
    assertThat(first.getBean(Rows.class).list(List.of(id + 1, id + 2))).hasSize(2);
    assertThat(cache("products").get(id + 1)).isNull();
    assertThat(cache("products").get(id + 2)).isNotNull();
  }

  @Test
  void batchAnswerThatDoesNotMatchItsIdsIsAnError() {
    assertThatThrownBy(() -> first.getBean(Rows.class).byOtherType(List.of(77_000L)))
        .hasMessageContaining("77000 (java.lang.Integer)");
    assertThat(cache("products").get(77_000L)).isNull();
  }

  @CacheConfig(cacheManager = "other")
  interface Declared {
    @CacheableAll("products")
    List<Row> plain(List<String> ids);

    @CacheableAll("products")
    List<Row> noKey(List<String> ids, String language);

    @CacheableAll(value = "products", key = "#language")
    List<Row> noId(List<String> ids, String language);

    @CacheableAll("products")
    Row noRows(List<String> ids, String language);
  }

  @ParameterizedTest
  @CsvSource({"noKey, so it needs a key", "noId, a key with #id", "noRows, must return a Map"})
  void batchMethodThatCannotWorkIsRefused(String name, String message) {
    var method = ReflectionUtils.findMethod(Declared.class, name, List.class, String.class);
    assertThatThrownBy(() -> BatchMethod.of(method, Declared.class)).hasMessageContaining(message);
  }

  @Test
  void batchMethodUsesTheManagerOfItsClass() {
    var method = ReflectionUtils.findMethod(Declared.class, "plain", List.class);
    assertThat(BatchMethod.of(method, Declared.class).cacheManager).isEqualTo("other");
  }

  @Test
  @SuppressWarnings("unchecked")
  void cacheAsideSharesEntriesWithItsTemplate() {
    RedisTemplate<Object, Object> template = first.getBean("redisTemplate", RedisTemplate.class);
    for (var app : List.of(first, second)) {
      CacheAside aside = app.getBean(CacheAside.class);
      assertThat(aside.<Object, Object, Row>get(template, id, HOUR, () -> null)).isNull();
      Row loaded = aside.get(template, id, HOUR, () -> new Row("loaded"));
      assertThat(template.opsForValue().get(id)).isNotNull().isEqualTo(loaded);
      assertThat(template.getExpire(id)).isBetween(3100L, 3600L);
      template.opsForValue().set(id, new Row("set"));
      assertThat(aside.get(template, id, HOUR, () -> new Row("unused"))).isEqualTo(new Row("set"));
      aside.put(template, id, null, new Row("put"));
      assertThat(template.getExpire(id)).isEqualTo(-1);
      aside.evict(template, id);
      assertThat(template.hasKey(id)).isFalse();
    }
  }

  @Test
  void templateReadsNothingDuringALoadAndItsDeleteVoidsThatLoad() throws Exception {
    StringRedisTemplate template = first.getBean(StringRedisTemplate.class);
    CacheAside aside = first.getBean(CacheAside.class);
    Supplier<String> overtaken =
        () -> {
          assertThat(redis.exists(id)).as("the lock").isOne();
          assertThat(template.opsForValue().get(id)).isNull();
          template.delete(id);
          return "old";
        };
    assertThat(aside.get(template, id, HOUR, overtaken)).isEqualTo("old");
    assertThat(template.opsForValue().get(id)).isNull();

    RuntimeException down = new IllegalStateException();
    Supplier<String> failing =
        () -> {
          throw down;
        };
    assertThatThrownBy(() -> aside.get(template, id, HOUR, failing)).isSameAs(down);
  }
}
