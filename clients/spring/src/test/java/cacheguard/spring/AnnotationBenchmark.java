package cacheguard.spring;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import org.springframework.context.ConfigurableApplicationContext;

/** A hit of a plain {@code @Cacheable} method, on one thread, beside Spring's own cache. */
final class AnnotationBenchmark {
  private static final int WARM_UP_ROUNDS = 25;
  private static final int ROUNDS = 31;
  private static final long ROUND_NANOS = 100_000_000;
  private static final Callable<Object> ROW = () -> "x".repeat(100);

  private record Contender(String name, ConfigurableApplicationContext app, double[] micros) {
    Contender(String name, String setting) {
      this(name, App.on(false, setting).run(), new double[ROUNDS]);
    }

    double round() throws Exception {
      Shop shop = App.shop(app);
      long start = System.nanoTime();
      long calls = 0;
      for (; System.nanoTime() - start < ROUND_NANOS; calls++) {
        shop.unsynchronized(name, ROW);
      }
      return (System.nanoTime() - start) / 1e3 / calls;
    }
  }

  private AnnotationBenchmark() {}

  public static void main(String[] arguments) throws Exception {
    List<Contender> all = new ArrayList<>();
    all.add(new Contender("Spring's Redis cache", "cacheguard.enabled=false"));
    all.add(new Contender("Cacheguard", "cacheguard.enabled=true"));
    all.add(new Contender("Cacheguard, local-size", "cacheguard.defaults.local-size=100"));
    for (int round = -WARM_UP_ROUNDS; round < ROUNDS; round++) {
      for (Contender each : all) {
        each.micros()[Math.max(0, round)] = each.round();
      }
    }
    for (Contender each : all) {
      Arrays.sort(each.micros());
      System.out.printf("%-24s %7.2f us a hit%n", each.name(), each.micros()[ROUNDS / 2]);
      each.app().close();
    }
  }
}
