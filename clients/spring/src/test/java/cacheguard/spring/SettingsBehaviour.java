package cacheguard.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import cacheguard.Cacheguard;
import cacheguard.Filter;
import cacheguard.GuardedCache;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** What each setting of a cache adds, on one server and on a cluster alike. */
abstract class SettingsBehaviour extends Behaviour {
  SettingsBehaviour(boolean cluster) {
    super(cluster);
  }

  @Test
  void nameWithAColonFindsItsSettings() throws Exception {
    one.read("product:detail", id, () -> "row");
    assertThat(redis.ttl("product:detail::" + id)).isGreaterThan(6 * 3600);
  }

  @Test
  void earlyRefreshReplacesAValueThatIsStillFresh() throws Exception {
    one.read("early", id, () -> "old");
    SlowQuery query = new SlowQuery();
    var refresher = during(query, () -> one.read("early", id, query));
    assertThat(two.read("early", id, NO_QUERY)).isEqualTo("old");
    query.result.complete("new");
    refresher.get();
    assertThat(cache("early").get(id, String.class)).isEqualTo("new");
  }

  @Test
  void tagsComeFromTheArgumentsAndTheResult() throws Exception {
    one.read("tagged", id + 1, () -> List.of(id + "lamp", id + "desk"));
    one.put("tagged", id + 2, List.of(id + "desk"));
    one.read("tagged", id + 3, () -> null);

    two.evict("words", id + "lamp", null);
    assertThat(cache("tagged").get(id + 1)).isNull();
    assertThat(cache("tagged").get(id + 2)).isNotNull();
    two.evict("words", id + "desk", null);
    assertThat(cache("tagged").get(id + 2)).isNull();

    assertThat(cache("tagged").get(id + 3)).isNotNull();
    second.getBean(Cacheguard.class).evictTag("id:" + id + 3);
    assertThat(cache("tagged").get(id + 3)).isNull();
  }

  @Test
  void directCallCannotLeaveOutATagSilently() {
    assertThatThrownBy(() -> cache("tagged").put(id, List.of()))
        .hasMessageContaining("uses #id, which is no argument of a direct call");
  }

  @Test
  void rowFromALaggingReplicaIsNotStored() throws Exception {
    two.evict("versioned", id, 8L);
    assertThat(one.read("versioned", id, () -> 7L)).isEqualTo(7L);
    assertThat(one.read("versioned", id, () -> 8L)).isEqualTo(8L);
    assertThat(two.read("versioned", id, NO_QUERY)).isEqualTo(8L);

    Instant now = Instant.now();
    one.put("versioned", id, now);
    assertThat(two.read("versioned", id, NO_QUERY)).isEqualTo(now);
    two.put("versioned", id, now.minusMillis(1));
    assertThat(two.read("versioned", id, () -> now)).isEqualTo(now);
  }

  @Test
  void rowIsNotStoredWithinTheLagOfItsEviction() throws Exception {
    two.evict("lagging", id, null);
    assertThat(one.read("lagging", id, () -> "old")).isEqualTo("old");
    assertThat(cache("lagging").get(id)).isNull();
  }

  @Test
  void evictionMayLeaveTheValueAsStale() throws Exception {
    one.put("softened", id, "old");
    two.evict("softened", id, null);
    assertThat(cache("softened").get(id)).isNull();
    assertThat(one.read("softened", id, throwing(DOWN))).isEqualTo("old");
  }

  @Test
  void evictionMayBeRepeatedByTheServer() {
    until(
        () -> {
          one.evict("repeated", id, null);
          one.put("repeated", id, "from a lagging replica");
          return stat("cache_repeats_pending:") > 0;
        });
    until(() -> cache("repeated").get(id) == null);
  }

  @Test
  void clearingByTagScansNothingAndFencesALoad() throws Exception {
    long scans = calls("scan");
    one.put("bulk", id, "row");
    SlowQuery query = new SlowQuery();
    var caller = during(query, () -> one.read("bulk", id + "loading", query));
    two.clear("bulk");
    query.result.complete("old");
    caller.get();
    assertThat(cache("bulk").get(id)).isNull();
    assertThat(cache("bulk").get(id + "loading")).isNull();
    assertThat(calls("scan")).isEqualTo(scans);
  }

  @Test
  void guardKeepsUnknownIdsFromTheDatabase() throws Exception {
    Filter known = first.getBean(Cacheguard.class).filter("known-ids");
    known.rebuild(1e-9, 1000, () -> Stream.of("item:" + id));
    assertThat(two.read("guarded", id, () -> "row")).isEqualTo("row");
    assertThat(two.read("guarded", id + "unknown", NO_QUERY)).isNull();
  }

  @Test
  void localLevelSparesRedisAndFollowsAnotherInstance() throws Exception {
    two.put("near", id, "old");
    until(
        () -> {
          long before = stat("keyspace_hits:");
          return one.read("near", id, NO_QUERY).equals("old") && stat("keyspace_hits:") == before;
        });
    two.evict("near", id, null);
    until(() -> one.read("near", id, () -> "new").equals("new"));
  }

  @Test
  void typedViewSharesItsEntriesWithTheAnnotations() throws Exception {
    GuardedCache<String, String> products = first.getBean(CacheguardCaches.class).typed("products");
    two.save(id + 1, "cached");
    Map<String, String> rows =
        products.getAll(
            List.of(id + 1, id + 2),
            missing -> {
              assertThat(missing).isEqualTo(Set.of(id + 2));
              return Map.of(id + 2, "loaded");
            });
    assertThat(rows.values()).containsExactly("cached", "loaded");
    assertThat(two.product(id + 2, NO_QUERY)).isEqualTo("loaded");
    assertThat(redis.ttl("products::" + id + 2)).isGreaterThan(3000);
  }
}
