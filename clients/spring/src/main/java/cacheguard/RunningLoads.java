package cacheguard;

import java.util.Arrays;
import java.util.concurrent.Callable;

/** The keys whose loaders are on a thread's stack. A read of one of them would wait for itself. */
record RunningLoads(Cacheguard guard, byte[] key, RunningLoads outer) {
  private static final ThreadLocal<RunningLoads> INNERMOST = new ThreadLocal<>();

  static <T> T call(Cacheguard guard, byte[] key, Callable<T> loader) throws Exception {
    RunningLoads outer = INNERMOST.get();
    INNERMOST.set(new RunningLoads(guard, key, outer));
    try {
      return loader.call();
    } finally {
      INNERMOST.set(outer);
    }
  }

  static boolean include(Cacheguard guard, byte[] key) {
    for (RunningLoads load = INNERMOST.get(); load != null; load = load.outer) {
      if (load.guard == guard && Arrays.equals(load.key, key)) {
        return true;
      }
    }
    return false;
  }
}
