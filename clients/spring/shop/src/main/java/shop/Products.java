package shop;

import java.util.List;
import org.springframework.data.jpa.repository.JpaRepository;
import org.springframework.data.jpa.repository.Query;

interface Products extends JpaRepository<Product, Long> {
  List<Product> findByCategoryOrderById(String category);

  @Query(
      nativeQuery = true,
      value =
          "SELECT p.* FROM product p LEFT JOIN view_count v ON v.product_id = p.id"
              + " ORDER BY v.views DESC NULLS LAST, p.id LIMIT 3")
  List<Product> findMostViewed();

  @Query("SELECT p.id FROM Product p")
  List<Long> findIds();
}
