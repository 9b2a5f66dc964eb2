package cacheguard.driver;

import static java.nio.charset.StandardCharsets.UTF_8;

import cacheguard.Scope;
import cacheguard.ShedException;
import cacheguard.Transaction;
import cacheguard.base.CallerThread;
import cacheguard.base.Futures;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import io.lettuce.core.resource.ClientResources;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.util.Map;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicLong;

/**
 * The driver for clients/suite. With the argument "blocking" it uses the blocking API on a Lettuce
 * client, and with "async" the asynchronous API on Spring's connection factory.
 */
public final class Driver {
  static final ObjectMapper JSON = new ObjectMapper();

  /** Raised by a callback because its answer said so. */
  static final class Refusal extends RuntimeException {
    private static final long serialVersionUID = 1;

    final boolean isAnswer;

    Refusal(JsonNode answer) {
      super(answer.get("error").asText());
      isAnswer = answer.path("pass").asBoolean();
    }
  }

  /** A callback that waits for its answer, and meanwhile runs the calls made within it. */
  private record Ask(CompletableFuture<JsonNode> answer, Executor within) {}

  final boolean async;
  final ClientResources resources = ClientResources.create();
  private final ExecutorService threads = Executors.newCachedThreadPool();
  private final Map<String, Subject> caches = new ConcurrentHashMap<>();
  private final Map<Long, CompletableFuture<Void>> cancellations = new ConcurrentHashMap<>();
  private final Map<Long, Ask> asks = new ConcurrentHashMap<>();
  private final AtomicLong askCount = new AtomicLong();

  private Driver(boolean async) {
    this.async = async;
  }

  public static void main(String[] arguments) throws IOException {
    Driver driver = new Driver(arguments[0].equals("async"));
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line; (line = input.readLine()) != null; ) {
      driver.receive(JSON.readTree(line));
    }
    driver.asks.values().forEach(ask -> ask.answer.cancel(false));
    for (Subject subject : driver.caches.values()) {
      subject.guard.close();
      subject.client.close();
    }
    driver.threads.shutdown();
    driver.resources.shutdown();
  }

  private void receive(JsonNode message) {
    if (message.has("answer")) {
      Ask ask = asks.get(message.get("answer").asLong());
      if (ask != null) {
        ask.answer.complete(message);
      }
      return;
    }
    long id = message.get("id").asLong();
    CompletableFuture<Void> cancelled = new CompletableFuture<>();
    cancellations.put(id, cancelled);
    Executor on =
        message.hasNonNull("within") ? asks.get(message.get("within").asLong()).within : threads;
    on.execute(
        () -> {
          try {
            Object value = perform(message, cancelled);
            if (value instanceof CompletableFuture<?> future) {
              future.whenComplete((result, error) -> reply(id, result, error));
            } else {
              reply(id, value, null);
            }
          } catch (Exception | Error e) {
            reply(id, null, e);
          }
        });
  }

  private Object perform(JsonNode call, CompletableFuture<Void> cancelled) throws Exception {
    String name = call.path("cache").asText();
    switch (call.get("op").asText()) {
      case "open" -> caches.put(name, new Subject(this, call));
      case "cancel" ->
          cancellations.getOrDefault(call.get("call").asLong(), cancelled).complete(null);
      case "transaction" -> {
        return transaction(call, call.path("read_only").asBoolean());
      }
      case "disconnect" -> caches.remove(name).client.close();
      default -> {
        return caches.get(name).perform(call, cancelled);
      }
    }
    return null;
  }

  private Object transaction(JsonNode call, boolean readOnly) {
    if (async) {
      return Transaction.runAsync(
          readOnly, () -> ask(call, "body", Map.of()).thenAccept(Driver::unlessError));
    }
    Transaction.Body<Object, RuntimeException> body =
        () -> {
          unlessError(ask(call, "body", Map.of()).join());
          return null;
        };
    return readOnly ? Transaction.runReadOnly(body) : Transaction.run(body);
  }

  /** With the blocking API it returns only with the answer, and lends its thread meanwhile. */
  CompletableFuture<JsonNode> ask(JsonNode call, String what, Map<String, ?> fields) {
    long number = askCount.incrementAndGet();
    CompletableFuture<JsonNode> answer = new CompletableFuture<>();
    Scope scope = Scope.current();
    CallerThread thread = new CallerThread();
    Executor inScope = task -> threads.execute(() -> scope.call(() -> run(task)));
    asks.put(number, new Ask(answer, async ? inScope : thread));
    answer.whenComplete((done, error) -> asks.remove(number));
    ObjectNode ask = JSON.valueToTree(fields);
    send(ask.put("ask", number).put("what", what).set("call", call.get("id")));
    if (!async) {
      thread.await(answer);
    }
    return answer;
  }

  static JsonNode unlessError(JsonNode answer) {
    if (answer.hasNonNull("error")) {
      throw new Refusal(answer);
    }
    return answer;
  }

  static Object run(Runnable action) {
    action.run();
    return null;
  }

  private void reply(long id, Object value, Throwable error) {
    cancellations.remove(id);
    ObjectNode reply = JSON.createObjectNode().put("id", id);
    if (error == null) {
      send(reply.putPOJO("value", value));
      return;
    }
    ObjectNode details = reply.putObject("error").put("kind", "other");
    StringBuilder message = new StringBuilder();
    for (Throwable cause = error; cause != null; cause = cause.getCause()) {
      message.append(cause).append('\n');
      if (cause instanceof ShedException shed) {
        details.put("kind", "shed").put("retry_after_ms", shed.getRetryAfter().toMillis());
      } else if (cause instanceof Refusal && cause == Futures.unwrap(error)) {
        details.put("kind", "loader");
      } else if (cause instanceof CancellationException || cause instanceof InterruptedException) {
        details.put("kind", "cancelled");
      } else if (cause instanceof TimeoutException) {
        details.put("kind", "deadline");
      }
    }
    details.put("message", message.toString());
    send(reply);
  }

  private static synchronized void send(JsonNode message) {
    try {
      System.out.write((JSON.writeValueAsString(message) + "\n").getBytes(UTF_8));
      System.out.flush();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
