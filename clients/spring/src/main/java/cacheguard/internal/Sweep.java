package cacheguard.internal;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;

/** Deletes the keys that have a prefix, by a scan of each primary. */
public final class Sweep {
  private final Server server;
  private final Function<Request, CompletableFuture<Object>> node;
  private final byte[] pattern;
  private final Duration retryFor;
  private final CompletableFuture<Long> result = new CompletableFuture<>();
  private long deleted;

  private Sweep(
      Server server,
      Function<Request, CompletableFuture<Object>> node,
      byte[] pattern,
      Duration retryFor) {
    this.server = server;
    this.node = node;
    this.pattern = pattern;
    this.retryFor = retryFor;
  }

  /** Gives the number of keys deleted. */
  public static CompletableFuture<Long> run(Server server, byte[] prefix, Duration retryFor) {
    String literal = new String(prefix, ISO_8859_1).replaceAll("[\\\\*?\\[\\]]", "\\\\$0");
    byte[] pattern = (literal + "*").getBytes(ISO_8859_1);
    return server
        .onEachPrimary(node -> new Sweep(server, node, pattern, retryFor).scanFrom("0"))
        .thenApply(Sweep::sum);
  }

  private CompletableFuture<Long> scanFrom(String cursor) {
    node.apply(new Request(Verb.SCAN, null).add(cursor).add("MATCH", pattern).add("COUNT", 1000))
        .thenApply(reply -> (List<?>) reply)
        .thenCompose(
            page -> unlink((List<?>) page.get(1)).thenAccept(count -> next(page.get(0), count)))
        .exceptionally(
            error -> {
              result.completeExceptionally(Errors.ofRedis(error));
              return null;
            });
    return result;
  }

  private void next(Object cursor, long count) {
    deleted += count;
    if (Bytes.text(cursor).equals("0")) {
      result.complete(deleted);
    } else {
      scanFrom(Bytes.text(cursor));
    }
  }

  /** In a cluster each key gets a command of its own, which can follow it to another node. */
  private CompletableFuture<Long> unlink(List<?> keys) {
    List<? extends List<?>> groups =
        server.isCluster() || keys.isEmpty() ? keys.stream().map(List::of).toList() : List.of(keys);
    return Futures.all(groups.stream().map(this::unlinkTogether).toList()).thenApply(Sweep::sum);
  }

  private CompletableFuture<Long> unlinkTogether(List<?> keys) {
    Request request = new Request(Verb.UNLINK, (byte[]) keys.get(0));
    keys.stream().skip(1).forEach(request::add);
    return server.sendRetrying(request, retryFor).thenApply(Long.class::cast);
  }

  private static long sum(List<Long> counts) {
    return counts.stream().mapToLong(count -> count).sum();
  }
}
