package cacheguard.driver;

import cacheguard.Ending;
import cacheguard.Listener;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** Counts events under the suite's names. */
final class Counts implements Listener {
  final Map<String, Long> totals = new ConcurrentHashMap<>();

  @Override
  public void hit(String cache, Hit kind) {
    add("hit", 1);
  }

  @Override
  public void miss(String cache) {
    add("miss", 1);
  }

  @Override
  public void load(String cache, Duration time, Ending ending) {
    add("load", 1);
    add("load_ms", time.toMillis());
  }

  @Override
  public void waited(String cache, Duration time) {
    add("wait", 1);
  }

  @Override
  public void shed(String cache) {
    add("shed", 1);
  }

  @Override
  public void error(String cache, Throwable error) {
    add("error", 1);
  }

  @Override
  public void dropped(long count) {
    add("dropped", count);
  }

  private void add(String event, long amount) {
    totals.merge(event, amount, Long::sum);
  }
}
