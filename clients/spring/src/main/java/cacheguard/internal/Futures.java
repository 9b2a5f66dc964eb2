package cacheguard.internal;

import io.lettuce.core.RedisCommandInterruptedException;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;

/** Waiting for futures. */
public final class Futures {
  private Futures() {}

  /** Throws the future's own exception. An interrupt ends the wait, as it does in Lettuce. */
  public static <T> T await(CompletableFuture<T> future) {
    try {
      return future.get();
    } catch (InterruptedException e) {
      throw interrupted(e);
    } catch (ExecutionException e) {
      throw unchecked(e.getCause());
    }
  }

  public static RuntimeException interrupted(InterruptedException e) {
    Thread.currentThread().interrupt();
    return new RedisCommandInterruptedException(e);
  }

  public static RuntimeException unchecked(Throwable error) {
    if (error instanceof Error fatal) {
      throw fatal;
    }
    return error instanceof RuntimeException known ? known : new CompletionException(error);
  }

  /** Ends when all have, with their results or with one of their errors. */
  public static <T> CompletableFuture<List<T>> all(List<CompletableFuture<T>> futures) {
    return CompletableFuture.allOf(futures.toArray(CompletableFuture<?>[]::new))
        .thenApply(done -> futures.stream().map(CompletableFuture::join).toList());
  }

  public static <T> void complete(CompletableFuture<T> future, T value, Throwable error) {
    if (error == null) {
      future.complete(value);
    } else {
      future.completeExceptionally(Errors.unwrap(error));
    }
  }
}
