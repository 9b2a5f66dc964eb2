package cacheguard;

/** Reads from the database. A null result means that there is no such row. */
@FunctionalInterface
public interface Loader<K, V> {
  V load(K key) throws Exception;

  /**
   * A loader that is also given a {@link LoadContext}, or for many keys a way to get each one's.
   */
  @FunctionalInterface
  interface WithContext<K, C, V> {
    V load(K key, C context) throws Exception;
  }
}
