package cacheguard.driver;

import cacheguard.Cacheguard;
import cacheguard.Codec;
import cacheguard.GuardedCache;
import cacheguard.Loader;
import cacheguard.Transaction;
import cacheguard.base.Threads;
import cacheguard.lettuce.LettuceConnector;
import cacheguard.redis.Connection;
import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import io.lettuce.core.RedisClient;
import io.lettuce.core.api.sync.RedisCommands;
import io.lettuce.core.codec.StringCodec;
import io.lettuce.core.output.ArrayOutput;
import io.lettuce.core.output.IntegerOutput;
import io.lettuce.core.protocol.CommandArgs;
import io.lettuce.core.protocol.ProtocolKeyword;
import io.lettuce.core.resource.ClientResources;
import io.lettuce.core.resource.DefaultEventLoopGroupProvider;
import java.lang.management.CompilationMXBean;
import java.lang.management.ManagementFactory;
import java.lang.reflect.Proxy;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.LongFunction;
import java.util.stream.IntStream;
import java.util.stream.LongStream;

/**
 * The library beside Lettuce's GET and SETEX, and its local level beside Caffeine, on values of 200
 * bytes and with a loader that costs nothing. The contenders take turns in short rounds, and each
 * figure is a median over the rounds that follow a warm-up.
 */
public final class Benchmark {
  private static final Long[] KEYS = LongStream.range(0, 200).boxed().toArray(Long[]::new);
  private static final Duration WARMING = Duration.ofSeconds(3);
  private static final int MOST_WARMINGS = 8;
  private static final Duration MEASURING = Duration.ofSeconds(6);
  private static final int CALLERS = 16;
  private static final int DELAY_MS = 200;
  private static final String VALUE = "x".repeat(200);
  private static final Loader<Long, String> NEVER =
      key -> {
        throw new AssertionError("A miss");
      };

  private static final Word GETLOCK = new Word("CACHE.GETLOCK");
  private static final Word SETJITTER = new Word("CACHE.SETJITTER");

  private record Word(String name) implements ProtocolKeyword {
    @Override
    public byte[] getBytes() {
      return name.getBytes(StandardCharsets.US_ASCII);
    }
  }

  /** A round makes some calls, and gives the length of what it read. */
  private record Contender(String name, Callable<Integer> round) {}

  private Benchmark() {}

  public static void main(String[] arguments) throws Exception {
    // With one event loop, no contender's connection is on a luckier core than another's.
    ClientResources resources =
        ClientResources.builder()
            .eventLoopGroupProvider(new DefaultEventLoopGroupProvider(1))
            .build();
    RedisClient client =
        RedisClient.create(resources, "redis://127.0.0.1:" + System.getenv("STANDALONE_PORT"));
    try (Cacheguard guard = Cacheguard.on(client).build()) {
      GuardedCache<Long, String> cache = guard.<Long, String>cache("bench", Codec.text()).build();
      Arrays.stream(KEYS).forEach(key -> cache.put(key, VALUE));
      remote(client, cache);
      misses(client, guard);
      roundTrips(client);
      local(guard.<Long, String>cache("bench", Codec.text()).local(10_000).build());
    } finally {
      client.shutdown();
      resources.shutdown();
    }
  }

  // Each contender has a loop of its own, so that the compiler treats them alike.
  private static void remote(RedisClient client, GuardedCache<Long, String> cache)
      throws Exception {
    var connection = client.connect();
    compare(
        new Contender(
            "GET, blocking",
            () -> {
              int length = 0;
              for (Long key : KEYS) {
                length += connection.sync().get("bench::" + key).length();
              }
              return length;
            }),
        new Contender(
            "get",
            () -> {
              int length = 0;
              for (Long key : KEYS) {
                length += cache.get(key, NEVER).length();
              }
              return length;
            }));
    compare(
        new Contender(
            "GET, asynchronous",
            () -> {
              int length = 0;
              for (Long key : KEYS) {
                length += connection.async().get("bench::" + key).get().length();
              }
              return length;
            }),
        new Contender(
            "getAsync",
            () -> {
              int length = 0;
              for (Long key : KEYS) {
                length += cache.getAsync(key, same -> null).get().length();
              }
              return length;
            }));
    List<Long> ids = List.of(KEYS);
    compare(
        new Contender(
            "MGET, for each key",
            () -> {
              String[] names = ids.stream().map(id -> "bench::" + id).toArray(String[]::new);
              return connection.sync().mget(names).stream()
                  .mapToInt(it -> it.getValue().length())
                  .sum();
            }),
        new Contender(
            "getAll",
            () ->
                cache.getAll(ids, missing -> Map.of()).values().stream()
                    .mapToInt(String::length)
                    .sum()));
  }

  private static void misses(RedisClient client, Cacheguard guard) throws Exception {
    var redis = client.connect().sync();
    LongFunction<String> plain =
        id -> {
          String value = redis.get("bench::" + id);
          if (value == null) {
            redis.setex("bench::" + id, 600, value = VALUE);
          }
          return value;
        };
    GuardedCache<Long, String> cache = guard.<Long, String>cache("bench", Codec.text()).build();
    LongFunction<String> guarded = id -> cache.get(id, same -> VALUE);
    LongFunction<String> bare = bare(client.connect().sync());
    AtomicLong unused = new AtomicLong(KEYS.length);
    compare(
        new Contender("GET and SETEX", () -> read(plain, KEYS.length, false, unused)),
        new Contender("the bare commands", () -> read(bare, KEYS.length, false, unused)),
        new Contender("get, a miss", () -> read(guarded, KEYS.length, false, unused)));

    ExecutorService callers = Executors.newFixedThreadPool(CALLERS);
    try {
      compare(
          new Contender("plain, 50% hits", () -> together(callers, plain, unused)),
          new Contender("the bare commands", () -> together(callers, bare, unused)),
          new Contender("get, 16 callers", () -> together(callers, guarded, unused)));
    } finally {
      callers.shutdown();
    }
  }

  /** The floor: what the library sends, with no library. */
  private static LongFunction<String> bare(RedisCommands<String, String> redis) {
    return id -> {
      var read = keyed(id).add("WITHTTL").add("WITHVERSION");
      List<Object> reply = redis.dispatch(GETLOCK, new ArrayOutput<>(StringCodec.UTF8), read);
      if (reply.get(2) instanceof String token) {
        var fill = keyed(id).addValue(VALUE).add("600000ms").add("TOKEN").add(token);
        redis.dispatch(SETJITTER, new IntegerOutput<>(StringCodec.UTF8), fill);
        return VALUE;
      }
      return (String) reply.get(1);
    };
  }

  private static CommandArgs<String, String> keyed(long id) {
    return new CommandArgs<>(StringCodec.UTF8).addKey("bench::" + id);
  }

  private static int read(LongFunction<String> get, int count, boolean halfHit, AtomicLong unused) {
    int length = 0;
    for (int call = 0; call < count; call++) {
      long id =
          halfHit && call % 2 == 0
              ? ThreadLocalRandom.current().nextLong(KEYS.length)
              : unused.getAndIncrement();
      length += get.apply(id).length();
    }
    return length;
  }

  private static int together(ExecutorService callers, LongFunction<String> get, AtomicLong unused)
      throws Exception {
    Callable<Integer> caller = () -> read(get, KEYS.length / 2, true, unused);
    int length = 0;
    for (Future<Integer> each : callers.invokeAll(Collections.nCopies(CALLERS, caller))) {
      length += each.get();
    }
    return length;
  }

  /** Every reply is held back, so that the time counts the round trips. */
  private static void roundTrips(RedisClient client) {
    Executor later = CompletableFuture.delayedExecutor(DELAY_MS, TimeUnit.MILLISECONDS);
    LettuceConnector distant =
        new LettuceConnector(() -> client) {
          @Override
          public Connection connection(Threads threads) {
            Connection near = super.connection(threads);
            return (Connection)
                Proxy.newProxyInstance(
                    Connection.class.getClassLoader(),
                    new Class<?>[] {Connection.class},
                    (proxy, method, arguments) -> {
                      Object result = method.invoke(near, arguments);
                      return result instanceof CompletableFuture<?> reply
                          ? reply.thenApplyAsync(same -> same, later)
                          : result;
                    });
          }
        };
    try (Cacheguard guard = Cacheguard.on(distant).build()) {
      GuardedCache<Long, String> cache = guard.<Long, String>cache("far", Codec.text()).build();
      cache.peek(0L);
      long start = System.nanoTime();
      Transaction transaction = Transaction.begin();
      LongStream.range(0, 10).forEach(id -> transaction.call(() -> cache.evict(id)));
      transaction.beforeCommit();
      transaction.commit();
      long trips = TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - start) / DELAY_MS;
      System.out.printf("  A transaction with 10 evictions takes %d round trips%n%n", trips);
    }
  }

  private static void local(GuardedCache<Long, String> cache) throws Exception {
    Cache<Long, String> bounded = Caffeine.newBuilder().maximumSize(10_000).build();
    Cache<Long, String> expiring =
        Caffeine.newBuilder().maximumSize(10_000).expireAfterWrite(Duration.ofMinutes(1)).build();
    compare(
        new Contender(
            "Caffeine, no expiry",
            () -> {
              int length = 0;
              for (Long key : KEYS) {
                length += bounded.get(key, same -> VALUE).length();
              }
              return length;
            }),
        new Contender(
            "Caffeine, expiring",
            () -> {
              int length = 0;
              for (Long key : KEYS) {
                length += expiring.get(key, same -> VALUE).length();
              }
              return length;
            }),
        new Contender(
            "get, local",
            () -> {
              int length = 0;
              for (Long key : KEYS) {
                length += cache.get(key, NEVER).length();
              }
              return length;
            }));
  }

  /** Prints each one's time, and the ratio of the last one's to it. */
  private static void compare(Contender... contenders) throws Exception {
    int last = contenders.length - 1;
    warmUp(contenders);
    List<double[]> times = rounds(contenders, MEASURING);
    for (int each = 0; each <= last; each++) {
      int index = each;
      double nanos = median(times.stream().mapToDouble(time -> time[index]).toArray());
      double ratio = median(times.stream().mapToDouble(time -> time[last] / time[index]).toArray());
      System.out.printf("  %-20s %8.0f ns", contenders[each].name(), nanos);
      System.out.printf(each == last ? "%n%n" : "    the library takes %.2fx%n", ratio);
    }
  }

  /** Goes on until the compiler is nearly idle, which on two cores takes long. */
  private static void warmUp(Contender[] contenders) throws Exception {
    CompilationMXBean compiler = ManagementFactory.getCompilationMXBean();
    for (int turn = 0; turn < MOST_WARMINGS; turn++) {
      long before = compiler.getTotalCompilationTime();
      rounds(contenders, WARMING);
      if (compiler.getTotalCompilationTime() - before < WARMING.toMillis() / 10) {
        return;
      }
    }
  }

  /** Gives each round's times for a call, in the contenders' order. */
  private static List<double[]> rounds(Contender[] contenders, Duration lasting) throws Exception {
    List<Integer> order = new ArrayList<>(IntStream.range(0, contenders.length).boxed().toList());
    List<double[]> times = new ArrayList<>();
    for (long end = System.nanoTime() + lasting.toNanos(); System.nanoTime() - end < 0; ) {
      double[] time = new double[contenders.length];
      Collections.shuffle(order);
      for (int each : order) {
        long start = System.nanoTime();
        int calls = contenders[each].round().call() / VALUE.length();
        time[each] = (double) (System.nanoTime() - start) / calls;
      }
      times.add(time);
    }
    return times;
  }

  private static double median(double[] values) {
    Arrays.sort(values);
    return values[values.length / 2];
  }
}
