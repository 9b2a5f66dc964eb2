package cacheguard.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Caches each row of a method that takes a collection of ids, and returns a {@code Map} by id or a
 * {@code List}, {@code Set} or {@code Collection} of rows. The method is given only the ids that
 * are not cached, and the caller gets the rows in the order of its ids. The entries are those of a
 * {@code @Cacheable} method for one id.
 *
 * <pre>{@code
 * @CacheableAll("products")
 * List<Product> findAll(Collection<Long> ids) { ... }
 * }</pre>
 */
@Documented
@Target(ElementType.METHOD)
@Retention(RetentionPolicy.RUNTIME)
public @interface CacheableAll {
  /** The cache's name. */
  String value();

  /**
   * SpEL for the key of one {@code #id}, which also sees the method's arguments. By default the key
   * is the id. A method with more than one parameter must give it.
   */
  String key() default "";

  /** SpEL for the id of a row that is returned in a collection, evaluated on that row. */
  String rowId() default "id";

  /**
   * Whether an id with no row is cached as null. The method for one id then returns null for it
   * too, so leave this off if that method throws instead.
   */
  boolean cacheMissing() default false;

  /**
   * The name of the cache manager's bean, if not that of {@code @CacheConfig} or the default one.
   */
  String cacheManager() default "";
}
