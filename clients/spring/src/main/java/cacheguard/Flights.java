package cacheguard;

import cacheguard.Answer.Status;
import cacheguard.internal.Errors;
import cacheguard.internal.Threads;
import cacheguard.internal.Verb;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/**
 * Keeps to one locking read in flight for a key. Callers that arrive meanwhile share the next one:
 * the answer to a read that was sent before they came could be older than their own last write.
 */
final class Flights implements Caller.Arbiter {
  private static final long REAL_WAIT = Duration.ofMillis(50).toNanos();

  private final Commands commands;
  private final Locks locks;
  private final Threads threads;

  /** Its monitor guards the fields of the flights too. Nothing blocks or is called under it. */
  private final Map<Read, Flight> flights = new HashMap<>();

  /** The pauses of flights that found no wait connection, by their place in line. */
  private final TreeMap<Long, Pause> line = new TreeMap<>();

  private long places;

  /** Whoever takes it out of the line ends it. */
  private record Pause(Flight flight, List<Caller> group, int attempt) {}

  Flights(Commands commands, Locks locks, Threads threads) {
    this.commands = commands;
    this.locks = locks;
    this.threads = threads;
  }

  @Override
  public void join(List<Caller> callers) {
    Read read = callers.get(0).read;
    Flight flight;
    boolean first;
    Duration busyFor;
    synchronized (flights) {
      first = !flights.containsKey(read);
      flight = flights.computeIfAbsent(read, Flight::new);
      flight.next.addAll(callers);
      busyFor = flight.busyFor;
    }
    if (first) {
      flight.ask(List.of(), 0);
    } else if (busyFor != null) {
      callers.forEach(caller -> caller.startWaiting(threads, busyFor));
    }
  }

  @Override
  public void joinAlone(Caller caller) {
    readAlone(caller, busy -> join(List.of(caller)));
  }

  /** Sends a read for this caller only, which does not wait. */
  void askOnce(Caller caller) {
    readAlone(caller, caller::answer);
  }

  private void readAlone(Caller caller, Consumer<Answer> ifBusy) {
    locks.beforeClose(
        lock(caller)
            .thenCompose(answer -> replaceUndecodable(caller, answer))
            .whenComplete(
                (answer, error) -> {
                  if (error != null) {
                    caller.completeExceptionally(Errors.unwrap(error));
                  } else if (answer.status() == Status.BUSY) {
                    ifBusy.accept(answer);
                  } else {
                    deliver(List.of(caller), answer);
                  }
                }));
  }

  private CompletableFuture<Answer> replaceUndecodable(Caller caller, Answer answer) {
    if (!isUndecodable(caller, answer)) {
      return CompletableFuture.completedFuture(answer);
    }
    caller.undecodable = null;
    return remove(caller.read).thenCompose(removed -> lock(caller));
  }

  private static boolean isUndecodable(Caller caller, Answer answer) {
    return answer.token() == null
        && answer.value() != null
        && Arrays.equals(caller.undecodable, answer.value());
  }

  private CompletableFuture<Object> remove(Read read) {
    return commands.invalidate(
        Verb.INVALIDATE, read.key().array(), Eviction.plain(), Duration.ZERO);
  }

  /**
   * Gives a freed wait connection to the flight that has gone longest without one. Otherwise the
   * same few keys would keep the connections, and the rest would starve: only a parked read is
   * passed a lock or handed a value.
   */
  private void parkNextInLine() {
    Map.Entry<Long, Pause> first;
    do {
      synchronized (flights) {
        first = line.pollFirstEntry();
      }
    } while (first != null
        && !first.getValue().flight.park(first.getValue().group, first.getValue().attempt));
  }

  private CompletableFuture<Answer> lock(Caller caller) {
    try {
      return commands.lock(caller.read, caller.batch);
    } catch (RuntimeException e) {
      return CompletableFuture.failedFuture(e);
    }
  }

  private void deliver(List<Caller> group, Answer answer) {
    if (answer.token() != null) {
      locks.grant(group, answer, this);
    } else {
      group.forEach(caller -> caller.answer(answer));
    }
  }

  /** The reads of one key, one after another, for as long as there are callers. */
  private final class Flight {
    private final Read read;
    private final List<Caller> next = new ArrayList<>();

    /** The server's estimate while the key is busy, else null. */
    private Duration busyFor;

    /** Its place in line, which it keeps from pause to pause until it is parked or answered. */
    private Long place;

    Flight(Read read) {
      this.read = read;
    }

    /** Those who share the read that is about to be sent. With none, the flight is over. */
    private List<Caller> board(List<Caller> earlier) {
      List<Caller> group = new ArrayList<>(earlier);
      synchronized (flights) {
        group.addAll(next);
        next.clear();
        group.removeIf(Caller::isDone);
        if (group.isEmpty()) {
          flights.remove(read);
        }
      }
      return group;
    }

    void ask(List<Caller> earlier, int attempt) {
      List<Caller> group = board(earlier);
      if (group.isEmpty()) {
        return;
      }
      locks.beforeClose(
          lock(group.get(0))
              .whenComplete(
                  (answer, error) -> {
                    if (error != null) {
                      fail(group, error);
                    } else if (answer.status() == Status.BUSY) {
                      noteBusy(group, answer);
                      park(group, attempt);
                    } else {
                      land(group, answer);
                    }
                  }));
    }

    /** False if all of its callers have left. */
    private boolean park(List<Caller> earlier, int attempt) {
      List<Caller> group = board(earlier);
      if (group.isEmpty()) {
        return false;
      }
      long start = System.nanoTime();
      long wait = group.stream().mapToLong(caller -> caller.deadline - start).max().orElseThrow();
      CompletableFuture<Answer> parked =
          commands.await(read, group.get(0).batch, Duration.ofNanos(Math.max(1, wait)));
      if (parked == null) {
        pauseInLine(new Pause(this, group, attempt));
        return true;
      }
      synchronized (flights) {
        place = null;
      }
      parked.whenComplete(
          (answer, error) -> {
            if (error == null) {
              parkNextInLine();
            }
            if (error != null) {
              // The slot has moved, or the node has gone. An ordinary read finds out which.
              askLater(group, attempt);
            } else if (answer.status() != Status.BUSY) {
              land(group, answer);
            } else if (System.nanoTime() - start > REAL_WAIT) {
              noteBusy(group, answer);
              park(group, 0);
            } else {
              askLater(group, attempt); // The server has no room for another waiter.
            }
          });
      return true;
    }

    private void pauseInLine(Pause pause) {
      Long at;
      synchronized (flights) {
        if (place == null) {
          place = places++;
        }
        at = place;
        line.put(at, pause);
      }
      Threads.backoff(pause.attempt)
          .thenRun(
              () -> {
                synchronized (flights) {
                  if (line.get(at) != pause) {
                    return;
                  }
                  line.remove(at);
                }
                ask(pause.group, pause.attempt + 1);
              });
    }

    private void askLater(List<Caller> group, int attempt) {
      Threads.backoff(attempt).thenRun(() -> ask(group, attempt + 1));
    }

    private void noteBusy(List<Caller> group, Answer answer) {
      List<Caller> all = new ArrayList<>(group);
      synchronized (flights) {
        busyFor = answer.ttl();
        all.addAll(next);
      }
      all.forEach(caller -> caller.startWaiting(threads, answer.ttl()));
    }

    private void land(List<Caller> group, Answer answer) {
      if (group.stream().anyMatch(caller -> isUndecodable(caller, answer))) {
        removeThenAsk(group);
      } else {
        moveOn(() -> deliver(group, answer));
      }
    }

    /** Done here and not by each caller, whose removal would void the load of the one before. */
    private void removeThenAsk(List<Caller> group) {
      group.forEach(caller -> caller.undecodable = null);
      remove(read)
          .whenComplete(
              (reply, error) -> {
                if (error == null) {
                  ask(group, 0);
                } else {
                  fail(group, error);
                }
              });
    }

    private void fail(List<Caller> group, Throwable error) {
      moveOn(() -> group.forEach(caller -> caller.completeExceptionally(Errors.unwrap(error))));
    }

    private void moveOn(Runnable answerGroup) {
      synchronized (flights) {
        busyFor = null;
        place = null;
      }
      answerGroup.run();
      ask(List.of(), 0);
    }
  }
}
