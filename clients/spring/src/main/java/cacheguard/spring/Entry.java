package cacheguard.spring;

import cacheguard.spring.Formula.Input;

/**
 * A key of a cache, with all that is made on the caller's thread: a prefix may depend on that
 * thread, as a tenant's does.
 *
 * @param name the key in Redis, before the key serializer has seen it
 * @param cacheTag the tag that clears the whole cache, or null
 */
record Entry(String name, String cacheTag, Input input) {}
