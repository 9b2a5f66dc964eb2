package library;

import java.io.Serializable;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.NoSuchElementException;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.cache.annotation.CacheConfig;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.Caching;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.cache.interceptor.KeyGenerator;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/** An application that was written for Spring's own Redis cache, and knows of no other. */
@EnableCaching
@EnableAutoConfiguration
@Import(Library.Books.class)
class Library {
  /** The database, which all instances share. */
  static final Map<String, Book> SHELF = new ConcurrentHashMap<>();

  static final AtomicInteger QUERIES = new AtomicInteger();

  record Book(String isbn, String title, int copies) implements Serializable {}

  @Bean
  RedisCacheConfiguration cacheConfiguration() {
    return RedisCacheConfiguration.defaultCacheConfig()
        .entryTtl(Duration.ofHours(1))
        .prefixCacheNameWith("library:");
  }

  @Bean
  KeyGenerator byMethod() {
    return (target, method, arguments) -> method.getName() + List.of(arguments);
  }

  @CacheConfig(cacheNames = "books")
  static class Books {
    private static Book query(String isbn) {
      QUERIES.incrementAndGet();
      return SHELF.get(isbn);
    }

    @Cacheable
    public Optional<Book> find(String isbn) {
      return Optional.ofNullable(query(isbn));
    }

    @Cacheable(sync = true)
    public Book require(String isbn) {
      return Optional.ofNullable(query(isbn)).orElseThrow(() -> new NoSuchElementException(isbn));
    }

    @Cacheable(cacheNames = "available", unless = "#result.copies() == 0")
    public Book available(String isbn) {
      return query(isbn);
    }

    @Cacheable(cacheNames = "lists", keyGenerator = "byMethod")
    public List<Book> several(String first, String second) {
      return new ArrayList<>(List.of(query(first), SHELF.get(second)));
    }

    @Cacheable
    public CompletableFuture<Book> later(String isbn) {
      return CompletableFuture.supplyAsync(() -> query(isbn));
    }

    @Cacheable
    public Mono<Book> mono(String isbn) {
      return Mono.fromSupplier(() -> query(isbn));
    }

    @Cacheable("lists")
    public Flux<Book> flux(String isbn) {
      return Mono.fromSupplier(() -> query(isbn)).flatMapMany(book -> Flux.just(book, book));
    }

    @Caching(
        put = @CachePut(key = "#result.isbn()"),
        evict = @CacheEvict(cacheNames = "lists", allEntries = true))
    public Book save(Book book) {
      SHELF.put(book.isbn(), book);
      return book;
    }

    @CacheEvict(beforeInvocation = true)
    public void remove(String isbn) {
      SHELF.remove(isbn);
    }

    @Cacheable(key = "#isbn")
    public Book slowly(String isbn, Runnable meanwhile) {
      meanwhile.run();
      return query(isbn);
    }
  }
}
