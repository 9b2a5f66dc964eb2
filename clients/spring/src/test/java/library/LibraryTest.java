package library;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import java.util.List;
import java.util.NoSuchElementException;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.stream.Stream;
import library.Library.Book;
import library.Library.Books;
import org.awaitility.Awaitility;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.DynamicContainer;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.TestFactory;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.CacheManager;
import org.springframework.context.ConfigurableApplicationContext;

/** The application's own tests: before the migration, after it, and half-way through a deploy. */
class LibraryTest {
  private static ConfigurableApplicationContext before;
  private static ConfigurableApplicationContext after;

  private static ConfigurableApplicationContext instance(boolean guarded) {
    return new SpringApplicationBuilder(Library.class)
        .properties(
            "logging.level.root=error",
            "spring.main.banner-mode=off",
            "spring.cache.type=redis",
            "spring.data.redis.url=redis://127.0.0.1:" + System.getenv("STANDALONE_PORT"),
            "cacheguard.enabled=" + guarded)
        .run();
  }

  @BeforeAll
  static void start() {
    before = instance(false);
    after = instance(true);
    assertThat(before.getBean(CacheManager.class))
        .isNotInstanceOf(after.getBean(CacheManager.class).getClass());
  }

  @AfterAll
  static void stop() {
    before.close();
    after.close();
  }

  @TestFactory
  Stream<DynamicContainer> deployments() {
    return Stream.of(
        tests("old alone", before, before),
        tests("new alone", after, after),
        tests("old, then new", before, after),
        tests("new, then old", after, before));
  }

  private static DynamicContainer tests(
      String name, ConfigurableApplicationContext first, ConfigurableApplicationContext second) {
    Stories stories = new Stories(first.getBean(Books.class), second.getBean(Books.class));
    return DynamicContainer.dynamicContainer(
        name,
        List.of(
            DynamicTest.dynamicTest("every return type", stories::everyReturnTypeIsCached),
            DynamicTest.dynamicTest("writes", stories::writesAreSeen),
            DynamicTest.dynamicTest("missing book", stories::missingBookIsFoundOnceSaved),
            DynamicTest.dynamicTest("veto", stories::lentOutBookIsNotCached),
            DynamicTest.dynamicTest("during a load", stories::bookCanBeReadWhileItLoads)));
  }

  /** Spring writes some values in the background, so these wait for what they expect. */
  private record Stories(Books one, Books two) {
    private static Book shelve(int copies) {
      Book book = new Book(UUID.randomUUID().toString(), "Emma", copies);
      Library.SHELF.put(book.isbn(), book);
      return book;
    }

    private static void eventually(Callable<Boolean> condition) {
      Awaitility.await()
          .pollInterval(Duration.ofMillis(5))
          .atMost(Duration.ofMinutes(1))
          .until(condition);
    }

    private interface Read {
      Object from(Books books, String isbn) throws Exception;
    }

    void everyReturnTypeIsCached() throws Exception {
      for (Read read :
          List.<Read>of(
              Books::find,
              Books::require,
              Books::available,
              (books, isbn) -> books.several(isbn, isbn),
              (books, isbn) -> books.later(isbn).get(),
              (books, isbn) -> books.mono(isbn).block(),
              (books, isbn) -> books.flux(isbn).collectList().block())) {
        eventually(
            () -> {
              String isbn = shelve(1).isbn();
              Object loaded = read.from(one, isbn);
              int queries = Library.QUERIES.get();
              assertThat(read.from(two, isbn)).isEqualTo(loaded);
              return Library.QUERIES.get() == queries;
            });
      }
    }

    void writesAreSeen() {
      String isbn = shelve(1).isbn();
      one.find(isbn);
      one.several(isbn, isbn);
      Book changed = two.save(new Book(isbn, "Persuasion", 1));
      eventually(() -> one.require(isbn).equals(changed));
      eventually(() -> one.several(isbn, isbn).contains(changed));
      two.remove(isbn);
      eventually(() -> one.find(isbn).isEmpty());
    }

    void missingBookIsFoundOnceSaved() {
      String isbn = UUID.randomUUID().toString();
      for (Books books : List.of(one, two, one)) {
        assertThatThrownBy(() -> books.require(isbn)).isInstanceOf(NoSuchElementException.class);
      }
      assertThat(one.find(isbn)).isEmpty();
      assertThat(two.find(isbn)).isEmpty();
      two.save(new Book(isbn, "Emma", 1));
      eventually(() -> one.find(isbn).isPresent());
    }

    void lentOutBookIsNotCached() {
      String isbn = shelve(0).isbn();
      assertThat(one.available(isbn).copies()).isZero();
      Library.SHELF.put(isbn, new Book(isbn, "Emma", 1));
      assertThat(two.available(isbn).copies()).isOne();
    }

    void bookCanBeReadWhileItLoads() {
      Book book = shelve(1);
      Runnable read = () -> assertThat(two.find(book.isbn())).contains(book);
      assertThat(one.slowly(book.isbn(), read)).isEqualTo(book);
    }
  }
}
