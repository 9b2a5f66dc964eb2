package cacheguard.spring.calls;

import java.util.Collection;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheEvictOperation;
import org.springframework.cache.interceptor.CacheOperation;
import org.springframework.cache.interceptor.CacheableOperation;

/** One annotation, as Spring evaluates it for one call. A result is null until the method's end. */
interface Operation {
  CacheOperation getOperation();

  Collection<? extends Cache> caches();

  /** Whether its {@code condition} holds. */
  boolean applies(Object result);

  /** Whether its {@code unless} lets this be stored. */
  boolean accepts(Object result);

  /** Null for an eviction of all entries. */
  Object key(Object result);

  /** A copy to evaluate before the method has run, since Spring remembers a condition's outcome. */
  Operation inAdvance();

  /** Has Spring put, evict or clear, in a cache that is not guarded. */
  void leaveToSpring(Cache cache, Object key, Object value);

  default boolean reads() {
    return getOperation() instanceof CacheableOperation;
  }

  default boolean evicts() {
    return getOperation() instanceof CacheEvictOperation;
  }

  default boolean evictsEarly() {
    return getOperation() instanceof CacheEvictOperation evict && evict.isBeforeInvocation();
  }
}
