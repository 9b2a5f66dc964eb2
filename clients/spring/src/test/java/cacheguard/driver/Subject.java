package cacheguard.driver;

import static cacheguard.base.Futures.await;
import static cacheguard.driver.Driver.run;
import static cacheguard.driver.Driver.unlessError;
import static cacheguard.driver.Settings.texts;
import static cacheguard.driver.Settings.value;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import cacheguard.Cacheguard;
import cacheguard.Filter;
import cacheguard.GuardedCache;
import cacheguard.Job;
import cacheguard.LoadContext;
import cacheguard.WriteBehind;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.Duration;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Stream;

/** One cache of the suite, and the calls on it. */
final class Subject {
  final Client client;
  final Cacheguard guard;
  private final Driver driver;
  private final Counts counts = new Counts();
  private final GuardedCache<String, Object> cache;
  private volatile Job worker;

  Subject(Driver driver, JsonNode open) {
    this.driver = driver;
    client = new Client(open.get("client"), driver.resources, driver.async);
    guard = client.cacheguard().listener(counts).build();
    try {
      cache = withSource(Settings.cache(guard, open.path("options")), open);
    } catch (RuntimeException e) {
      guard.close();
      client.close();
      throw e;
    }
  }

  private GuardedCache<String, Object> withSource(
      GuardedCache<String, Object> plain, JsonNode open) {
    JsonNode source = open.at("/options/guard_source");
    if (!source.isObject()) {
      return plain;
    }
    Filter filter =
        guard
            .filter(open.at("/options/guard").asText())
            .withSource(
                source.get("error_rate").asDouble(),
                source.get("capacity").asLong(),
                () -> items(open));
    return plain.withGuard(filter, Settings::item);
  }

  /** Gives the reply's value, or a future of it. */
  Object perform(JsonNode call, CompletableFuture<Void> cancelled) {
    String key = call.path("key").asText();
    String tag = call.path("tag").asText();
    Object value = value(call.path("value"));
    GuardedCache<String, Object> view = Settings.view(guard, cache, call.path("options"));
    return switch (call.get("op").asText()) {
      case "close" -> run(guard::close);
      case "events" -> counts.totals;
      case "get" -> client.plain().get(client.prefix + key);
      case "del" -> run(() -> client.plain().del(client.prefix + key));
      case "setex" ->
          run(
              () ->
                  client
                      .plain()
                      .setex(client.prefix + key, call.get("seconds").asLong(), (String) value));
      case "fetch" -> fetch(call, view, key, cancelled);
      case "fetch_many" -> fetchMany(call, view, cancelled);
      case "put" -> either(() -> view.put(key, value), () -> view.putAsync(key, value));
      case "put_many" -> {
        Map<String, Object> values = new HashMap<>();
        call.get("values").properties().forEach(e -> values.put(e.getKey(), value(e.getValue())));
        yield either(() -> view.putAll(values), () -> view.putAllAsync(values));
      }
      case "invalidate" ->
          either(
              () -> view.evict(key, Settings.eviction(call)),
              () -> view.evictAsync(key, Settings.eviction(call)));
      case "invalidate_tag" ->
          either(
              () -> guard.evictTag(tag, Settings.eviction(call)),
              () -> guard.evictTagAsync(tag, Settings.eviction(call)));
      case "filter_add" -> {
        var filter = guard.filter(call.get("filter").asText());
        List<String> items = texts(call.get("items"));
        yield either(() -> filter.addAll(items), () -> filter.addAllAsync(items));
      }
      case "filter_rebuild" -> run(() -> rebuild(call));
      case "wb_stop" -> run(worker::close);
      default -> writeBehind(call, view.writeBehind(call.get("queue").asText()), key, value);
    };
  }

  private Object writeBehind(
      JsonNode call, WriteBehind<String, Object> queue, String key, Object value) {
    return switch (call.get("op").asText()) {
      case "wb_set" -> either(() -> queue.set(key, value), () -> queue.setAsync(key, value));
      case "wb_delete" -> either(() -> queue.delete(key), () -> queue.deleteAsync(key));
      case "wb_increment" -> {
        long by = call.get("by").asLong();
        yield driver.async
            ? queue.incrementAsync(key, by, same -> seed(call)).thenApply(String::valueOf)
            : String.valueOf(queue.increment(key, by, same -> await(seed(call))));
      }
      case "wb_start" -> {
        Duration claim = Duration.ofMillis(call.get("claim_ms").asLong());
        worker = queue.startWorker(call.get("count").asInt(), claim, all -> flush(call, all));
        yield null;
      }
      default -> throw new IllegalArgumentException("No such op: " + call);
    };
  }

  private Object fetch(
      JsonNode call,
      GuardedCache<String, Object> view,
      String key,
      CompletableFuture<Void> cancelled) {
    if (!driver.async) {
      return mutate(
          call, interruptibly(cancelled, () -> view.get(key, (k, c) -> await(load(call, c)))));
    }
    return cancellably(call, cancelled, view.getAsync(key, (k, context) -> load(call, context)))
        .thenApply(value -> mutate(call, value));
  }

  private Object fetchMany(
      JsonNode call, GuardedCache<String, Object> view, CompletableFuture<Void> cancelled) {
    List<String> keys = texts(call.get("keys"));
    return driver.async
        ? cancellably(call, cancelled, view.getAllAsync(keys, (k, c) -> loadMany(call, k, c)))
        : interruptibly(cancelled, () -> view.getAll(keys, (k, c) -> await(loadMany(call, k, c))));
  }

  private static <T> CompletableFuture<T> cancellably(
      JsonNode call, CompletableFuture<Void> cancelled, CompletableFuture<T> future) {
    cancelled.thenRun(() -> future.cancel(true));
    return Settings.set(
        future, call, "deadline_ms", (same, ms) -> same.orTimeout(ms.asLong(), MILLISECONDS));
  }

  private static Object interruptibly(CompletableFuture<Void> cancelled, Supplier<Object> call) {
    Thread thread = Thread.currentThread();
    AtomicBoolean running = new AtomicBoolean(true);
    cancelled.thenRun(
        () -> {
          synchronized (running) {
            if (running.get()) {
              thread.interrupt();
            }
          }
        });
    try {
      return call.get();
    } finally {
      synchronized (running) {
        running.set(false);
      }
    }
  }

  @SuppressWarnings("unchecked")
  private static Object mutate(JsonNode call, Object value) {
    if (call.path("mutate").asBoolean()) {
      ((Map<String, Object>) value).put("seen-" + call.get("id"), true);
    }
    return value;
  }

  private CompletableFuture<Object> load(JsonNode call, LoadContext context) {
    String floor = context.floor().isPresent() ? "" + context.floor().getAsLong() : null;
    return driver
        .ask(call, "load", Collections.singletonMap("floor", floor))
        .thenApply(answer -> row(answer, context));
  }

  private CompletableFuture<Map<String, Object>> loadMany(
      JsonNode call, Set<String> keys, Function<String, LoadContext> contexts) {
    return ask(call, "load_many", Map.of("keys", keys))
        .thenApply(
            answer -> {
              Map<String, Object> rows = new HashMap<>();
              for (var row : answer.path("rows").properties()) {
                String key = row.getKey();
                rows.put(
                    key, keys.contains(key) ? row(row.getValue(), contexts.apply(key)) : "extra");
              }
              return rows;
            });
  }

  private static Object row(JsonNode answer, LoadContext context) {
    if (unlessError(answer).path("pass").asBoolean()) {
      context.doNotCache();
    }
    Settings.set(context, answer, "tags", (same, tags) -> same.tags(texts(tags)));
    Settings.set(context, answer, "version", (same, n) -> same.version(n.asLong()));
    return value(answer.path("value"));
  }

  private CompletableFuture<Long> seed(JsonNode call) {
    return ask(call, "load", Map.of())
        .thenApply(answer -> answer.hasNonNull("value") ? answer.get("value").asLong() : null);
  }

  private void rebuild(JsonNode call) {
    guard
        .filter(call.get("filter").asText())
        .rebuild(
            call.get("error_rate").asDouble(), call.get("capacity").asLong(), () -> items(call));
  }

  private Stream<String> items(JsonNode call) {
    return Stream.generate(() -> texts(await(ask(call, "items", Map.of())).get("items")))
        .takeWhile(items -> !items.isEmpty())
        .flatMap(List::stream);
  }

  private void flush(JsonNode call, List<WriteBehind.Write<Object>> writes) {
    List<ObjectNode> described =
        writes.stream()
            .map(
                write ->
                    Driver.JSON
                        .createObjectNode()
                        .put("key", write.key())
                        .put("value", (String) write.value())
                        .put("sequence", Long.toString(write.sequence())))
            .toList();
    ask(call, "flush", Map.of("writes", described)).join();
  }

  private CompletableFuture<JsonNode> ask(JsonNode call, String what, Map<String, ?> fields) {
    return driver.ask(call, what, fields).thenApply(Driver::unlessError);
  }

  private Object either(Runnable blocking, Supplier<CompletableFuture<?>> async) {
    return driver.async ? async.get().thenApply(result -> null) : run(blocking);
  }
}
