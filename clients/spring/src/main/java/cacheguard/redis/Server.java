package cacheguard.redis;

import static java.util.concurrent.CompletableFuture.failedFuture;

import cacheguard.base.Bytes;
import cacheguard.base.Futures;
import cacheguard.base.Threads;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiFunction;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.function.Supplier;

/** The primaries, reached over the one connection that all commands share but those that wait. */
public final class Server {
  private static final String MISSING =
      "The Redis server does not have the Cacheguard module: load it on every node";
  private static final String TOO_OLD =
      "The server's Cacheguard module is too old: this library needs 0.3.0 or later";

  public final Faults faults;
  public final Connection connection;
  private final Connector connector;
  private final BiFunction<String, Throwable, RuntimeException> moduleError;

  public Server(
      Connector connector,
      Threads threads,
      BiFunction<String, Throwable, RuntimeException> moduleError) {
    this.connector = connector;
    this.faults = new Faults(connector);
    this.connection = connector.connection(threads);
    this.moduleError = moduleError;
  }

  public CompletableFuture<Object> send(Request request) {
    return connection.send(request).exceptionallyCompose(this::explain);
  }

  /** Sends a command that is safe to repeat, and repeats it for a time while Redis fails. */
  public CompletableFuture<Object> sendRetrying(Request request, Duration time) {
    return retry(() -> send(request), time, faults::isRedisFailure);
  }

  /** Repeats a step for a time, while it fails in this way. */
  public static <T> CompletableFuture<T> retry(
      Supplier<CompletableFuture<T>> step, Duration time, Predicate<Throwable> after) {
    long deadline = System.nanoTime() + time.toNanos();
    return retry(step, error -> after.test(error) && System.nanoTime() - deadline < 0, 0);
  }

  private static <T> CompletableFuture<T> retry(
      Supplier<CompletableFuture<T>> step, Predicate<Throwable> after, int attempt) {
    return step.get()
        .exceptionallyCompose(
            error ->
                after.test(error)
                    ? Threads.backoff(attempt)
                        .thenCompose(paused -> retry(step, after, attempt + 1))
                    : failedFuture(error));
  }

  /** Runs a job for each primary, which is given the means to send to that one. */
  public <T> CompletableFuture<List<T>> onEachPrimary(
      Function<Function<Request, CompletableFuture<Object>>, CompletableFuture<T>> job) {
    return connection.primaries().thenCompose(all -> Futures.all(all.stream().map(job).toList()));
  }

  /** Whether one command may name both keys. */
  public boolean canCombine(Bytes key, Bytes other) {
    return !isCluster() || connector.slotOf(key.array()) == connector.slotOf(other.array());
  }

  public boolean isCluster() {
    return connector.isCluster();
  }

  /** Fails unless every primary has a module that this library can use. */
  public CompletableFuture<Void> checkModule() {
    return onEachPrimary(
            node ->
                require(node, "CACHE.GETLOCK", MISSING)
                    .thenCompose(loaded -> require(node, "CACHE.CONFIRM", TOO_OLD)))
        .thenApply(nodes -> null);
  }

  /** Redis checks a command's name and arity before its keys, the user's rules or its slot. */
  private CompletableFuture<String> require(
      Function<Request, CompletableFuture<Object>> node, String verb, String otherwise) {
    return node.apply(new Request(verb))
        .handle(
            (reply, error) -> {
              if (faults.isUnknownCommand(error)) {
                throw moduleError.apply(otherwise, Futures.unwrap(error));
              }
              if (error != null && !faults.isReply(error, "ERR")) {
                throw Futures.unchecked(error);
              }
              return verb;
            });
  }

  /** Names the module as the cause, if it is. */
  private CompletableFuture<Object> explain(Throwable failure) {
    Throwable error = Futures.unwrap(failure);
    if (faults.isUnknownCommand(error)) {
      return connection
          .send(new Request("CACHE.GETLOCK"))
          .handle(
              (none, probe) -> {
                throw moduleError.apply(faults.isUnknownCommand(probe) ? MISSING : TOO_OLD, error);
              });
    }
    boolean isNewKeyword =
        faults.isReply(error, "ERR")
            && error.getMessage().matches(".*'(LAG|OPEN|CLOSE|WITHMARK|DROP|never)'.*");
    return failedFuture(isNewKeyword ? moduleError.apply(TOO_OLD, error) : error);
  }
}
