package cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import cacheguard.internal.Futures;
import cacheguard.internal.Request;
import cacheguard.internal.Verb;
import java.math.BigDecimal;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Iterator;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.function.BooleanSupplier;
import java.util.stream.Stream;

/**
 * A Bloom filter of the rows that exist, for {@link GuardedCache#withGuard}. It lets everything
 * pass until it has been rebuilt once. An item is a {@code byte[]}, or else counts as its text.
 */
public final class Filter {
  private static final int CHUNK = 1000;
  private static final Duration SHORTEST_CHECK = Duration.ofMillis(100);
  private static final Duration LONGEST_CHECK = Duration.ofMinutes(1);

  final byte[] key;
  private final Cacheguard guard;
  private final String name;
  private final Events events;

  Filter(Cacheguard guard, String name) {
    this.guard = guard;
    this.name = name;
    this.key = guard.commands.name(name);
    this.events = new Events(name, guard.listener);
  }

  static byte[] bytes(Object item) {
    return item instanceof byte[] bytes
        ? bytes
        : CacheBuilder.text(requireNonNull(item, "The item is null"), "a filter's item of")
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
    guard.checkOpen();
    List<Request> chunks = new ArrayList<>();
    for (Iterator<?> each = items.iterator(); each.hasNext(); ) {
      chunks.add(adding(each));
    }
    return Futures.all(chunks.stream().map(this::send).toList())
        .handle(
            (added, error) -> {
              if (error != null) {
                events.error("could not add to its filter", error);
                throw Futures.unchecked(error);
              }
              return null;
            });
  }

  /**
   * Replaces the filter with one of these rows, under live traffic. If anything fails, the old
   * filter stays.
   *
   * @param rows starts a scan of the primary database. It is called only once the rebuild has
   *     begun, so that no new row is missed, and its stream is closed.
   */
  public void rebuild(double errorRate, long capacity, Callable<? extends Stream<?>> rows) {
    guard.checkOpen();
    rebuild(beginning(errorRate, capacity), rows, guard::isClosed);
  }

  /**
   * Rebuilds now if that is due, then once in each period, and soon after the filter is lost. Call
   * it on every instance: they agree on one through the key {@code name:rebuilt}.
   */
  public Job rebuildEvery(
      Duration period, double errorRate, long capacity, Callable<? extends Stream<?>> rows) {
    Request begin = beginning(errorRate, capacity);
    CacheBuilder<String, String> builder = guard.cache(name, Codec.text());
    builder.reports = false;
    GuardedCache<String, String> schedule =
        builder
            .keys(text -> text + ":rebuilt")
            .options(o -> o.ttl(period).jitter(Duration.ZERO))
            .options(o -> o.maxWait(Duration.ZERO).maxLoad(Options.LONGEST))
            .build();
    Duration tenth = period.dividedBy(10);
    Duration check =
        Stream.of(SHORTEST_CHECK, tenth, LONGEST_CHECK).sorted().toList().get(1); // clamped
    return Job.start(
        guard,
        job -> {
          try {
            rebuildIfDue(job, schedule, () -> rebuild(begin, rows, job::isStopping));
          } catch (ShedException e) {
            // Another instance is at it.
          } catch (RuntimeException e) {
            if (!job.isStopping()) {
              events.error("could not rebuild its filter", e);
            }
          }
          job.pause(check);
        },
        () -> {});
  }

  /** A rebuild is a load of the schedule's key, whose value lasts for the period. */
  private void rebuildIfDue(Job job, GuardedCache<String, String> schedule, Runnable rebuild) {
    if (job.await(schedule.peekAsync(name)).hasValue()) {
      var state = job.await(guard.commands.inspect(key));
      if (Long.valueOf(1).equals(state.get("guards")) || !schedule.peek(name).hasValue()) {
        return;
      }
      schedule.evict(name);
    }
    schedule.get(
        name,
        same -> {
          rebuild.run();
          return Instant.now().toString();
        });
  }

  private Request beginning(double errorRate, long capacity) {
    Options.require(
        errorRate >= 1e-20 && errorRate < 1,
        "The error rate must be from 1e-20 to below 1, not " + errorRate);
    Options.require(
        capacity >= 1 && capacity <= 1 << 30,
        "The capacity must be from 1 to 2^30, not " + capacity);
    return new Request(Verb.BFREBUILD, key)
        .add("BEGIN", BigDecimal.valueOf(errorRate).toPlainString())
        .add(capacity);
  }

  private void rebuild(Request begin, Callable<? extends Stream<?>> rows, BooleanSupplier stop) {
    Object token = Futures.await(send(begin));
    try {
      try (Stream<?> scan = rows.call()) {
        for (Iterator<?> each = scan.iterator(); each.hasNext(); ) {
          if (stop.getAsBoolean()) {
            throw new CancellationException("The rebuild was stopped");
          }
          Futures.await(send(adding(each)));
        }
      }
      Futures.await(guard.commands.send(new Request(Verb.BFREBUILD, key).add("COMMIT", token)));
    } catch (Exception | Error e) {
      Request abort = new Request(Verb.BFREBUILD, key).add("ABORT", token);
      guard.commands.send(abort).exceptionally(superseded -> null).join();
      throw Futures.unchecked(LoadException.forCaller(e));
    }
  }

  private Request adding(Iterator<?> items) {
    Request request = new Request(Verb.BFMADD, key);
    for (int count = 0; count < CHUNK && items.hasNext(); count++) {
      request.add(bytes(items.next()));
    }
    return request;
  }

  private CompletableFuture<Object> send(Request request) {
    return guard.commands.sendRetrying(request, Options.defaults().retryFor);
  }
}
