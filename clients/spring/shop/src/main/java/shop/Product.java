package shop;

import jakarta.persistence.Entity;
import jakarta.persistence.GeneratedValue;
import jakarta.persistence.GenerationType;
import jakarta.persistence.Id;
import java.io.Serializable;

@Entity
class Product {
  @Id
  @GeneratedValue(strategy = GenerationType.IDENTITY)
  Long id;

  String name;
  String category;
  int price;

  /** What is cached and sent. */
  public record Summary(Long id, String name, String category, int price) implements Serializable {}

  Summary summary() {
    return new Summary(id, name, category, price);
  }
}
