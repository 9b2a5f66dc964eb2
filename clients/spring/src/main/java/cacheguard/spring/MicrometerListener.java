package cacheguard.spring;

import cacheguard.Ending;
import cacheguard.Listener;
import io.micrometer.core.instrument.Counter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Timer;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** The client's events as {@code cacheguard.*} meters, each tagged with its cache's name. */
public final class MicrometerListener implements Listener {
  private final MeterRegistry registry;
  private final Map<String, Meters> caches = new ConcurrentHashMap<>();

  private record Meters(
      List<Counter> hits,
      Counter misses,
      List<Timer> loads,
      Timer waits,
      Counter sheds,
      Counter errors) {}

  public MicrometerListener(MeterRegistry registry) {
    this.registry = registry;
  }

  private Meters of(String cache) {
    Meters meters = caches.get(cache);
    return meters != null ? meters : caches.computeIfAbsent(cache, this::register);
  }

  private Meters register(String cache) {
    return new Meters(
        Arrays.stream(Hit.values())
            .map(kind -> registry.counter("cacheguard.hits", "cache", cache, "kind", word(kind)))
            .toList(),
        registry.counter("cacheguard.misses", "cache", cache),
        Arrays.stream(Ending.values())
            .map(end -> registry.timer("cacheguard.loads", "cache", cache, "ending", word(end)))
            .toList(),
        registry.timer("cacheguard.waits", "cache", cache),
        registry.counter("cacheguard.sheds", "cache", cache),
        registry.counter("cacheguard.errors", "cache", cache));
  }

  private static String word(Enum<?> value) {
    return value.name().toLowerCase(Locale.ROOT);
  }

  @Override
  public void hit(String cache, Hit kind) {
    of(cache).hits().get(kind.ordinal()).increment();
  }

  @Override
  public void miss(String cache) {
    of(cache).misses().increment();
  }

  @Override
  public void load(String cache, Duration time, Ending ending) {
    of(cache).loads().get(ending.ordinal()).record(time);
  }

  @Override
  public void waited(String cache, Duration time) {
    of(cache).waits().record(time);
  }

  @Override
  public void shed(String cache) {
    of(cache).sheds().increment();
  }

  @Override
  public void error(String cache, Throwable error) {
    of(cache).errors().increment();
  }

  @Override
  public void dropped(long count) {
    registry.counter("cacheguard.dropped").increment(count);
  }
}
