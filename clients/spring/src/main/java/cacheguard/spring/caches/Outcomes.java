package cacheguard.spring.caches;

import static cacheguard.base.Futures.unwrap;

import cacheguard.base.Futures;
import io.lettuce.core.RedisException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.function.Supplier;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.data.redis.connection.lettuce.LettuceExceptionConverter;
import org.springframework.util.ClassUtils;
import reactor.core.scheduler.Schedulers;

/** Results and faults of the core, as Spring's callers expect them. */
public final class Outcomes {
  private static final Log LOG = LogFactory.getLog(Outcomes.class);
  private static final boolean LETTUCE =
      ClassUtils.isPresent("io.lettuce.core.RedisException", Outcomes.class.getClassLoader());

  private Outcomes() {}

  /** Turns an exception from the supplier into a failed future. */
  @SuppressWarnings("unchecked")
  public static <T> CompletableFuture<T> start(
      Supplier<? extends CompletableFuture<? extends T>> work) {
    try {
      return (CompletableFuture<T>) work.get();
    } catch (RuntimeException e) {
      return CompletableFuture.failedFuture(e);
    }
  }

  static <T> T await(CompletableFuture<T> future) {
    return translating(() -> Futures.await(future));
  }

  public static boolean mayBlock() {
    return !Schedulers.isInNonBlockingThread();
  }

  /** An event loop must not block, so there a failure can only be logged. */
  public static <T> T awaitIfAllowed(CompletableFuture<T> write, T otherwise) {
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
  public static RuntimeException translate(Throwable error) {
    if (!(unwrap(error) instanceof RuntimeException e)) {
      return new CompletionException(unwrap(error));
    }
    return LETTUCE && e instanceof RedisException ? new LettuceExceptionConverter().convert(e) : e;
  }

  public static <T> T translating(Supplier<T> call) {
    try {
      return call.get();
    } catch (RuntimeException e) {
      throw translate(e);
    }
  }
}
