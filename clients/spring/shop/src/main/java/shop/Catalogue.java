package shop;

import cacheguard.spring.CacheableAll;
import java.util.List;
import java.util.Optional;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;
import shop.Product.Summary;

/** Every defence of these methods comes from the dependency and application.yml. */
@Service
class Catalogue {
  private final Products products;
  private final Queries queries;

  Catalogue(Products products, Queries queries) {
    this.products = products;
    this.queries = queries;
  }

  @Cacheable("products")
  public Optional<Summary> find(long id) {
    return queries.run(() -> products.findById(id)).map(Product::summary);
  }

  @CacheableAll("products")
  public List<Summary> findAll(List<Long> ids) {
    return summaries(queries.run(() -> products.findAllById(ids)));
  }

  @Cacheable("categories")
  public List<Summary> category(String name) {
    return summaries(queries.run(() -> products.findByCategoryOrderById(name)));
  }

  @Cacheable(cacheNames = "bestsellers", sync = true)
  public List<Summary> bestsellers() {
    return summaries(queries.run(products::findMostViewed));
  }

  @Transactional
  @CacheEvict(cacheNames = "products", key = "#id")
  public void setPrice(long id, int price) {
    products.findById(id).orElseThrow().price = price;
  }

  private static List<Summary> summaries(List<Product> rows) {
    return rows.stream().map(Product::summary).toList();
  }
}
