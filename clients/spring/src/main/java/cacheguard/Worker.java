package cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;

import cacheguard.WriteBehind.Flusher;
import cacheguard.WriteBehind.Write;
import cacheguard.internal.Link;
import cacheguard.internal.Request;
import cacheguard.internal.Verb;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;

/** Claims a queue's dirty keys on a connection of its own, flushes them, and acknowledges. */
final class Worker<V> {
  /** Stopping waits this long at most, since a claim that is cut off would delay its keys. */
  private static final Duration WAIT = Duration.ofMillis(500);

  private static final Duration AFTER_ERROR = Duration.ofMillis(500);
  private static final Duration AFTER_NOTHING = Duration.ofMillis(10);

  private final Store<?, V> store;
  private final Options options;
  private final Cacheguard guard;
  private final byte[] queue;
  private final int count;
  private final Duration claim;
  private final Flusher<V> flusher;
  private final Link link;

  Worker(GuardedCache<?, V> cache, byte[] queue, int count, Duration claim, Flusher<V> flusher) {
    this.store = cache.store;
    this.options = cache.options;
    this.guard = store.guard;
    this.queue = queue;
    this.count = count;
    this.claim = claim;
    this.flusher = flusher;
    this.link = guard.server.newLink();
  }

  Job start() {
    return Job.start(guard, this::step, () -> link.close().join());
  }

  private void step(Job job) {
    try {
      Request request = new Request(Verb.WBCLAIM, queue).add(count).add(claim);
      List<?> claimed =
          (List<?>)
              job.await(guard.commands.explained(guard.server.sendWaiting(link, request, WAIT)));
      if (claimed.isEmpty()) {
        job.pause(AFTER_NOTHING); // A server that is short of memory does not wait.
      } else {
        flush(job, claimed);
      }
    } catch (Exception | Error e) {
      store.events.error("could not flush its queue, and will try again", e);
      job.pause(AFTER_ERROR);
    }
  }

  private void flush(Job job, List<?> claimed) throws Exception {
    List<Write<V>> writes = new ArrayList<>();
    Request ack = new Request(Verb.WBACK, queue).add(options.ttl);
    for (Object each : claimed) {
      List<?> fields = (List<?>) each;
      try {
        writes.add(write((byte[]) fields.get(0), (byte[]) fields.get(1), (Long) fields.get(2)));
        ack.add(fields.get(0)).add(fields.get(2));
      } catch (Exception e) {
        store.events.error("cannot decode a pending write, which stays in its queue", e);
      }
    }
    if (!writes.isEmpty()) {
      flusher.flush(writes);
      job.await(guard.commands.sendRetrying(ack, options.retryFor));
    }
  }

  private Write<V> write(byte[] name, byte[] value, long sequence) throws Exception {
    int skip = guard.prefix.length;
    return new Write<>(
        new String(name, skip, name.length - skip, UTF_8),
        value == null ? null : store.codec.decode(value),
        sequence);
  }
}
