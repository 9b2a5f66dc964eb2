package cacheguard;

import cacheguard.base.Bytes;
import cacheguard.commands.Read;
import java.util.function.Function;

/** A cache with the options of one of its views. The last three may be null. */
record Plan<K, V>(
    Store<K, V> store,
    Options options,
    Filter guard,
    Function<? super K, ?> items,
    Function<? super K, ? extends V> fallback) {

  Plan(Store<K, V> store, Options options) {
    this(store, options, null, null, null);
  }

  Read read(K key, Bytes name) {
    return new Read(
        name,
        options.stale != null,
        options.early,
        options.lockTtl,
        guard == null ? null : guard.key,
        guard == null ? null : new Bytes(Filter.bytes(items.apply(key))),
        false);
  }
}
