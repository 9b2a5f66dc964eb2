package cacheguard.lettuce;

import static java.util.concurrent.CompletableFuture.completedFuture;

import cacheguard.base.Bytes;
import cacheguard.base.Futures;
import cacheguard.base.Threads;
import cacheguard.base.Throttle;
import cacheguard.redis.Request;
import cacheguard.redis.Tracking;
import io.lettuce.core.RedisChannelHandler;
import io.lettuce.core.RedisCommandExecutionException;
import io.lettuce.core.RedisConnectionStateListener;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.api.push.PushMessage;
import io.lettuce.core.codec.ByteArrayCodec;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Reads keys under {@code CLIENT TRACKING}, on a connection of its own to each primary, and tells
 * the local levels what has changed. When a connection breaks or falls silent, anything may have.
 */
final class LettuceTracking implements Tracking {
  private static final Logger LOG = LoggerFactory.getLogger(Tracking.class);
  private static final Duration HEARTBEAT = Duration.ofSeconds(1);
  private static final Duration LONGEST_SILENCE = Duration.ofSeconds(2);

  private final Link link;
  private final Threads threads;
  private final Consumer<Bytes> changed;
  private final Map<StatefulConnection<?, ?>, Node> nodes = new ConcurrentHashMap<>();
  private final Throttle warnings = new Throttle(Duration.ofMinutes(1));

  /** Set while connecting fails or is slow, so that reads do not wait for it. */
  private volatile boolean troubled;

  LettuceTracking(Link link, Threads threads, Consumer<Bytes> changed) {
    this.link = link;
    this.threads = threads;
    this.changed = changed;
  }

  @Override
  public CompletableFuture<Object> read(Request request) {
    CompletableFuture<Node> ready =
        link.connectionFor(request.key)
            .thenCompose(connection -> nodes.computeIfAbsent(connection, Node::new).track())
            .handle(
                (node, error) -> {
                  troubled = error != null || node == null;
                  if (error != null && warnings.allows()) {
                    LOG.warn("Local caching is off until CLIENT TRACKING works", error);
                  }
                  return node;
                });
    if (troubled && !ready.isDone()) {
      return completedFuture(null);
    }
    return ready.thenCompose(node -> node == null ? completedFuture(null) : node.read(request));
  }

  @Override
  public CompletableFuture<Void> close(boolean forGood) {
    nodes.values().forEach(Node::lose);
    return link.close(forGood);
  }

  /** The tracking of one connection. Lettuce reconnects it, but the server has then forgotten. */
  private final class Node implements RedisConnectionStateListener {
    private final StatefulConnection<byte[], byte[]> connection;
    private final Throttle attempts = new Throttle(Duration.ofMillis(100));

    /** One spell of tracking, from its start until it is lost. Null between spells. */
    private final AtomicReference<CompletableFuture<Node>> spell = new AtomicReference<>();

    @SuppressWarnings("unchecked")
    Node(StatefulConnection<?, ?> opened) {
      connection = (StatefulConnection<byte[], byte[]>) opened;
      connection.addListener(this);
      ((StatefulRedisConnection<?, ?>) opened).addListener(this::onPush);
    }

    CompletableFuture<Node> track() {
      CompletableFuture<Node> current = spell.get();
      if (current != null) {
        return current;
      }
      CompletableFuture<Node> started = new CompletableFuture<>();
      if (!connection.isOpen() || !attempts.allows() || !spell.compareAndSet(null, started)) {
        return completedFuture(null);
      }
      nodes.keySet().removeIf(Link::isClosed);
      // RESP2 would need a second connection for the messages, with no order between the two.
      send(new Request("HELLO").add(3))
          .thenCompose(hello -> send(new Request("CLIENT").add("TRACKING", "ON")))
          .whenComplete(
              (reply, error) -> {
                if (error == null) {
                  beat(started);
                } else {
                  spell.compareAndSet(started, null); // No copy was made under it.
                }
                Futures.complete(started, spell.get() == started ? this : null, error);
              });
      return started;
    }

    CompletableFuture<Object> read(Request request) {
      CompletableFuture<Node> current = spell.get();
      if (current == null || !current.isDone()) {
        return completedFuture(null);
      }
      return new Call(request)
          .sendOn(connection)
          .exceptionally(
              error -> {
                link.refreshTopology();
                return null; // The ordinary read that follows meets the same error, or none.
              });
    }

    private Call send(Request request) {
      Call call = new Call(request);
      call.expireAfter(LONGEST_SILENCE, connection);
      return call.sendOn(connection);
    }

    private void beat(CompletableFuture<Node> of) {
      threads.after(
          HEARTBEAT.toNanos(),
          () -> {
            if (spell.get() == of) {
              send(new Request("PING"))
                  .whenComplete(
                      (reply, error) -> {
                        if (error == null || error instanceof RedisCommandExecutionException) {
                          beat(of);
                        } else if (spell.get() == of) {
                          lose();
                        }
                      });
            }
          });
    }

    private void onPush(PushMessage message) {
      if (!message.getType().equals("invalidate")) {
        return;
      }
      if (message.getContent(ByteArrayCodec.INSTANCE::decodeKey).get(1) instanceof List<?> keys
          && !keys.isEmpty()) {
        keys.forEach(key -> changed.accept(new Bytes((byte[]) key)));
      } else {
        changed.accept(null); // FLUSHDB or FLUSHALL
      }
    }

    @Override
    public void onRedisDisconnected(RedisChannelHandler<?, ?> handler) {
      if (spell.get() != null) {
        lose();
      }
    }

    private void lose() {
      troubled = true;
      spell.set(null);
      changed.accept(null);
    }
  }
}
