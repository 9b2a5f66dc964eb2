package shop;

import cacheguard.spring.CacheShedException;
import java.util.Collection;
import java.util.List;
import java.util.NoSuchElementException;
import org.springframework.http.HttpStatus;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.PutMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.ResponseStatus;
import org.springframework.web.bind.annotation.RestController;
import shop.Product.Summary;

@RestController
record Pages(Catalogue catalogue, Stock stock, Views views, Queries queries) {
  @GetMapping("/products/{id}")
  Summary product(@PathVariable long id) {
    return catalogue.find(id).orElseThrow();
  }

  @PutMapping("/products/{id}")
  void setPrice(@PathVariable long id, @RequestParam int price) {
    catalogue.setPrice(id, price);
  }

  @PostMapping("/products")
  Summary add(@RequestParam String name, @RequestParam String category, @RequestParam int price) {
    return stock.add(name, category, price);
  }

  @PostMapping("/products/{id}/views")
  long view(@PathVariable long id) {
    return views.add(product(id).id());
  }

  @GetMapping("/categories/{name}")
  List<Summary> category(@PathVariable String name) {
    return catalogue.category(name);
  }

  @GetMapping("/bestsellers")
  List<Summary> bestsellers() {
    return catalogue.bestsellers();
  }

  @GetMapping("/basket")
  Collection<Summary> basket(@RequestParam List<Long> ids) {
    return catalogue.findAll(ids);
  }

  @GetMapping("/queries")
  long queryCount() {
    return queries.count();
  }

  @ExceptionHandler(NoSuchElementException.class)
  @ResponseStatus(HttpStatus.NOT_FOUND)
  void notFound() {}

  @ExceptionHandler
  ResponseEntity<Void> shed(CacheShedException e) {
    long seconds = e.getRetryAfter().toSeconds() + 1;
    return ResponseEntity.status(503).header("Retry-After", Long.toString(seconds)).build();
  }
}
