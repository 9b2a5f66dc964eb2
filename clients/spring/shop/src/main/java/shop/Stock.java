package shop;

import cacheguard.Cacheguard;
import cacheguard.Filter;
import cacheguard.Job;
import java.time.Duration;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.context.annotation.Bean;
import org.springframework.stereotype.Service;
import shop.Product.Summary;

/** The typed API: the filter that guards the products, and a tag. */
@Service
class Stock {
  private final Products products;
  private final Cacheguard cacheguard;
  private final Filter ids;

  Stock(Products products, Cacheguard cacheguard) {
    this.products = products;
    this.cacheguard = cacheguard;
    this.ids = cacheguard.filter("product-ids");
  }

  /** Every instance runs this, and one of them does each rebuild. */
  @Bean
  Job filterRebuilds() {
    return ids.rebuildEvery(Duration.ofHours(1), 0.001, 100_000, () -> products.findIds().stream());
  }

  /** Somebody may have asked for the id before it existed. */
  @CacheEvict(cacheNames = "products", key = "#result.id()")
  public Summary add(String name, String category, int price) {
    Product product = new Product();
    product.name = name;
    product.category = category;
    product.price = price;
    products.save(product);

    ids.add(product.id);
    cacheguard.evictTag("category:" + category);
    return product.summary();
  }
}
