package cacheguard;

import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.function.Predicate;

/** The loaders on a thread's stack. A read inside one must not wait for what that loader holds. */
record RunningLoads(Store<?, ?> store, List<byte[]> keys, RunningLoads outer) {
  private static final ThreadLocal<RunningLoads> INNERMOST = new ThreadLocal<>();

  static <T> T call(Store<?, ?> store, List<byte[]> keys, Callable<T> loader) throws Exception {
    RunningLoads outer = INNERMOST.get();
    INNERMOST.set(new RunningLoads(store, keys, outer));
    try {
      return loader.call();
    } finally {
      INNERMOST.set(outer);
    }
  }

  static boolean include(Cacheguard guard, byte[] key) {
    return any(
        load ->
            load.store.guard == guard
                && load.keys.stream().anyMatch(own -> Arrays.equals(own, key)));
  }

  static boolean include(Store<?, ?> store) {
    return any(load -> load.store == store);
  }

  private static boolean any(Predicate<RunningLoads> test) {
    for (RunningLoads load = INNERMOST.get(); load != null; load = load.outer) {
      if (test.test(load)) {
        return true;
      }
    }
    return false;
  }
}
