package cacheguard;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** What Java's API has beyond the calls of the shared suite. */
class ApiTest extends Servers {
  record Product(long id, String name) {}

  @Test
  void aRecordIsStoredAsPlainJson() {
    GuardedCache<Long, Product> products =
        guard.<Long, Product>cache(name, JsonCodec.of(new ObjectMapper(), Product.class)).build();
    products.put(7L, new Product(7, "灯"));
    assertThat(redis.get(stored("7"))).isEqualTo("{\"id\":7,\"name\":\"灯\"}");
    assertThat(products.peek(7L).value()).isEqualTo(new Product(7, "灯"));
  }

  @Test
  void aTransactionMayOutliveTheOneThatStartedIt() {
    GuardedCache<String, String> cache = cacheOf(guard).build();
    CompletableFuture<Void> commit = new CompletableFuture<>();
    Callable<CompletableFuture<Void>> job = () -> cache.evictAsync("a").thenCompose(it -> commit);
    CompletableFuture<Void> ended = Transaction.run(() -> Transaction.runAsync(false, job));
    assertThat(cache.get("a", key -> "old")).isEqualTo("old");
    commit.complete(null);
    ended.join();
    assertThat(cache.get("a", key -> "new")).isEqualTo("new");
  }

  @Test
  void aCallThatOutlivesAFrameworksCommitCanStillRollBack() {
    GuardedCache<String, String> cache = cacheOf(guard).build();
    Transaction outer = Transaction.begin();
    Transaction.Savepoint start = outer.savepoint();
    List.of("a", "b", "c").forEach(key -> outer.call(() -> cache.evict(key)));
    CompletableFuture<Void> job = new CompletableFuture<>();
    CompletableFuture<Void> ended = outer.call(() -> Transaction.runAsync(false, () -> job));
    outer.repeat(start, () -> cache.evict("a"));
    outer.commit();
    outer.call(() -> cache.put("d", "never was"));
    job.completeExceptionally(new IllegalStateException());
    ended.exceptionally(error -> null).join();
    assertThat(cache.get("d", key -> "row")).isEqualTo("row");
  }

  static final class Basket {
    public Object id;
    public Set<Item> items = new HashSet<>();
    private String owner;
    private transient int total = 3;
  }

  static final class Item {
    public String name = UUID.randomUUID().toString();
  }

  @Test
  void aValueThatJsonWouldChangeIsRefusedByItsField() {
    GuardedCache<String, Basket> baskets =
        guard.<String, Basket>cache(name, JsonCodec.of(new ObjectMapper(), Basket.class)).build();
    Basket basket = new Basket();
    Stream.generate(Item::new).limit(5).forEach(basket.items::add);
    basket.total = 4;
    basket.id = 7L;
    assertThatThrownBy(() -> baskets.get("a", key -> basket))
        .hasMessageContainingAll("Basket.id", "Long", "Integer");
    basket.id = "7";
    basket.owner = "Ada";
    assertThatThrownBy(() -> baskets.put("a", basket)).hasMessageContaining("Basket.owner");
    basket.owner = null;
    baskets.get("a", key -> basket);
    assertThat(baskets.peek("a").value().items).hasSize(5);
  }

  @Test
  void keysThatPrintAlikeAreStoredApart() {
    GuardedCache<Object, String> any = guard.<Object, String>cache(name, Codec.text()).build();
    Stream.of(List.of("a, b"), List.of("a", "b"), new Product(7, null), new Product(7, "null"))
        .forEach(key -> any.put(key, "Lamp"));
    assertThat(storedKeys())
        .hasSize(4)
        .contains(stored("[a, b]"), stored("Product[id=7, name=null]"));
  }

  @Test
  void tenantsDoNotShareALocalCopy() {
    AtomicInteger tenant = new AtomicInteger();
    var local = cacheOf(guard).keys(key -> stored(tenant + key)).local(10).build();
    for (int turn = 0; turn < 20; turn++) {
      tenant.set(turn % 2);
      assertThat(local.get("a", key -> "of " + tenant)).isEqualTo("of " + tenant);
    }
  }

  @Test
  void aTtlMayBeNeverOrAnUpperBound() {
    cache.with(options -> options.ttl(Options.NEVER)).get("kept", key -> "Lamp");
    assertThat(redis.pttl(stored("kept"))).isEqualTo(-1);
    var bounded = cache.with(options -> options.ttl(Duration.ofHours(100)).jitterBelowTtl());
    Set<Long> hours = new HashSet<>();
    for (int turn = 0; turn < 40; turn++) {
      bounded.put("code", "1234");
      hours.add(redis.ttl(stored("code")) / 3600);
    }
    assertThat(hours).allMatch(left -> left >= 89 && left <= 100).anyMatch(left -> left < 96);
  }

  @Test
  void aKeyWithNoTextOfItsOwnIsRefused() {
    GuardedCache<Object, String> any = guard.<Object, String>cache(name, Codec.text()).build();
    assertThatThrownBy(() -> any.get(new long[] {7}, key -> "Lamp"))
        .hasMessageContaining("toString()");
  }

  @Test
  void anItemWithNoTextOfItsOwnIsRefused() {
    assertThatThrownBy(() -> guard.filter(name).add(new long[] {7}))
        .hasMessageContaining("toString()");
  }

  @Test
  void getAllKeepsTheOrderOfItsKeys() {
    cache.put("b", "cached");
    assertThat(cache.getAll(List.of("z", "b", "none", "a"), keys -> Map.of("a", "1", "z", "2")))
        .containsExactly(Map.entry("z", "2"), Map.entry("b", "cached"), Map.entry("a", "1"));
  }

  @Test
  void aLoadEndsOnce() {
    Load<String> load = cache.acquire("a").load();
    load.cancel().join();
    load.fill("late").join();
    load.fail(new IllegalStateException()).join();
    assertThat(redis.exists(stored("a"))).isZero();
  }

  @Test
  void aPrefixIsEvictedLiterallyOnEveryPrimary() {
    Cacheguard onCluster = closing(Cacheguard.on(cluster()).build());
    GuardedCache<String, String> spread = cacheOf(onCluster).build();
    for (int number = 0; number < 30; number++) {
      spread.putAll(Map.of("[a]*" + number, "goes", "ab" + number, "stays"));
    }
    onCluster.checkModule();
    assertThat(onCluster.evictPrefix(stored("[a]*"))).isEqualTo(30);
    assertThat(spread.get("ab7", NEVER)).isEqualTo("stays");
    assertThatThrownBy(() -> onCluster.evictPrefix("")).hasMessageContaining("empty Redis");
  }

  @Test
  void aScheduledRebuildRunsOnOneInstanceAndAgainWhenItsFilterIsLost() {
    AtomicInteger scans = new AtomicInteger();
    CountDownLatch allStarted = new CountDownLatch(1);
    Callable<Stream<?>> rows =
        () -> {
          scans.incrementAndGet();
          allStarted.await();
          return Stream.of("a");
        };
    Runnable startInstance =
        () ->
            closing(Cacheguard.on(client).build())
                .filter(name)
                .rebuildEvery(Duration.ofDays(1), 0.0001, 100, rows);
    Stream.generate(() -> startInstance).limit(3).forEach(Runnable::run);
    until(() -> redis.clientList().lines().filter(line -> line.contains(name)).count() == 4);
    allStarted.countDown();
    until(() -> redis.type(name + ":rebuilt").equals("string"));
    assertThat(scans).hasValue(1);
    GuardedCache<String, String> guarded = cache.withGuard(guard.filter(name), key -> key);
    assertThat(guarded.get("a", key -> "Lamp")).isEqualTo("Lamp");
    assertThat(guarded.get("b", NEVER)).isNull();

    redis.del(name);
    startInstance.run();
    until(() -> scans.get() == 2 && redis.type(name + ":rebuilt").equals("string"));
    assertThat(guarded.get("b", NEVER)).isNull();
  }
}
