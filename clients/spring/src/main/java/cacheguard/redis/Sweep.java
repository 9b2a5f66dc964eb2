package cacheguard.redis;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.util.function.Predicate.not;

import cacheguard.base.Bytes;
import cacheguard.base.Futures;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.Supplier;

/**
 * Deletes the keys that have a prefix, by a scan of each primary. A fence goes first, since a scan
 * cannot find a key that an older view has yet to fill.
 */
public final class Sweep {
  /** A few milliseconds of the server's time. */
  private static final int PAGE = 5000;

  /** Redisson is the slowest: it may take 5 s for each shard that has failed over. */
  private static final Duration NEW_PRIMARY_IS_KNOWN = Duration.ofSeconds(30);

  private final Server server;
  private final byte[] pattern;
  private final Set<Bytes> spared;

  private Sweep(Server server, byte[] prefix, Set<Bytes> spared) {
    String literal = new String(prefix, ISO_8859_1).replaceAll("[\\\\*?\\[\\]]", "\\\\$0");
    this.server = server;
    this.pattern = (literal + "*").getBytes(ISO_8859_1);
    this.spared = spared;
  }

  /** Gives the number of keys deleted. */
  public static CompletableFuture<Long> run(Server server, byte[] prefix, Set<Bytes> spared) {
    Sweep sweep = new Sweep(server, prefix, spared);
    return acrossFailovers(
        server,
        () ->
            fenceOnce(server, prefix)
                .thenCompose(fenced -> server.onEachPrimary(node -> sweep.scan(node, "0")))
                .thenApply(Sweep::sum));
  }

  public static CompletableFuture<?> fence(Server server, byte[] prefix) {
    return acrossFailovers(server, () -> fenceOnce(server, prefix));
  }

  private static CompletableFuture<List<Object>> fenceOnce(Server server, byte[] prefix) {
    return server.onEachPrimary(node -> node.apply(new Request("CACHE.FENCE").add(prefix)));
  }

  /**
   * A node that has just become a replica cannot redirect a command with no key, and refuses it.
   */
  private static <T> CompletableFuture<T> acrossFailovers(
      Server server, Supplier<CompletableFuture<T>> job) {
    return Server.retry(
        job,
        NEW_PRIMARY_IS_KNOWN,
        error -> server.faults.isReply(error, "READONLY") && server.isCluster());
  }

  /** The next page is asked for before this one is deleted, so that the server is never idle. */
  private CompletableFuture<Long> scan(
      Function<Request, CompletableFuture<Object>> node, String cursor) {
    return node.apply(new Request("SCAN").add(cursor).add("MATCH", pattern).add("COUNT", PAGE))
        .thenCompose(
            reply -> {
              List<?> page = (List<?>) reply;
              String next = Bytes.text(page.get(0));
              CompletableFuture<Long> rest =
                  next.equals("0") ? CompletableFuture.completedFuture(0L) : scan(node, next);
              return rest.thenCombine(unlink((List<?>) page.get(1)), Long::sum);
            });
  }

  /** In a cluster each key gets a command of its own, which can follow it to another node. */
  private CompletableFuture<Long> unlink(List<?> found) {
    List<Bytes> keys =
        found.stream().map(key -> new Bytes((byte[]) key)).filter(not(spared::contains)).toList();
    List<List<Bytes>> groups =
        server.isCluster() || keys.isEmpty() ? keys.stream().map(List::of).toList() : List.of(keys);
    return Futures.all(groups.stream().map(this::unlinkTogether).toList()).thenApply(Sweep::sum);
  }

  private CompletableFuture<Long> unlinkTogether(List<Bytes> keys) {
    return server.send(Request.onKeys("UNLINK", keys)).thenApply(Long.class::cast);
  }

  private static long sum(List<Long> counts) {
    return counts.stream().mapToLong(count -> count).sum();
  }
}
