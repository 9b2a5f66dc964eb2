package cacheguard;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.IOException;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** Which thread does what, and how exceptions cross between them. */
class ThreadsTest extends Servers {
  private final Set<Thread> before = Thread.getAllStackTraces().keySet();

  @Test
  void aBlockingLoaderRunsOnItsCallersThread() {
    String thread = Thread.currentThread().getName();
    assertThat(cache.get("a", key -> Thread.currentThread().getName())).isEqualTo(thread);
    assertThat(cache.getAll(List.of("b"), keys -> Map.of("b", Thread.currentThread().getName())))
        .containsEntry("b", thread);
  }

  @Test
  void anAsynchronousLoaderMayBlockOnAnotherCache() {
    CompletableFuture<String> outer =
        cache.getAsync("outer", key -> completedFuture(cache.get("inner", inner -> "Lamp")));
    assertThat(outer.join()).isEqualTo("Lamp");
  }

  @Test
  void asynchronousCallersHoldNoThread() {
    Load<String> load = cache.acquire("a").load();
    List<CompletableFuture<String>> herd =
        Stream.generate(() -> cache.getAsync("a", key -> completedFuture("second load")))
            .limit(2000)
            .toList();
    awaitWaiter();
    load.fill("Lamp");
    assertThat(herd).allMatch(call -> call.join().equals("Lamp"));
    assertThat(ownThreads()).hasSizeLessThan(Runtime.getRuntime().availableProcessors() + 12);
  }

  @Test
  void cancellingAFutureCancelsItsLoadersFuture() {
    CompletableFuture<String> query = new CompletableFuture<>();
    CompletableFuture<String> call = cache.getAsync("a", key -> query);
    until(() -> query.getNumberOfDependents() > 0);
    call.cancel(true);
    assertThatThrownBy(query::join).isInstanceOf(CancellationException.class);
    assertThat(cache.get("a", key -> "Lamp")).isEqualTo("Lamp");
  }

  @Test
  void onlyACheckedExceptionIsWrapped() {
    RuntimeException unchecked = new IllegalStateException();
    IOException checked = new IOException();
    assertThatThrownBy(() -> cache.get("a", key -> raise(unchecked))).isSameAs(unchecked);
    assertThatThrownBy(() -> cache.get("b", key -> raise(checked)))
        .isInstanceOf(LoadException.class)
        .cause()
        .isSameAs(checked);
    assertThatThrownBy(() -> cache.getAll(List.of("c"), keys -> raise(unchecked)))
        .isSameAs(unchecked);
  }

  @Test
  void anInterruptedLoaderKeepsItsFlagAndStartsNoBackoff() {
    assertThatThrownBy(() -> cache.get("a", key -> raise(new InterruptedException())))
        .hasCauseInstanceOf(InterruptedException.class);
    assertThat(Thread.interrupted()).isTrue();
    assertThat(cache.get("a", key -> "Lamp")).isEqualTo("Lamp");
  }

  @Test
  void closingLeavesNoThread() {
    cache.getAsync("a", key -> completedFuture("Lamp")).join();
    cache.writeBehind(name).startWorker(writes -> {});
    assertThat(ownThreads()).isNotEmpty();
    guard.close();
    until(() -> ownThreads().isEmpty());
  }

  private Set<Thread> ownThreads() {
    Set<Thread> threads = new HashSet<>(Thread.getAllStackTraces().keySet());
    threads.removeIf(each -> before.contains(each) || !each.getName().startsWith("cacheguard-"));
    return threads;
  }

  private static <T> T raise(Exception error) throws Exception {
    throw error;
  }
}
