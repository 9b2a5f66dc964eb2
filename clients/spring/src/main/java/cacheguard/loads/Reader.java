package cacheguard.loads;

import cacheguard.base.Slots;
import cacheguard.base.Threads;
import cacheguard.commands.Answer;
import cacheguard.commands.Answer.Status;
import cacheguard.commands.Commands;
import cacheguard.commands.Read;
import cacheguard.redis.Connection;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;

/**
 * Sends a line's locking reads, one at a time. For a busy key it waits in the server, where alone a
 * read is handed a value. Until its turn at a connection has come, it asks again with backoff.
 */
final class Reader {
  private static final long REAL_WAIT = Duration.ofMillis(50).toNanos();
  private static final long SHORTEST_WAIT = Duration.ofSeconds(1).toNanos();

  final Read read;
  final Commands commands;
  private final Slots<Connection> connections;
  private CompletableFuture<Connection> turn;
  private boolean hasPaused;
  private int pauses;

  /** A wait has failed: the key has moved, or the server has no room. A read finds out which. */
  private boolean mustAsk;

  Reader(Read read, Commands commands, Slots<Connection> connections) {
    this.read = read;
    this.commands = commands;
    this.connections = connections;
  }

  /** The pause that has to come before the next read of a busy key, or null. */
  CompletableFuture<?> pause() {
    if (turn == null && !mustAsk) {
      turn = connections.take();
    }
    if (hasPaused || turn != null && turn.isDone()) {
      return null;
    }
    hasPaused = true;
    CompletableFuture<?> backoff = Threads.backoff(pauses++);
    return turn == null ? backoff : CompletableFuture.anyOf(turn, backoff);
  }

  /** Reads for a caller with these terms. Gives null after a wait that has failed. */
  CompletableFuture<Answer> read(Terms terms) {
    long now = System.nanoTime();
    long lag = now - terms.view().ofLoadAt(now);
    hasPaused = false;
    mustAsk = false;
    if (turn == null || !turn.isDone()) {
      return commands.lock(read, terms.batch(), lag);
    }
    Duration wait = Duration.ofNanos(Math.max(SHORTEST_WAIT, terms.deadline() - now));
    return commands
        .await(turn.join(), read, terms.batch(), lag, wait)
        .handle(
            (answer, error) -> {
              endTurn();
              mustAsk =
                  error != null
                      || answer.status() == Status.BUSY && System.nanoTime() - now < REAL_WAIT;
              pauses = mustAsk ? pauses : 0;
              return mustAsk ? null : answer;
            });
  }

  void endTurn() {
    if (turn != null) {
      connections.giveBack(turn);
      turn = null;
    }
  }
}
