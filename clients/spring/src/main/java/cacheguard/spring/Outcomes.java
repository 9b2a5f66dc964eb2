package cacheguard.spring;

import static cacheguard.base.Futures.unwrap;

import io.lettuce.core.RedisException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import java.util.function.Function;
import java.util.function.Supplier;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.data.redis.RedisSystemException;
import org.springframework.data.redis.connection.lettuce.LettuceExceptionConverter;
import org.springframework.util.ClassUtils;
import reactor.core.scheduler.Schedulers;

/** Results and faults of the core, as Spring's callers expect them. */
final class Outcomes {
  private static final Log LOG = LogFactory.getLog(Outcomes.class);
  private static final boolean LETTUCE =
      ClassUtils.isPresent("io.lettuce.core.RedisException", Outcomes.class.getClassLoader());

  private Outcomes() {}

  /** Turns an exception from the supplier into a failed future. */
  @SuppressWarnings("unchecked")
  static <T> CompletableFuture<T> start(Supplier<? extends CompletableFuture<? extends T>> work) {
    try {
      return (CompletableFuture<T>) work.get();
    } catch (RuntimeException e) {
      return CompletableFuture.failedFuture(e);
    }
  }

  static RuntimeException unchecked(Throwable error) {
    return unwrap(error) instanceof RuntimeException e ? e : new CompletionException(unwrap(error));
  }

  static <T> T await(CompletableFuture<T> future) {
    try {
      return future.get();
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new RedisSystemException("Interrupted while waiting for the cache", e);
    } catch (ExecutionException e) {
      throw unchecked(e.getCause());
    }
  }

  static boolean mayBlock() {
    return !Schedulers.isInNonBlockingThread();
  }

  static void awaitIfAllowed(CompletableFuture<?> write) {
    awaitIfAllowed(write, null);
  }

  /** An event loop must not block, so there a failure can only be logged. */
  static <T> T awaitIfAllowed(CompletableFuture<T> write, T otherwise) {
    if (mayBlock()) {
      return await(write);
    }
    write.exceptionally(
        error -> {
          LOG.error("A cache could not be updated", unwrap(error));
          return null;
        });
    return otherwise;
  }

  /** A fault of Redis becomes the exception that Spring's own cache would have thrown. */
  static RuntimeException translate(RuntimeException e) {
    return LETTUCE && e instanceof RedisException ? new LettuceExceptionConverter().convert(e) : e;
  }

  static <T> T translating(Supplier<T> call) {
    try {
      return call.get();
    } catch (RuntimeException e) {
      throw translate(e);
    }
  }

  static <T> CompletableFuture<T> translating(CompletableFuture<T> reply) {
    return reply.exceptionallyCompose(
        error -> CompletableFuture.failedFuture(translate(unchecked(error))));
  }

  /** Returns {@code work}, which is cancelled if {@code result} is. */
  static <T> CompletableFuture<T> cancelledWith(
      CompletableFuture<?> result, CompletableFuture<T> work) {
    result.whenComplete(
        (value, error) -> {
          if (result.isCancelled()) {
            work.cancel(false);
          }
        });
    return work;
  }

  /** Like {@code thenApply}, but a cancellation reaches the source. */
  static <T, R> CompletableFuture<R> map(CompletableFuture<T> source, Function<T, R> change) {
    CompletableFuture<R> result = source.thenApply(change);
    cancelledWith(result, source);
    return result;
  }
}
