package cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import cacheguard.base.Bytes;
import cacheguard.base.Futures;
import cacheguard.base.Throttle;
import cacheguard.commands.Payload;
import cacheguard.loads.Lock;
import cacheguard.redis.Request;
import cacheguard.values.KeyText;
import java.math.BigDecimal;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.function.BooleanSupplier;
import java.util.stream.Stream;

/**
 * A Bloom filter of the rows that exist, for a cache's {@code withGuard}. It lets everything pass
 * until it has been rebuilt once. An item is a {@code byte[]}, or else counts as its text.
 */
public final class Filter {
  private static final int CHUNK = 1000;
  private static final Duration SHORTEST_CHECK = Duration.ofMillis(100);
  private static final Duration LONGEST_CHECK = Duration.ofMinutes(1);
  private static final Duration BETWEEN_CHECKS = Duration.ofSeconds(5);

  /** How to rebuild the filter. */
  record Recipe(Request begin, Callable<? extends Stream<?>> rows) {}

  final Bytes key;
  private final Engine engine;
  private final String name;
  private final Events events;
  private final Recipe source;
  private final Throttle checks = new Throttle(BETWEEN_CHECKS);

  Filter(Engine engine, String name, Recipe source) {
    this.engine = engine;
    this.name = name;
    this.key = engine.name(name);
    this.events = new Events(name, engine.listener);
    this.source = source;
  }

  static byte[] bytes(Object item) {
    return item instanceof byte[] bytes
        ? bytes
        : KeyText.of(requireNonNull(item, "The item is null"), "give the filter a string")
            .getBytes(UTF_8);
  }

  /**
   * Adds a row's item. Call it after the row's transaction commits, and before as well if the row
   * must never seem absent. It is retried like an eviction; if it throws, call it again.
   */
  public void add(Object item) {
    Options.require(!(item instanceof Iterable), "Several items are added with addAll");
    addAll(List.of(item));
  }

  public void addAll(Collection<?> items) {
    Futures.await(addAllAsync(items));
  }

  public CompletableFuture<Void> addAllAsync(Collection<?> items) {
    engine.checkOpen();
    List<Request> chunks = new ArrayList<>();
    for (Iterator<?> each = items.iterator(); each.hasNext(); ) {
      chunks.add(adding(each));
    }
    var added = Futures.all(chunks.stream().map(this::send).toList());
    return events.reporting("could not add to its filter", added).thenApply(replies -> null);
  }

  /**
   * Replaces the filter with one of these rows, under live traffic. If anything fails, the old
   * filter stays.
   *
   * @param rows starts a scan of the primary database. It is called only once the rebuild has
   *     begun, so that no new row is missed, and its stream is closed.
   */
  public void rebuild(double errorRate, long capacity, Callable<? extends Stream<?>> rows) {
    engine.checkOpen();
    rebuild(recipe(errorRate, capacity, rows), engine::isClosed);
  }

  /**
   * The same filter, for a guard that rebuilds it in the background when it finds that it does not
   * guard, as after a failover. The instances agree on one through the key {@code name:rebuild}.
   */
  public Filter withSource(double errorRate, long capacity, Callable<? extends Stream<?>> rows) {
    return new Filter(engine, name, recipe(errorRate, capacity, rows));
  }

  /** Follows a guarded load that found no row, which the filter should have stopped. */
  void checkSource() {
    if (source != null && checks.allows()) {
      engine.threads.block(
          () ->
              ifDue(
                  () -> {
                    Map<String, Object> state = Futures.await(engine.commands.inspect(key));
                    // A filter that is not renewed belongs to a change log's follower.
                    return !guards(state)
                        && !has(state, "rebuild", "open")
                        && !has(state, "reason", "not-renewed");
                  },
                  () -> rebuild(source, engine::isClosed)));
    }
  }

  /**
   * Rebuilds now if that is due, then once in each period, and soon after the filter is lost. Call
   * it on every instance: they agree through the keys {@code name:rebuild} and {@code
   * name:rebuilt}.
   */
  public Job rebuildEvery(
      Duration period, double errorRate, long capacity, Callable<? extends Stream<?>> rows) {
    Recipe recipe = recipe(errorRate, capacity, rows);
    Options lasting = Options.defaults().ttl(period).jitter(Duration.ZERO);
    Bytes rebuilt = engine.name(name + ":rebuilt");
    Duration tenth = period.dividedBy(10);
    Duration check =
        Stream.of(SHORTEST_CHECK, tenth, LONGEST_CHECK).sorted().toList().get(1); // clamped
    return engine.startJob(
        job -> {
          ifDue(
              () ->
                  !job.await(engine.commands.peek(rebuilt)).isFresh()
                      || !guards(job.await(engine.commands.inspect(key))),
              () -> {
                rebuild(recipe, job::isStopping);
                Payload now = lasting.payload(Instant.now().toString().getBytes(UTF_8), List.of());
                job.await(send(now.request(rebuilt)));
              });
          job.pause(check);
        },
        () -> {});
  }

  private static boolean guards(Map<String, Object> state) {
    return Long.valueOf(1).equals(state.get("guards"));
  }

  private static boolean has(Map<String, Object> state, String field, String word) {
    return state.get(field) instanceof byte[] value && Bytes.text(value).equals(word);
  }

  /** A rebuild supersedes any other, so it runs under a lock, and only if it is still due then. */
  private void ifDue(BooleanSupplier isDue, Runnable rebuild) {
    Lock lock = null;
    try {
      if (isDue.getAsBoolean()) {
        lock =
            Futures.await(
                engine.lines.tryLock(engine.name(name + ":rebuild"), null, Options.LONGEST));
      }
      if (lock != null && isDue.getAsBoolean()) {
        rebuild.run();
      }
    } catch (CancellationException stopped) {
      return;
    } catch (RuntimeException e) {
      events.error("could not rebuild its filter", e);
    } finally {
      if (lock != null) {
        lock.cancel();
      }
    }
  }

  private Recipe recipe(double errorRate, long capacity, Callable<? extends Stream<?>> rows) {
    Options.require(
        errorRate >= 1e-20 && errorRate < 1,
        "The error rate must be from 1e-20 to below 1, not " + errorRate);
    Options.require(
        capacity >= 1 && capacity <= 1 << 30,
        "The capacity must be from 1 to 2^30, not " + capacity);
    String rate = BigDecimal.valueOf(errorRate).toPlainString();
    return new Recipe(rebuilding("BEGIN", rate).add(capacity), requireNonNull(rows));
  }

  private Request rebuilding(String step, Object argument) {
    return new Request("CACHE.BFREBUILD", key).add(step, argument);
  }

  private void rebuild(Recipe recipe, BooleanSupplier stop) {
    Object token = Futures.await(send(recipe.begin));
    try {
      try (Stream<?> scan = recipe.rows.call()) {
        for (Iterator<?> each = scan.iterator(); each.hasNext(); ) {
          if (stop.getAsBoolean()) {
            throw new CancellationException("The rebuild was stopped");
          }
          Futures.await(send(adding(each)));
        }
      }
      Futures.await(engine.server.send(rebuilding("COMMIT", token)));
    } catch (Exception | Error e) {
      engine.server.send(rebuilding("ABORT", token)).exceptionally(superseded -> null).join();
      throw Futures.unchecked(LoadException.forCaller(e));
    }
  }

  private Request adding(Iterator<?> items) {
    Request request = new Request("CACHE.BFMADD", key);
    for (int count = 0; count < CHUNK && items.hasNext(); count++) {
      request.add(bytes(items.next()));
    }
    return request;
  }

  private CompletableFuture<Object> send(Request request) {
    return engine.server.sendRetrying(request, Options.defaults().retryFor);
  }
}
