package shop;

import static org.assertj.core.api.Assertions.assertThat;

import com.zaxxer.hikari.HikariDataSource;
import io.lettuce.core.RedisClient;
import io.lettuce.core.api.sync.RedisCommands;
import io.lettuce.core.codec.StringCodec;
import io.lettuce.core.output.NestedMultiOutput;
import io.lettuce.core.protocol.ProtocolKeyword;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.IntFunction;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.awaitility.Awaitility;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.Primary;
import org.springframework.data.redis.core.RedisCallback;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;

/** The shop over HTTP, on the servers that {@code run test} has started. */
@SpringBootTest(
    webEnvironment = SpringBootTest.WebEnvironment.RANDOM_PORT,
    properties = {
      "logging.level.root=error",
      "spring.main.banner-mode=off",
      "spring.data.redis.timeout=1m",
      "cacheguard.defaults.max-wait=2m",
      "cacheguard.defaults.lock-ttl=2m"
    })
@Import({ShopTest.HeldQueries.class, ShopTest.Scripted.class})
@Timeout(120)
class ShopTest {
  private static final HttpClient HTTP =
      HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

  @Value("${local.server.port}")
  int port;

  @Value("${spring.data.redis.port}")
  int redisPort;

  @Autowired HeldQueries queries;
  @Autowired Catalogue catalogue;
  @Autowired Products products;
  @Autowired Views views;
  @Autowired Scripted scripted;
  @Autowired StringRedisTemplate redis;
  @Autowired HikariDataSource pool;
  private long before;

  /** Queries that have read their rows, and return them only when the test lets them. */
  @Primary
  static class HeldQueries extends Queries {
    final AtomicInteger held = new AtomicInteger();
    volatile CompletableFuture<Void> release = CompletableFuture.completedFuture(null);

    HeldQueries() {
      super(Duration.ZERO);
    }

    @Override
    void delay() {
      CompletableFuture<Void> mine = release;
      held.incrementAndGet();
      mine.join();
      held.decrementAndGet();
    }
  }

  /** Runs a test's own code inside a request, and so with open-in-view. */
  @RestController
  static class Scripted {
    private static volatile Supplier<Object> script;

    @GetMapping("/scripted")
    public String page() {
      return "" + script.get();
    }

    @Transactional(readOnly = true)
    public Object reading(Supplier<Object> work) {
      return work.get();
    }

    @Cacheable(cacheNames = "scripted", key = "#key")
    public Object cached(String key, Supplier<Object> work) {
      return work.get();
    }
  }

  @BeforeEach
  void countFromHere() {
    until(() -> redis.hasKey("product-ids:rebuilt") && queries.held.get() == 0);
    until(() -> redis.getExpire("product-ids:rebuilt") > 1000);
    before = queries.count();
  }

  @AfterEach
  void release() {
    queries.release.complete(null);
  }

  private void hold() {
    queries.release = new CompletableFuture<>();
  }

  private long queried() {
    return queries.count() - before;
  }

  private CompletableFuture<HttpResponse<String>> send(String method, String path) {
    HttpRequest request =
        HttpRequest.newBuilder(URI.create("http://127.0.0.1:" + port + path))
            .method(method, HttpRequest.BodyPublishers.noBody())
            .build();
    return HTTP.sendAsync(request, HttpResponse.BodyHandlers.ofString());
  }

  private String call(String method, String path) {
    HttpResponse<String> response = send(method, path).join();
    assertThat(response.statusCode()).as(response.body()).isEqualTo(200);
    return response.body();
  }

  private List<CompletableFuture<HttpResponse<String>>> herd(int size, IntFunction<String> path) {
    return IntStream.range(0, size).mapToObj(i -> send("GET", path.apply(i))).toList();
  }

  private static void until(Callable<Boolean> condition) {
    Awaitility.await()
        .pollInterval(Duration.ofMillis(10))
        .atMost(Duration.ofMinutes(1))
        .until(condition);
  }

  @Test
  void stampedeMakesOneQuery() {
    hold();
    var herd = herd(100, i -> "/products/1");
    until(() -> queries.held.get() == 1);
    release();
    assertThat(herd).allMatch(each -> each.join().body().contains("chair 1"));
    assertThat(queried()).isOne();
  }

  @Test
  void oldPriceIsNotCachedAfterItsEviction() {
    hold();
    var slow = send("GET", "/products/2");
    until(() -> queries.held.get() == 1);
    call("PUT", "/products/2?price=77");
    release();
    assertThat(slow.join().body()).contains("\"price\":10");
    assertThat(call("GET", "/products/2")).contains("\"price\":77");
  }

  @Test
  void unknownIdsNeverReachTheDatabaseAndNewOnesDo() {
    assertThat(herd(20, i -> "/products/" + (5000 + i)))
        .allMatch(each -> each.join().statusCode() == 404);
    assertThat(queried()).isZero();

    assertThat(call("GET", "/categories/rug")).isEqualTo("[]");
    assertThat(call("POST", "/products?name=kilim&category=rug&price=5")).contains("\"id\":101");
    assertThat(call("GET", "/products/101")).contains("kilim");
    assertThat(call("GET", "/categories/rug")).contains("kilim");
  }

  @Test
  void coldCacheIsLoadedFiveAtATimeAndWillNotExpireAtOnce() {
    hold();
    var herd = herd(30, i -> "/products/" + (40 + i));
    until(() -> queries.held.get() == 5 && blockedClients() > 3);
    assertThat(queried()).isEqualTo(5);
    release();
    assertThat(herd).allMatch(each -> each.join().statusCode() == 200);
    var ttls = IntStream.range(40, 70).mapToLong(id -> redis.getExpire("products::" + id));
    var spread = ttls.summaryStatistics();
    assertThat(spread.getMax() - spread.getMin()).isGreaterThan(60);
  }

  private int blockedClients() {
    var info = redis.execute((RedisCallback<Properties>) c -> c.serverCommands().info());
    return Integer.parseInt(info.getProperty("blocked_clients"));
  }

  @Test
  void changingAProductEvictsOnlyThePagesThatListIt() {
    call("GET", "/categories/lamp");
    call("GET", "/categories/desk");
    call("PUT", "/products/3?price=333");
    call("GET", "/categories/desk");
    assertThat(queried()).isEqualTo(2);
    assertThat(call("GET", "/categories/lamp")).contains("\"price\":333");
  }

  @Test
  void bestsellersAreServedWhileTheyAreRefreshed() {
    String list = call("GET", "/bestsellers");
    hold();
    until(() -> call("GET", "/bestsellers").equals(list) && queries.held.get() == 1);
    assertThat(call("GET", "/bestsellers")).isEqualTo(list);
    assertThat(queried()).isEqualTo(2);
  }

  @Test
  void basketIsOneQueryAndWarmsTheProductPages() {
    assertThat(call("GET", "/basket?ids=11,12,13,14,15,16,17,9999")).contains("\"id\":17");
    call("GET", "/products/12");
    assertThat(queried()).isOne();
  }

  @Test
  void viewsReachTheDatabaseLater() {
    IntStream.range(0, 50)
        .mapToObj(i -> send("POST", "/products/4/views"))
        .toList()
        .forEach(CompletableFuture::join);
    until(() -> Long.valueOf(50).equals(views.stored(4)));
  }

  @Test
  void actuatorShowsTheCaches() {
    call("GET", "/products/5");
    assertThat(call("GET", "/actuator/health")).contains("\"cacheguard\"", "0.3.0 or later");
    assertThat(call("GET", "/actuator/metrics/cache.gets?tag=cache:products")).contains("hit");
    assertThat(call("GET", "/actuator/metrics/cacheguard.loads")).contains("products");
    assertThat(call("GET", "/actuator/metrics/cache.gets")).contains("\"counts\"");
    assertThat(call("GET", "/actuator/metrics/jdbc.connections.idle")).contains("dataSource");
  }

  @Test
  void auditNamesAProductThatWasChangedWithNoEviction() {
    try (RedisClient client = RedisClient.create("redis://127.0.0.1:" + redisPort)) {
      RedisCommands<String, String> admin = client.connect().sync();
      Callable<String> doctor = () -> command(admin, "CACHE.DOCTOR");
      admin.configSet("cache.audit", "products::* rate=1000");
      try {
        call("GET", "/products/31");
        call("PUT", "/products/31?price=31");
        call("GET", "/products/31");
        until(() -> call("GET", "/products/31").contains("\"price\":31") && queried() > 2);

        call("GET", "/products/32");
        Product forgotten = products.findById(32L).orElseThrow();
        forgotten.price = 32;
        products.save(forgotten);
        until(() -> call("GET", "/products/32").contains("\"price\":32"));
        until(() -> doctor.call().contains("In the family 'products', 1 of"));
        assertThat(command(admin, "CACHE.AUDIT"))
            .contains("products::32")
            .doesNotContain("products::31");
      } finally {
        admin.configSet("cache.audit", "");
      }
    }
  }

  private static String command(RedisCommands<String, String> admin, String name) {
    ProtocolKeyword keyword =
        new ProtocolKeyword() {
          @Override
          public byte[] getBytes() {
            return name.getBytes(StandardCharsets.US_ASCII);
          }

          public String name() {
            return name;
          }

          @Override
          public String toString() {
            return name;
          }
        };
    return admin.dispatch(keyword, new NestedMultiOutput<>(StringCodec.UTF8)).toString();
  }

  private String inRequest(Supplier<Object> script) {
    Scripted.script = script;
    return call("GET", "/scripted");
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void entityLoadedEarlierInTheRequestIsNotCachedAfterItsEviction(boolean inTransaction) {
    long id = inTransaction ? 21 : 22;
    Supplier<Object> read = () -> catalogue.find(id).orElseThrow().price();
    String page =
        inRequest(
            () -> {
              Product earlier = products.findById(id).orElseThrow();
              call("PUT", "/products/" + id + "?price=999");
              Object price = inTransaction ? scripted.reading(read) : read.get();
              return price.equals(earlier.price) && earlier.price != 999;
            });
    assertThat(page).as("the caller gets what its session remembers").isEqualTo("true");
    assertThat(call("GET", "/products/" + id)).contains("\"price\":999");
    until(() -> pool.getHikariPoolMXBean().getActiveConnections() == 0);
  }

  @Test
  void requestsThatHoldTheWholePoolDoNotStarveTheLoadTheyWaitFor() {
    CompletableFuture<Void> started = new CompletableFuture<>();
    CompletableFuture<Void> poolTaken = new CompletableFuture<>();
    Supplier<Object> query = () -> products.findById(26L).orElseThrow().price;
    Supplier<Object> lateQuery =
        () -> {
          started.complete(null);
          poolTaken.join();
          return query.get();
        };
    var load = CompletableFuture.supplyAsync(() -> scripted.cached("starved", lateQuery));
    started.join();
    AtomicInteger connected = new AtomicInteger();
    Scripted.script =
        () -> {
          products.findById(25L).orElseThrow();
          if (connected.incrementAndGet() == pool.getMaximumPoolSize()) {
            poolTaken.complete(null);
          }
          poolTaken.join();
          return scripted.cached("starved", query);
        };
    var herd = herd(pool.getMaximumPoolSize(), i -> "/scripted");
    String price = "" + load.join();
    assertThat(herd).allMatch(each -> each.join().body().equals(price));
  }
}
