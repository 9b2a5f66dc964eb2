package shop;

import java.time.Duration;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Supplier;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.stereotype.Component;

/** Counts the queries that get past the cache, and delays their results as a busy database does. */
@Component
class Queries {
  private final AtomicLong count = new AtomicLong();
  private final Duration time;

  Queries(@Value("${shop.query-time}") Duration time) {
    this.time = time;
  }

  <T> T run(Supplier<T> query) {
    count.incrementAndGet();
    T rows = query.get();
    try {
      delay();
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
    return rows;
  }

  void delay() throws InterruptedException {
    Thread.sleep(time.toMillis());
  }

  long count() {
    return count.get();
  }
}
