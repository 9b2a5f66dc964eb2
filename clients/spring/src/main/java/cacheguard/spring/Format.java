package cacheguard.spring;

import org.springframework.cache.support.NullValue;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.util.Assert;

/**
 * Keys and values exactly as Spring's {@link RedisCache} writes them, so that adopting or leaving
 * this library keeps the cache warm. Only that class's conversions are used.
 */
final class Format extends RedisCache {
  Format(String name, RedisCacheWriter unused, RedisCacheConfiguration configuration) {
    super(name, unused, configuration);
  }

  /** Made once, on the caller's thread: a key prefix may depend on it, as a tenant's does. */
  record Key(Object source, byte[] bytes) {}

  Key key(Object key) {
    return new Key(key, serializeCacheKey(createCacheKey(key)));
  }

  /** What all of this cache's keys begin with. */
  String prefix() {
    Assert.state(
        getCacheConfiguration().usePrefix(),
        "Clearing a cache with no key prefix would empty Redis");
    return getCacheConfiguration().getKeyPrefixFor(getName());
  }

  byte[] encode(Object value) {
    return serializeCacheValue(value);
  }

  Object decode(byte[] bytes) {
    Object value = bytes == null ? null : deserializeCacheValue(bytes);
    return value instanceof NullValue ? null : value;
  }
}
