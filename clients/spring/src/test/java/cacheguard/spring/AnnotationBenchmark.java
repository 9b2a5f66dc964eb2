package cacheguard.spring;

import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.springframework.context.ConfigurableApplicationContext;

/**
 * Plain annotated methods beside Spring's own cache, in alternating rounds. After {@code
 * build-driver}, run it with {@code STANDALONE_PORT=6379 java @target/java-options} and this class.
 */
final class AnnotationBenchmark {
  private static final int WARM_UP_ROUNDS = 20;
  private static final int ROUNDS = 21;
  private static final long ROUND_NANOS = 100_000_000;
  private static final int CLEARED_KEYS = 100_000;
  private static final Callable<Object> ROW = () -> "x".repeat(100);
  private static final AtomicLong NEW_KEYS = new AtomicLong(System.nanoTime());
  private static final ExecutorService THREADS = Executors.newCachedThreadPool();

  /** Gives microseconds. */
  private interface Round {
    double run(Shop shop) throws Exception;
  }

  private AnnotationBenchmark() {}

  public static void main(String[] arguments) throws Exception {
    List<ConfigurableApplicationContext> apps =
        Stream.of("enabled=false", "enabled=true")
            .map(
                setting ->
                    App.on(
                            false,
                            "cacheguard." + setting,
                            "spring.cache.redis.time-to-live=10m",
                            "spring.cache.redis.key-prefix=" + setting)
                        .run())
            .toList();
    compare("a hit", apps, WARM_UP_ROUNDS, ROUNDS, shop -> calls(shop, 1, 0));
    compare("a miss", apps, WARM_UP_ROUNDS, ROUNDS, shop -> calls(shop, 1, 2));
    compare("50% hits, 16 callers", apps, WARM_UP_ROUNDS, ROUNDS, shop -> calls(shop, 16, 1));
    compare("clearing 100,000 keys", apps, 1, 3, AnnotationBenchmark::clear);
    apps.forEach(ConfigurableApplicationContext::close);
    THREADS.shutdown();
  }

  private static void compare(
      String name, List<ConfigurableApplicationContext> apps, int warmUp, int rounds, Round round)
      throws Exception {
    double[][] micros = new double[2][rounds];
    for (int i = -warmUp; i < rounds; i++) {
      for (int app = 0; app < 2; app++) {
        micros[app][Math.max(0, i)] = round.run(App.shop(apps.get(app)));
      }
    }
    Stream.of(micros).forEach(Arrays::sort);
    double spring = micros[0][rounds / 2];
    double ours = micros[1][rounds / 2];
    System.out.printf(
        "%-22s Spring %9.1f us, Cacheguard %9.1f us, %.2fx the time%n",
        name, spring, ours, ours / spring);
  }

  private static double calls(Shop shop, int callers, int missesInTwo) throws Exception {
    long start = System.nanoTime();
    Callable<Long> caller =
        () -> {
          long calls = 0;
          for (; System.nanoTime() - start < ROUND_NANOS; calls++) {
            long key = calls % 2 < missesInTwo ? NEW_KEYS.incrementAndGet() : calls % 100;
            shop.unsynchronized("" + key, ROW);
          }
          return calls;
        };
    long calls = 0;
    for (Future<Long> each :
        THREADS.invokeAll(IntStream.range(0, callers).mapToObj(i -> caller).toList())) {
      calls += each.get();
    }
    return (System.nanoTime() - start) / 1e3 / calls;
  }

  private static double clear(Shop shop) throws Exception {
    Callable<Object> filler =
        () -> {
          for (int i = 0; i < CLEARED_KEYS / 16; i++) {
            shop.unsynchronized("" + NEW_KEYS.incrementAndGet(), ROW);
          }
          return null;
        };
    THREADS.invokeAll(IntStream.range(0, 16).mapToObj(i -> filler).toList());
    long start = System.nanoTime();
    shop.changeAll();
    return (System.nanoTime() - start) / 1e3;
  }
}
