package shop;

import org.springframework.cache.annotation.Cacheable;
import org.springframework.data.repository.Repository;

/** Nothing calls this, so only start-up can find its cache. */
interface ProductCounts extends Repository<Product, Long> {
  @Cacheable("counts")
  long countByCategory(String category);
}
