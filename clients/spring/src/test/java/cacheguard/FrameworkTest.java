package cacheguard;

import static org.assertj.core.api.Assertions.assertThat;

import cacheguard.Transaction.Savepoint;
import java.time.Duration;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicReference;
import org.junit.jupiter.api.Test;

/** Transactions as a framework drives them. The shared suite has those of the small call. */
class FrameworkTest extends Servers {
  private final Transaction transaction = Transaction.begin();
  private final AtomicReference<Transaction> current = new AtomicReference<>(transaction);
  private final Cacheguard hooked =
      closing(Cacheguard.on(client).transactions(current::get).build());
  private final GuardedCache<String, String> inside = cacheOf(hooked).build();

  private String value(String key) {
    return cache.peek(key).value();
  }

  private void commit() {
    transaction.beforeCommit();
    transaction.commit();
    assertThat(transaction.failure()).isNull();
  }

  @Test
  void changesWaitForTheHookAndThenKeepReadersFromFilling() {
    cache.put("a", "old");
    inside.evict("a");
    assertThat(value("a")).isEqualTo("old");
    assertThat(inside.peek("a").hasValue()).isFalse();
    transaction.beforeCommit();
    assertThat(cache.get("a", key -> "still old")).isEqualTo("still old");
    assertThat(value("a")).isNull();
    transaction.commit();
    cache.get("a", key -> "new");
    assertThat(value("a")).isEqualTo("new");
  }

  @Test
  void aWriteThatTheLoaderMakesKeepsItsRowOutOfTheCache() {
    AtomicBoolean written = new AtomicBoolean();
    transaction.writtenIf(written::get);
    inside.get("a", key -> String.valueOf(written.getAndSet(true)));
    transaction.rollback();
    assertThat(value("a")).isNull();
  }

  @Test
  void aWriterThatRepeatsReadsLoadsAColdKeyOnceUntilItIsUndoneOrChanged() {
    transaction.markWritten().repeatsReads(true);
    Savepoint start = transaction.savepoint();
    inside.get("a", key -> "undone");
    transaction.rollbackTo(start);
    assertThat(inside.get("a", key -> "first")).isEqualTo("first");
    assertThat(inside.get("a", NEVER)).isEqualTo("first");
    assertThat(value("a")).isNull();
    inside.evict("a");
    assertThat(inside.get("a", key -> "second")).isEqualTo("second");
  }

  @Test
  void whatAWriterStoresAtOnceGoesBeforeTheRowThatItLoaded() {
    transaction.markWritten().repeatsReads(true);
    inside.get("a", key -> "loaded");
    inside.writeBehind(stored("queue")).set("a", "written");
    assertThat(inside.get("a", NEVER)).isEqualTo("written");
  }

  @Test
  void aWriterIsNotServedARowThatItHasDeletedBehind() {
    transaction.markWritten();
    inside.writeBehind(stored("queue")).delete("a");
    assertThat(inside.get("a", key -> "not yet flushed")).isNull();
  }

  @Test
  void aWriterThatSeesOthersCommitsLoadsAColdKeyAgain() {
    transaction.markWritten().viewSince(System.nanoTime());
    inside.get("a", key -> "old");
    cache.evict("a");
    assertThat(inside.get("a", key -> "new")).isEqualTo("new");
  }

  @Test
  void aPutBelowTheVersionOfAnEarlierEvictionIsNotStored() {
    inside.evict("a", Eviction.plain().version(7));
    inside.with(options -> options.version(6)).put("a", "old");
    commit();
    assertThat(cache.acquire("a").load().floor()).hasValue(7);
  }

  @Test
  void aSessionFencesItsLoadsAndEvictsAtOnce() {
    current.set(Transaction.session().viewSince(System.nanoTime()));
    cache.put("a", "old");
    assertThat(inside.evict("a")).isTrue();
    inside.get("a", key -> "remembered");
    assertThat(value("a")).isNull();
  }

  @Test
  void aSessionDoesNotShareALoadFromBeforeItsEviction() {
    Transaction session = Transaction.session().viewSince(System.nanoTime());
    current.set(null);
    inside.with(options -> options.maxLoad(Duration.ofHours(1))).acquire("a");
    current.set(session);
    inside.evict("a");
    assertThat(inside.get("a", key -> "new")).isEqualTo("new");
  }

  @Test
  void aPrefixTakesOnlyTheEarlierPutsThatItCovers() {
    cache.put("list:old", "goes");
    inside.put("list:before", "goes");
    inside.put("book", "stays");
    hooked.evictPrefix(stored("list:"));
    inside.put("list:after", "stays");
    cache.put("other", "served");
    assertThat(inside.get("other", NEVER)).isEqualTo("served");
    assertThat(inside.peek("list:old").hasValue()).isFalse();
    cache.evict("other");
    commit();
    assertThat(storedKeys()).containsExactlyInAnyOrder(stored("book"), stored("list:after"));
  }

  @Test
  void aPrefixKeepsAnOlderViewFromFillingAKeyThatItDidNotFind() {
    until(
        () -> {
          transaction.viewSince(System.nanoTime());
          inside.get("warm", key -> "Lamp");
          return value("warm") != null;
        });
    guard.evictPrefix(stored("list:"));
    inside.get("list:1", key -> "old");
    assertThat(value("list:1")).isNull();
  }

  @Test
  void aPlainPutActsAtOnceUnlessAnEvictionIsAhead() {
    GuardedCache<String, String> codes = inside.with(Options::plainPuts);
    Savepoint start = transaction.savepoint();
    codes.put("plain", "1234");
    assertThat(value("plain")).isEqualTo("1234");
    transaction.rollbackTo(start);
    codes.evict("replaced");
    codes.put("replaced", "5678");
    commit();
    assertThat(value("plain") + value("replaced")).isEqualTo("12345678");
  }

  @Test
  void aResultThatIsOnlyNotStoredLeavesTheOuterOneFresh() {
    cache.get(
        "outer",
        key ->
            cache.get(
                "inner",
                (inner, load) -> {
                  load.doNotStore();
                  return "Lamp";
                }));
    assertThat(value("outer")).isEqualTo("Lamp");
    assertThat(value("inner")).isNull();
  }
}
