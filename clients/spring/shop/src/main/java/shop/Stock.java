package shop;

import cacheguard.Cacheguard;
import cacheguard.Filter;
import cacheguard.GuardedCache;
import cacheguard.Job;
import cacheguard.spring.CacheguardCaches;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.stream.Collectors;
import org.springframework.context.annotation.Bean;
import org.springframework.stereotype.Service;
import shop.Product.Summary;

/** The typed API: many products with one query, and the filter that guards them. */
@Service
class Stock {
  private final Products products;
  private final Queries queries;
  private final Cacheguard cacheguard;
  private final GuardedCache<Long, Summary> cache;
  private final Filter ids;

  Stock(Products products, Queries queries, Cacheguard cacheguard, CacheguardCaches caches) {
    this.products = products;
    this.queries = queries;
    this.cacheguard = cacheguard;
    this.cache = caches.typed("products");
    this.ids = cacheguard.filter("product-ids");
  }

  /** Every instance runs this, and one of them does each rebuild. */
  @Bean
  Job filterRebuilds() {
    return ids.rebuildEvery(Duration.ofHours(1), 0.001, 100_000, () -> products.findIds().stream());
  }

  Collection<Summary> basket(List<Long> wanted) {
    return cache
        .getAll(
            wanted,
            missing ->
                queries.run(() -> products.findAllById(missing)).stream()
                    .collect(Collectors.toMap(row -> row.id, Product::summary)))
        .values();
  }

  Summary add(String name, String category, int price) {
    Product product = new Product();
    product.name = name;
    product.category = category;
    product.price = price;
    products.save(product);

    ids.add(product.id);
    cache.evict(product.id); // Somebody may have asked for it before it existed.
    cacheguard.evictTag("category:" + category);
    return product.summary();
  }
}
