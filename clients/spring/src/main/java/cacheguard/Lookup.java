package cacheguard;

/**
 * What a read found: a value, a load that the caller must end, or both when the value is due for a
 * refresh. Only {@code peek} can find neither.
 *
 * @param hasValue whether there is something to serve, which may be "no such row"
 * @param value null for no such row, or if there is nothing to serve
 * @param isStale whether the value is past its ttl
 * @param load the load that this caller must end, or null
 */
public record Lookup<V>(boolean hasValue, V value, boolean isStale, Load<V> load) {
  @SuppressWarnings("unchecked")
  static <V> Lookup<V> of(Object served, boolean isStale, Load<V> load) {
    boolean hasValue = served != Store.NOTHING;
    return new Lookup<>(hasValue, hasValue ? (V) served : null, isStale, load);
  }
}
