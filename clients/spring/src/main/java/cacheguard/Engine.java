package cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.TimeUnit.SECONDS;

import cacheguard.base.Bytes;
import cacheguard.base.Threads;
import cacheguard.changes.Change;
import cacheguard.changes.Outbox;
import cacheguard.commands.Commands;
import cacheguard.loads.Lines;
import cacheguard.local.LocalLevel;
import cacheguard.redis.Connector;
import cacheguard.redis.Outages;
import cacheguard.redis.Server;
import cacheguard.redis.Tracking;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.BiFunction;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.Stream;

/** What the caches, filters and queues of one Cacheguard share. */
final class Engine {
  private static final long CLOSING_SECONDS = 2;

  /** See the builder's methods of these names. */
  static final class Setup {
    String keyPrefix = "";
    Listener listener;
    Executor executor;
    int waitConnections = 8;
    BiFunction<String, Duration, ? extends ShedException> shedException = ShedException::new;
    Supplier<Transaction> transactions = () -> null;
  }

  final Connector connector;
  final byte[] prefix;
  final Listener listener;
  final BiFunction<String, Duration, ? extends ShedException> shedException;
  final Events events;
  final Threads threads;
  final Server server;
  final Commands commands;
  final Outages outages;
  final Lines lines;
  final Outbox outbox;

  private final Supplier<Transaction> transactions;
  private final Set<Job> jobs = ConcurrentHashMap.newKeySet();
  private final List<Consumer<Bytes>> localLevels = new CopyOnWriteArrayList<>();
  private final AtomicBoolean closing = new AtomicBoolean();
  private volatile Tracking tracking;
  private volatile boolean closed;

  Engine(Connector connector, Setup setup) {
    this.connector = connector;
    prefix = setup.keyPrefix.getBytes(UTF_8);
    listener = setup.listener;
    shedException = setup.shedException;
    transactions = setup.transactions;
    events = new Events("*", listener);
    threads = new Threads(setup.executor);
    server = new Server(connector, threads, ModuleException::new);
    commands = new Commands(server);
    outages = new Outages(server);
    var waits = Stream.generate(() -> connector.connection(threads));
    lines =
        new Lines(
            commands,
            threads,
            events::warn,
            waits.limit(connector.mostWaits(setup.waitConnections)).toList());
    outbox = new Outbox(server, threads, events, this::changed);
  }

  /** A filter's, a queue's or a tag's name in Redis. */
  Bytes name(String name) {
    return new Bytes(Bytes.concat(prefix, name.getBytes(UTF_8)));
  }

  /** The caller's transaction, or null. */
  Transaction transaction() {
    Transaction bound = Transaction.bound();
    return bound != null ? bound : transactions.get();
  }

  /**
   * Makes a change now, or else with the caller's transaction, and then gives null. A put must not
   * be retried.
   */
  CompletableFuture<Object> change(Change change, Duration retryFor, Events report) {
    Transaction transaction = transaction();
    CompletableFuture<?> noted = transaction == null ? null : transaction.add(outbox, change);
    if (noted != null) {
      return noted.thenApply(opened -> null);
    }
    var sent = Server.retry(() -> outbox.send(change), retryFor, server.faults::isRedisFailure);
    return report
        .reporting("could not evict or put a key", sent) // Nobody may be looking.
        .thenApply(reply -> reply == null ? (Object) 0L : reply);
  }

  synchronized LocalLevel newLocalLevel(long size, Duration maxAge) {
    if (tracking == null) {
      tracking = connector.tracking(threads, this::dropCopies);
    }
    LocalLevel level = new LocalLevel(tracking, threads, size, maxAge);
    localLevels.add(level::drop);
    return level;
  }

  /** The server's message may come after the reply, and a writer must read its own write. */
  void dropCopies(Bytes key) {
    localLevels.forEach(level -> level.accept(key));
  }

  private void changed(Change.Subject subject) {
    dropCopies(subject.kind() == Change.Kind.KEY ? subject.name() : null);
  }

  Job startJob(Consumer<Job> step, Runnable last) {
    checkOpen();
    Job job = Job.start(threads, jobs, step, last);
    if (closing.get()) {
      job.stop();
      throw closedError();
    }
    return job;
  }

  void stopJobs() {
    jobs.forEach(Job::stop);
    jobs.forEach(Job::close);
  }

  void close() {
    if (closing.compareAndSet(false, true)) {
      stopJobs();
      closed = true;
      lines.refuse(closedError());
      hangUp(true);
      threads.close();
    }
  }

  /** Waiters go first, or the server would pass them the locks that are given back. */
  void hangUp(boolean forGood) {
    briefly(lines.hangUp(forGood)).join();
    briefly(tracking == null ? completedFuture(null) : tracking.close(forGood)).join();
    CompletableFuture<Void> released = briefly(lines.releaseAll());
    outbox.drain();
    released.join();
    if (forGood) {
      outbox.close();
    }
    briefly(server.connection.close(forGood)).join();
  }

  private static CompletableFuture<Void> briefly(CompletableFuture<Void> step) {
    return step.exceptionally(error -> null).completeOnTimeout(null, CLOSING_SECONDS, SECONDS);
  }

  boolean isClosed() {
    return closed;
  }

  void checkOpen() {
    if (closed) {
      throw closedError();
    }
  }

  private static IllegalStateException closedError() {
    return new IllegalStateException("Cacheguard is closed");
  }
}
