package cacheguard;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.stream.Collectors.toMap;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.locks.ReentrantLock;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

/** No caller waits for itself, or is passed over for good. */
class ProgressTest extends Servers {
  @Test
  void aLoaderOfManyThatAsksForItsOwnKeyIsToldAtOnce() {
    assertThatThrownBy(() -> cache.getAll(List.of("a"), keys -> Map.of("a", cache.get("a", NEVER))))
        .hasMessageContaining("its own key");
  }

  @Test
  void anAsynchronousLoaderThatBlocksOnItsOwnKeyIsToldAtOnce() {
    assertThatThrownBy(cache.getAsync("a", key -> completedFuture(cache.get(key, NEVER)))::join)
        .hasMessageContaining("its own key");
  }

  @Test
  void aCallerThatHoldsTheMonitorWhichTheLoaderNeedsLoadsForItself() {
    GuardedCache<String, String> patient = cache.with(o -> o.maxLoad(Duration.ofHours(1)));
    Object monitor = new Object();
    CompletableFuture<Void> started = new CompletableFuture<>();
    Loader<String, String> blocked =
        key -> {
          started.complete(null);
          synchronized (monitor) {
            return "theirs";
          }
        };
    CompletableFuture<String> other;
    synchronized (monitor) {
      other =
          CompletableFuture.supplyAsync(
              () -> patient.get("a", blocked), task -> new Thread(task).start());
      started.join();
      assertThat(patient.get("a", key -> "mine")).isEqualTo("mine");
    }
    assertThat(other.join()).isEqualTo("theirs");
  }

  @Test
  void aCallerThatHoldsTheLockWhichTheLoaderNeedsLoadsForItself() {
    GuardedCache<String, String> patient = cache.with(o -> o.maxLoad(Duration.ofHours(1)));
    ReentrantLock lock = new ReentrantLock();
    Loader<String, String> blocked =
        key -> {
          lock.lock();
          return "theirs";
        };
    lock.lock();
    CompletableFuture<String> other =
        CompletableFuture.supplyAsync(
            () -> patient.get("a", blocked), task -> new Thread(task).start());
    until(lock::hasQueuedThreads);
    assertThat(patient.get("a", key -> "mine")).isEqualTo("mine");
    lock.unlock();
    assertThat(other.join()).isEqualTo("theirs");
  }

  @Test
  void callersGoOnWaitingWhileTheLoaderQueuesBehindOtherWork() throws InterruptedException {
    Object monitor = new Object();
    CompletableFuture<Void> started = new CompletableFuture<>();
    Loader<String, String> blocked =
        key -> {
          started.complete(null);
          synchronized (monitor) {
            return "theirs";
          }
        };
    Executor apart = task -> new Thread(task).start();
    CompletableFuture<String> waiter;
    synchronized (monitor) {
      apart.execute(() -> cache.get("a", blocked));
      started.join();
      waiter = CompletableFuture.supplyAsync(() -> cache.get("a", NEVER), apart);
      Thread.sleep(1000);
    }
    assertThat(waiter.join()).isEqualTo("theirs");
  }

  @Test
  void aDirectLoadLendsItsPlaceToTheLoadsInsideIt() throws IOException {
    ServerSocket silent = closing(new ServerSocket(0, 50, InetAddress.getByName(HOST)));
    RedisURI uri = new RedisURI(HOST, silent.getLocalPort(), Duration.ofMillis(100));
    Cacheguard down = closing(Cacheguard.on(closing(RedisClient.create(RESOURCES, uri))).build());
    GuardedCache<String, String> tree = cacheOf(down).directLoads(1).build();
    assertThat(tree.get("child", key -> tree.get("parent", parent -> "Lamps"))).isEqualTo("Lamps");
    assertThat(tree.get("child", key -> tree.getAll(Set.of("a"), all -> Map.of("a", "1")).get("a")))
        .isEqualTo("1");
    assertThatThrownBy(() -> tree.get("a", key -> tree.get(key, NEVER)))
        .hasMessageContaining("its own key");
  }

  @Test
  void anExecutorThatRunsTasksOnTheirCallerDoesNotGetTheEventLoop() {
    GuardedCache<String, String> inline =
        cacheOf(closing(Cacheguard.on(client).executor(Runnable::run).build())).build();
    CompletableFuture<String> thread =
        inline.getAsync("a", key -> completedFuture(Thread.currentThread().getName()));
    assertThat(thread.join()).startsWith("cacheguard-loader");
  }

  @Test
  void valuesThatCannotBeDecodedAreLoadedInOneQuery() {
    List<String> keys = IntStream.range(0, 50).mapToObj(String::valueOf).toList();
    cache.putAll(keys.stream().collect(toMap(key -> key, key -> "an older format")));
    List<Integer> queries = new ArrayList<>();
    Map<String, Long> rows =
        guard
            .<String, Long>cache(name, Codec.integer())
            .build()
            .getAll(
                keys,
                missing -> {
                  queries.add(missing.size());
                  return missing.stream().collect(toMap(key -> key, Long::valueOf));
                });
    assertThat(queries).containsExactly(50);
    assertThat(rows).hasSize(50).containsEntry("7", 7L);
  }
}
