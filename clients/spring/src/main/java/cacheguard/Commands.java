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

/** Speaks the module's commands, and makes do with a server that has only those of 0.1.0. */
final class Commands {
  private static final long RECHECK = Duration.ofSeconds(30).toNanos();
  private static final int MOST_KEYS = 1000;

  private final Server server;
  private final WaitPool waits;
  private final byte[] prefix;
  private final Events events;
  private final Lack fresh = new Lack();
  private final Lack mfresh = new Lack();
  private final Lack keywords = new Lack();

  /** Something that a node turned out not to have. It may be upgraded, so this is forgotten. */
  private static final class Lack {
    private volatile Long noted;

    void note() {
      noted = System.nanoTime();
    }

    boolean holds() {
      Long since = noted;
      return since != null && System.nanoTime() - since < RECHECK;
    }
  }

  Commands(Server server, WaitPool waits, byte[] prefix, Events events) {
    this.server = server;
    this.waits = waits;
    this.prefix = prefix;
    this.events = events;
  }

  /** A filter's, a queue's or a tag's name in Redis. */
  byte[] name(String name) {
    return Bytes.concat(prefix, name.getBytes(UTF_8));
  }

  /** Gives a hit, or null if a locking read has to follow. */
  CompletableFuture<Answer> fresh(byte[] key, Duration margin) {
    if (fresh.holds()) {
      return completedFuture(null);
    }
    return server
        .send(new Request(Verb.FRESH, key).add(margin))
        .handle(
            (value, error) -> {
              if (error == null) {
                return hit(value);
              }
              if (!lacksFresh(error)) {
                throw unchecked(error);
              }
              return null;
            });
  }

  /** As {@link #fresh} for each key, but in one command, which costs far less, if that will do. */
  List<CompletableFuture<Answer>> freshEach(List<byte[]> keys, Duration margin) {
    if (margin != null || server.isCluster() || mfresh.holds()) {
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
   * Gives null if the server lacks the command, if the user may not run it, or if a plain client is
   * used with a cluster that has one shard.
   */
  private CompletableFuture<List<?>> mfresh(List<byte[]> keys) {
    Request request = new Request(Verb.MFRESH, keys.get(0));
    keys.subList(1, keys.size()).forEach(request::add);
    return server
        .send(request)
        .handle(
            (values, error) -> {
              if (error == null) {
                return (List<?>) values;
              }
              if (!Errors.isUnknownCommand(error)
                  && !isDenied(error, "cache.mfresh")
                  && !Errors.isReply(error, "CROSSSLOT")) {
                throw unchecked(error);
              }
              mfresh.note();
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

  /** ACL rules that were written for 0.1.0 may not allow the command either. */
  private boolean lacksFresh(Throwable error) {
    if (Errors.isUnknownCommand(error)) {
      fresh.note();
      keywords.note();
      return true;
    }
    if (isDenied(error, "cache.fresh")) {
      events.warn("reads more slowly, as its user may not run CACHE.FRESH", error);
      fresh.note();
      return true;
    }
    return false;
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
    boolean modern = !keywords.holds();
    return send(locking(read, batch, guarded, modern))
        .thenApply(Answer::parse)
        .exceptionallyCompose(
            error -> {
              if (modern && Errors.unwrap(error) instanceof ModuleException) {
                keywords.note();
                return lock(read, batch, guarded);
              }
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
    CompletableFuture<Object> parked =
        waits.park(locking(read, batch, false, !keywords.holds()), wait);
    return parked == null ? null : parked.thenApply(Answer::parse);
  }

  private static Request locking(Read read, String batch, boolean guarded, boolean modern) {
    Verb verb = guarded ? Verb.BLOOMGET : read.servesStale() ? Verb.LOGICALGET : Verb.GETLOCK;
    Request request = new Request(verb, read.key().array());
    if (guarded) {
      request.add(read.filter().array()).add(read.item().array());
    }
    request.add(read.lockTtl()).add("EARLY", read.early()).add("WITHTTL");
    request.add(guarded && read.servesStale() ? "LOGICAL" : null);
    return modern ? request.add("WITHVERSION").add("BATCH", batch) : request;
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
          case PASS -> request.add(keywords.holds() ? null : "PASS");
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

  /** Whether every primary has the commands of 0.2.0. Fails if one lacks the module. */
  CompletableFuture<Boolean> isCurrent() {
    // Redis checks a command's name and arity before its keys, the user's rules or its slot.
    return server
        .onEachPrimary(
            node ->
                node.apply(new Request(Verb.GETLOCK, null))
                    .handle((reply, error) -> isKnown(error))
                    .thenCompose(
                        loaded ->
                            loaded
                                ? node.apply(new Request(Verb.FRESH, null))
                                : failedFuture(ModuleException.missing(null)))
                    .handle((reply, error) -> isKnown(error)))
        .thenApply(nodes -> !nodes.contains(false));
  }

  private static boolean isKnown(Throwable error) {
    if (error != null && !Errors.isReply(error, "ERR")) {
      throw Errors.unwrap(error) instanceof ModuleException missing
          ? missing
          : Errors.ofRedis(error);
    }
    return !Errors.isUnknownCommand(error);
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
