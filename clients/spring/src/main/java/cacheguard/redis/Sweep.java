package cacheguard.redis;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import cacheguard.base.Bytes;
import cacheguard.base.Futures;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;

/** Deletes the keys that have a prefix, by a scan of each primary. */
public final class Sweep {
  /** A few milliseconds of the server's time. */
  private static final int PAGE = 5000;

  private final Server server;
  private final Function<Request, CompletableFuture<Object>> node;
  private final byte[] pattern;

  private Sweep(Server server, Function<Request, CompletableFuture<Object>> node, byte[] pattern) {
    this.server = server;
    this.node = node;
    this.pattern = pattern;
  }

  /** Gives the number of keys deleted. */
  public static CompletableFuture<Long> run(Server server, byte[] prefix) {
    String literal = new String(prefix, ISO_8859_1).replaceAll("[\\\\*?\\[\\]]", "\\\\$0");
    byte[] pattern = (literal + "*").getBytes(ISO_8859_1);
    return server
        .onEachPrimary(node -> new Sweep(server, node, pattern).scanFrom("0"))
        .thenApply(Sweep::sum);
  }

  /** The next page is asked for before this one is deleted, so that the server is never idle. */
  private CompletableFuture<Long> scanFrom(String cursor) {
    return node.apply(new Request("SCAN").add(cursor).add("MATCH", pattern).add("COUNT", PAGE))
        .thenCompose(
            reply -> {
              List<?> page = (List<?>) reply;
              String next = Bytes.text(page.get(0));
              CompletableFuture<Long> rest =
                  next.equals("0") ? CompletableFuture.completedFuture(0L) : scanFrom(next);
              return rest.thenCombine(unlink((List<?>) page.get(1)), Long::sum);
            });
  }

  /** In a cluster each key gets a command of its own, which can follow it to another node. */
  private CompletableFuture<Long> unlink(List<?> keys) {
    List<? extends List<?>> groups =
        server.isCluster() || keys.isEmpty() ? keys.stream().map(List::of).toList() : List.of(keys);
    return Futures.all(groups.stream().map(this::unlinkTogether).toList()).thenApply(Sweep::sum);
  }

  private CompletableFuture<Long> unlinkTogether(List<?> keys) {
    Request request = new Request("UNLINK", new Bytes((byte[]) keys.get(0)));
    keys.stream().skip(1).forEach(request::add);
    return server.send(request).thenApply(Long.class::cast);
  }

  private static long sum(List<Long> counts) {
    return counts.stream().mapToLong(count -> count).sum();
  }
}
