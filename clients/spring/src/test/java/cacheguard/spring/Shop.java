package cacheguard.spring;

import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.Caching;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/** An application's service. Each test passes in the query that stands for its database. */
class Shop {
  @Cacheable(cacheNames = "products", key = "#id", sync = true)
  public Object product(String id, Callable<?> query) throws Exception {
    return query.call();
  }

  @Cacheable(cacheNames = "hotItems", key = "#id", sync = true)
  public Object hot(String id, Callable<?> query) throws Exception {
    return query.call();
  }

  @Cacheable(cacheNames = "feeds", key = "#id", sync = true)
  public Object feed(String id, Callable<?> query) throws Exception {
    return query.call();
  }

  @Cacheable(cacheNames = "impatient", key = "#id", sync = true)
  public Object impatient(String id, Callable<?> query) throws Exception {
    return query.call();
  }

  @Cacheable(cacheNames = "products", key = "#id")
  public Object unsynchronized(String id, Callable<?> query) throws Exception {
    return query.call();
  }

  @Cacheable(cacheNames = "products", key = "#id", sync = true)
  public Optional<String> optional(String id, String row) {
    return Optional.ofNullable(row);
  }

  @Cacheable(cacheNames = "products", key = "#id", sync = true)
  public CompletableFuture<Object> future(String id, Callable<CompletableFuture<Object>> query)
      throws Exception {
    return query.call();
  }

  @Cacheable(cacheNames = "products", key = "#id", sync = true)
  public Mono<String> mono(String id, Mono<String> query) {
    return query;
  }

  @Cacheable(cacheNames = "products", key = "#id")
  public Mono<String> unsynchronizedMono(String id, Mono<String> query) {
    return query;
  }

  @Cacheable(cacheNames = "products", key = "#id", sync = true)
  public Flux<String> flux(String id, Flux<String> query) {
    return query;
  }

  @Cacheable(cacheNames = "products", key = "#id", unless = "#result == 'draft'")
  public Object unlessDraft(String id, Callable<?> query) throws Exception {
    return query.call();
  }

  @Cacheable(cacheNames = "products", key = "#id", condition = "#cached")
  public Object onlyIf(boolean cached, String id, Callable<?> query) throws Exception {
    return query.call();
  }

  @Cacheable(
      cacheNames = {"products", "copies"},
      key = "#id")
  public Object inBoth(String id, Callable<?> query) throws Exception {
    return query.call();
  }

  @Caching(
      cacheable = {
        @Cacheable(cacheNames = "copies", key = "#id"),
        @Cacheable(cacheNames = "products", key = "#id", unless = "#result == 'draft'")
      })
  public Object inBothReversed(String id, Callable<?> query) throws Exception {
    return query.call();
  }

  @Caching(
      cacheable = @Cacheable(cacheNames = "products", key = "#id"),
      put = @CachePut(cacheNames = "copies", key = "#result"))
  public Object readAndPut(String id, Callable<?> query) throws Exception {
    return query.call();
  }

  @Cacheable(cacheNames = "products", key = "#id", unless = "#result == 'draft'")
  public CompletableFuture<Object> plainFuture(String id, Callable<CompletableFuture<Object>> query)
      throws Exception {
    return query.call();
  }

  @Cacheable(cacheNames = "products", key = "#id")
  public Flux<String> plainFlux(String id, Flux<String> query) {
    return query;
  }

  @Cacheable(cacheNames = "hotItems", key = "#id")
  public Mono<String> hotMono(String id, Mono<String> query) {
    return query;
  }

  @CachePut(cacheNames = "products", key = "#id")
  public Mono<String> saveMono(String id, Mono<String> row) {
    return row;
  }

  @CacheEvict(cacheNames = "products", key = "#id")
  public Mono<Void> changeMono(String id, Mono<Void> change) {
    return change;
  }

  @CacheEvict(cacheNames = "products", allEntries = true)
  public Mono<Void> changeAllMono(Mono<Void> change) {
    return change;
  }

  @CacheEvict(cacheNames = "products", key = "#id")
  public CompletableFuture<Void> changeFuture(String id, CompletableFuture<Void> change) {
    return change;
  }

  @Cacheable(cacheResolver = "named", key = "#id")
  public Object read(String cache, String id, Callable<?> query) throws Exception {
    return query.call();
  }

  @CachePut(cacheResolver = "named", key = "#id")
  public Object put(String cache, String id, Object row) {
    return row;
  }

  @CacheEvict(cacheResolver = "named", key = "#id")
  public Object evict(String cache, String id, Object row) {
    return row;
  }

  @CacheEvict(cacheResolver = "named", allEntries = true)
  public void clear(String cache) {}

  @CachePut(cacheNames = "products", key = "#id")
  public String save(String id, String row) {
    return row;
  }

  @CacheEvict(cacheNames = "products", key = "#id")
  public void change(String id) {}

  @CacheEvict(cacheNames = "products", key = "#id")
  public void changeBy(String id, Runnable update) {
    update.run();
  }

  @CacheEvict(cacheNames = "products", key = "#id", beforeInvocation = true)
  public void changeAfterEvicting(String id, Runnable update) {
    update.run();
  }

  @CachePut(cacheNames = "products", key = "#id")
  public String saveBy(String id, String row, Runnable update) {
    update.run();
    return row;
  }

  @CachePut(cacheNames = "products", key = "#id")
  public Object refresh(String id, Callable<?> query) throws Exception {
    return query.call();
  }

  @CachePut(cacheNames = "products", key = "#result == null ? null : #id")
  public Object refreshByResult(String id, Callable<?> query) throws Exception {
    return query.call();
  }

  @CacheEvict(cacheNames = "products", allEntries = true)
  public void changeAll() {}
}
