package cacheguard.base;

import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import java.util.stream.Stream;

/** Waiting for futures. */
public final class Futures {
  private Futures() {}

  /** Throws the future's own exception. An interrupt ends the wait. */
  public static <T> T await(CompletableFuture<T> future) {
    try {
      return future.get();
    } catch (InterruptedException e) {
      throw interrupted();
    } catch (ExecutionException e) {
      throw unchecked(e.getCause());
    }
  }

  static RuntimeException interrupted() {
    Thread.currentThread().interrupt();
    RuntimeException cancelled = new CancellationException("The call was interrupted");
    cancelled.initCause(new InterruptedException());
    return cancelled;
  }

  /** The error itself, out of a future's wrapping. */
  public static Throwable unwrap(Throwable error) {
    return error instanceof CompletionException && error.getCause() != null
        ? unwrap(error.getCause())
        : error;
  }

  /** The error and its causes, which may run in a circle. */
  public static Stream<Throwable> causes(Throwable error) {
    return Stream.iterate(error, cause -> cause != null, Throwable::getCause).limit(20);
  }

  public static RuntimeException unchecked(Throwable error) {
    if (error instanceof Error fatal) {
      throw fatal;
    }
    return error instanceof RuntimeException known ? known : new CompletionException(error);
  }

  /** The error of a future that has ended, or null. */
  public static Throwable errorOf(CompletableFuture<?> future) {
    return future.handle((result, error) -> unwrap(error)).join();
  }

  /** Ends when all have, with one of their errors if there is any. */
  public static CompletableFuture<?> allOf(List<? extends CompletableFuture<?>> futures) {
    return futures.size() == 1
        ? futures.get(0)
        : CompletableFuture.allOf(futures.toArray(CompletableFuture<?>[]::new));
  }

  /** The same, with their results. */
  public static <T> CompletableFuture<List<T>> all(List<CompletableFuture<T>> futures) {
    return allOf(futures).thenApply(done -> futures.stream().map(CompletableFuture::join).toList());
  }

  /** The same, but it never fails. */
  public static CompletableFuture<Void> settled(List<? extends CompletableFuture<?>> futures) {
    return allOf(futures).handle((done, error) -> null);
  }

  public static <T> void complete(CompletableFuture<T> future, T value, Throwable error) {
    if (error == null) {
      future.complete(value);
    } else {
      future.completeExceptionally(unwrap(error));
    }
  }
}
