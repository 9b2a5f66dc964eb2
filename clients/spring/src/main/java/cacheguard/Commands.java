package cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import cacheguard.Answer.Status;
import cacheguard.internal.Bytes;
import cacheguard.internal.Errors;
import cacheguard.internal.Request;
import cacheguard.internal.Server;
import cacheguard.internal.Verb;
import cacheguard.internal.WaitPool;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;

/** Speaks the module's commands. */
final class Commands {
  private static final long RECHECK = Duration.ofSeconds(30).toNanos();
  private static final int MOST_KEYS = 1000;

  private final Server server;
  private final WaitPool waits;
  private final byte[] prefix;

  /** When CACHE.MFRESH was last refused. */
  private volatile long mfreshRefused = System.nanoTime() - RECHECK;

  Commands(Server server, WaitPool waits, byte[] prefix) {
    this.server = server;
    this.waits = waits;
    this.prefix = prefix;
  }

  /** A filter's, a queue's or a tag's name in Redis. */
  byte[] name(String name) {
    return Bytes.concat(prefix, name.getBytes(UTF_8));
  }

  /** Gives a hit, or null if a locking read has to follow. */
  CompletableFuture<Answer> fresh(byte[] key, Duration margin) {
    return send(new Request(Verb.FRESH, key).add(margin)).thenApply(Commands::hit);
  }

  /** As {@link #fresh} for each key, but in one command, which costs far less, if that will do. */
  List<CompletableFuture<Answer>> freshEach(List<byte[]> keys, Duration margin) {
    if (margin != null || server.isCluster() || System.nanoTime() - mfreshRefused < RECHECK) {
      return keys.stream().map(key -> fresh(key, margin)).toList();
    }
    List<CompletableFuture<Answer>> answers = new ArrayList<>(keys.size());
    for (int start = 0; start < keys.size(); start += MOST_KEYS) {
      List<byte[]> part = keys.subList(start, Math.min(keys.size(), start + MOST_KEYS));
      CompletableFuture<List<?>> values = mfresh(part);
      for (int i = 0; i < part.size(); i++) {
        int index = i;
        answers.add(
            values.thenCompose(
                all ->
                    all == null
                        ? fresh(part.get(index), null)
                        : completedFuture(hit(all.get(index)))));
      }
    }
    return answers;
  }

  /**
   * Gives null if the user may not run the command, or if a plain client is used with a cluster
   * that has one shard.
   */
  private CompletableFuture<List<?>> mfresh(List<byte[]> keys) {
    Request request = new Request(Verb.MFRESH, keys.get(0));
    keys.subList(1, keys.size()).forEach(request::add);
    return send(request)
        .handle(
            (values, error) -> {
              if (error == null) {
                return (List<?>) values;
              }
              if (!isDenied(error, "cache.mfresh") && !Errors.isReply(error, "CROSSSLOT")) {
                throw unchecked(error);
              }
              mfreshRefused = System.nanoTime();
              return null;
            });
  }

  private static Answer hit(Object value) {
    return value == null ? null : Answer.of(Status.HIT, (byte[]) value);
  }

  private static RuntimeException unchecked(Throwable error) {
    return Errors.unwrap(error) instanceof RuntimeException known ? known : Errors.ofRedis(error);
  }

  private static boolean isDenied(Throwable error, String command) {
    return Errors.isReply(error, "NOPERM") && error.getMessage().contains("'" + command + "'");
  }

  static Request peeking(byte[] key) {
    return new Request(Verb.GET, key).add("WITHTTL");
  }

  /** Reads without taking a lock. */
  CompletableFuture<Answer> peek(byte[] key) {
    return send(peeking(key)).thenApply(Answer::parse);
  }

  /** Reads, and takes the lock if it is free. */
  CompletableFuture<Answer> lock(Read read, String batch) {
    if (read.filter() == null) {
      return lock(read, batch, false);
    }
    if (!server.canCombine(read.key().array(), read.filter().array())) {
      return checkThenLock(read, batch);
    }
    // While their slot moves, the key and the filter may be on different nodes.
    return lock(read, batch, true)
        .exceptionallyCompose(
            error ->
                Errors.isReply(error, "TRYAGAIN")
                    ? checkThenLock(read, batch)
                    : failedFuture(error));
  }

  private CompletableFuture<Answer> checkThenLock(Read read, String batch) {
    return send(new Request(Verb.BFCHECK, read.filter().array()).add(read.item().array()))
        .thenCompose(
            passed ->
                passed.equals(List.of(1L))
                    ? lock(read, batch, false)
                    : peek(read.key().array())
                        .thenApply(answer -> canServe(read, answer) ? answer : Answer.ABSENT));
  }

  private CompletableFuture<Answer> lock(Read read, String batch, boolean guarded) {
    return send(locking(read, batch, guarded))
        .thenApply(Answer::parse)
        .exceptionallyCompose(
            error -> {
              if (!Errors.isWriteRefused(error)) {
                return failedFuture(error);
              }
              // Stale values and null markers can still be read.
              return peek(read.key().array())
                  .thenCompose(
                      answer ->
                          canServe(read, answer) ? completedFuture(answer) : failedFuture(error));
            });
  }

  private static boolean canServe(Read read, Answer answer) {
    return answer.isFresh() || answer.status() == Status.STALE && read.servesStale();
  }

  /** Waits in the server, after a read has passed the guard. Null if no connection is free. */
  CompletableFuture<Answer> await(Read read, String batch, Duration wait) {
    CompletableFuture<Object> parked = waits.park(locking(read, batch, false), wait);
    return parked == null ? null : parked.thenApply(Answer::parse);
  }

  private static Request locking(Read read, String batch, boolean guarded) {
    Verb verb = guarded ? Verb.BLOOMGET : read.servesStale() ? Verb.LOGICALGET : Verb.GETLOCK;
    Request request = new Request(verb, read.key().array());
    if (guarded) {
      request.add(read.filter().array()).add(read.item().array());
    }
    request.add(read.lockTtl()).add("EARLY", read.early()).add("WITHTTL");
    request.add(guarded && read.servesStale() ? "LOGICAL" : null);
    return request.add("WITHVERSION").add("BATCH", batch);
  }

  /** A write of a value, or of the null marker. The caller may add a condition. */
  Request writing(byte[] key, byte[] value, Options options) {
    Request request;
    if (value == null) {
      request = new Request(Verb.SETNULL, key).add(options.nullTtl);
      // A jitter that is a time was chosen to suit the ttl of values.
      request.add(options.nullTtl != null && options.jitter instanceof String share ? share : null);
    } else {
      request = new Request(options.stale == null ? Verb.SETJITTER : Verb.LOGICALSET, key);
      request.add(value).add(options.ttl).add(options.jitter).add("STALE", options.stale);
    }
    request.add("VERSION", options.version);
    if (!options.tags.isEmpty()) {
      request.add("TAGS", options.tags.size());
      for (String tag : options.tags) {
        byte[] name = name(tag);
        Options.require(name.length <= 512, "A tag may have 512 bytes, its key prefix included");
        request.add(name);
      }
    }
    return request;
  }

  CompletableFuture<Object> unlock(byte[] key, byte[] token, Ending ending) {
    Request request = new Request(Verb.UNLOCK, key).add(token);
    return send(
        switch (ending) {
          case PASS -> request.add("PASS");
          case FAIL -> request.add("FAILED");
          case DEADLINE -> request.add("FAILED", 0);
          case FILL, CANCEL -> request;
        });
  }

  CompletableFuture<Object> invalidate(Verb verb, byte[] key, Eviction how, Duration retryFor) {
    Request request = new Request(verb, key).add("STALE", how.stale).add("AGAIN", how.again);
    return sendRetrying(request.add("VERSION", how.version), how.retryForOr(retryFor));
  }

  /** The fields of {@code CACHE.INSPECT}, or none for a missing key. */
  CompletableFuture<Map<String, Object>> inspect(byte[] key) {
    return send(new Request(Verb.INSPECT, key))
        .thenApply(
            reply -> {
              List<?> pairs = reply == null ? List.of() : (List<?>) reply;
              Map<String, Object> fields = new HashMap<>();
              for (int i = 0; i < pairs.size(); i += 2) {
                fields.put(Bytes.text(pairs.get(i)), pairs.get(i + 1));
              }
              return fields;
            });
  }

  /** Fails unless every primary has a module that this library can use. */
  CompletableFuture<Void> checkModule() {
    return server
        .onEachPrimary(
            node ->
                require(node, Verb.GETLOCK, ModuleException::missing)
                    .thenCompose(loaded -> require(node, Verb.FRESH, ModuleException::tooOld)))
        .thenApply(nodes -> null);
  }

  /** Redis checks a command's name and arity before its keys, the user's rules or its slot. */
  private static CompletableFuture<Verb> require(
      Function<Request, CompletableFuture<Object>> node,
      Verb verb,
      Function<Throwable, ModuleException> otherwise) {
    return node.apply(new Request(verb, null))
        .handle(
            (reply, error) -> {
              if (Errors.isUnknownCommand(error)) {
                throw otherwise.apply(Errors.unwrap(error));
              }
              if (error != null && !Errors.isReply(error, "ERR")) {
                throw Errors.ofRedis(error);
              }
              return verb;
            });
  }

  CompletableFuture<Object> send(Request request) {
    return explained(server.send(request));
  }

  CompletableFuture<Object> sendRetrying(Request request, Duration time) {
    return explained(server.sendRetrying(request, time));
  }

  /** Names the module as the cause, if it is. */
  CompletableFuture<Object> explained(CompletableFuture<Object> reply) {
    return reply.exceptionallyCompose(
        failure -> {
          Throwable error = Errors.unwrap(failure);
          if (Errors.isUnknownCommand(error)) {
            return server
                .send(new Request(Verb.GETLOCK, null))
                .handle(
                    (none, probe) -> {
                      throw Errors.isUnknownCommand(probe)
                          ? ModuleException.missing(error)
                          : ModuleException.tooOld(error);
                    });
          }
          boolean newKeyword =
              Errors.isReply(error, "ERR")
                  && error.getMessage().matches(".*'(WITHVERSION|VERSION|TAGS|PASS)'.*");
          return failedFuture(newKeyword ? ModuleException.tooOld(error) : error);
        });
  }
}
