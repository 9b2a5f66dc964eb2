"""Stages each incident of docs/runbook.md, finds its cause as that page does, and mends it.

With `-s`, it prints what the operator sees. To run with the rules' real windows, which takes
minutes for each incident, set CACHEGUARD_REAL_TIME=1 and CACHEGUARD_PATIENCE=900.
"""

import re
import threading
import time

import pytest
import redis
from shop import DatabaseError, open_shop, query

from cacheguard import Guard, transaction
from cacheguard.change_log.record import Record
from servers import HOST, until


@pytest.fixture
def shop(server, port):
    with open_shop(port) as shop:
        yield shop


@pytest.fixture
def alert(prometheus):
    def wait_for(name, family):
        until(lambda: name in prometheus.firing(family=family))
        print("\n", prometheus.firing(family=family))
        assert name not in prometheus.firing(family="user")

    return wait_for


def shown(server, *command):
    reply = server.execute_command(*command)
    print(">", *command)
    print(reply.decode() if isinstance(reply, bytes) else reply)
    return reply


def doctor_finds(server, finding):
    """Returns the match of a pattern, once the page has it as its first finding."""

    def first():
        nonlocal match
        page = server.execute_command("CACHE.DOCTOR").decode()
        match = re.search(r"What is wrong now\s+\* " + finding, page)
        return match

    match = None
    until(first)
    print(match.string)
    return match


def count(server, family, field):
    rows = server.execute_command("CACHE.STATS")
    return sum(row[field.encode()] for row in rows if row[b"family"] == family.encode())


def until_more(server, family, field, more):
    target = count(server, family, field) + more
    until(lambda: count(server, family, field) >= target)


def test_a_slow_query_holds_a_hot_key(server, shop, alert):
    ended, holders = threading.Event(), []

    def read_the_front_page(cache, _):
        def stuck():
            holders.append(f"shop-{shop.caches.index(cache) + 1}")
            until(lambda: ended.wait(0.1) or shop.closing.is_set())
            return b"front page"

        cache.fetch("page:home", stuck, max_load=3600)

    shop.serve(lambda cache, n: cache.fetch(f"page:{n % 10}", query))
    shop.serve(read_the_front_page)
    alert("CacheWaitsSlow", "page")
    found = doctor_finds(server, r"'page:home' in db 0 has been loading .* name=(\S+)")
    assert found[1] in holders
    [oldest] = shown(server, "CACHE.LOADS", 1)
    assert oldest[b"key"] == b"page:home"

    before = len(holders)
    server.execute_command("CACHE.INVALIDATE", "page:home")
    until(lambda: len(holders) > before)
    ended.set()
    until(lambda: server.execute_command("CACHE.FRESH", "page:home") == b"front page")
    until(lambda: server.info("cache")["cache_waiters"] == 0)


def test_a_key_is_invalidated_faster_than_it_loads(server, shop, alert):
    options = {}

    def overtaken():
        """A writer commits during every load, however slow the machine is."""
        time.sleep(0.1)
        shop.caches[0].invalidate("stock:42", **options)
        return b"17 left"

    shop.serve(lambda cache, n: cache.fetch(f"stock:{n % 10}", query))
    shop.serve(lambda cache, _: cache.fetch("stock:42", overtaken, **options))
    alert("CacheFillsRefused", "stock")
    doctor_finds(server, "'stock:42' in db 0 is invalidated faster than it loads")
    [busiest] = shown(server, "CACHE.TOP", 1)
    assert busiest[b"key"] == b"stock:42"
    assert busiest[b"refused"] > 0

    options["stale"] = 60
    until_more(server, "stock", "stale", 20)
    server.execute_command("CACHE.STATS", "RESET")
    until_more(server, "stock", "outdated", 5)
    assert count(server, "stock", "refused") == 0
    assert b"faster than it loads" not in shown(server, "CACHE.DOCTOR")


def test_a_flood_of_made_up_ids(server, shop, alert):
    options = {}
    shop.serve(lambda cache, n: cache.fetch(f"product:{n % 10}", query, **options))
    shop.serve(lambda cache, n: cache.fetch(f"product:x{n}", lambda: None, **options), 0.02)
    alert("CacheLoadsFindNoRow", "product")
    doctor_finds(server, r"In the family 'product', \d+ of \d+ loads found no row")
    until(lambda: b"product:x" in server.execute_command("CACHE.TOP", 30)[-1][b"key"])
    shown(server, "CACHE.TOP", 2)

    server.config_set("cache.gates", "product:* rate=5")
    until_more(server, "product", "shed", 10)
    shop.caches[0].rebuild_filter("products", lambda: range(10), capacity=1000, error_rate=0.001)
    options["guard"] = Guard("products")
    until_more(server, "product", "absent", 20)
    server.execute_command("CACHE.STATS", "RESET")
    until_more(server, "product", "absent", 50)
    assert count(server, "product", "loads") < 5


def test_the_database_is_failing(server, shop, alert):
    is_up = threading.Event()

    def load():
        if not is_up.is_set():
            raise DatabaseError("connection refused")
        return query()

    server.config_set("cache.gates", "order:* trip=50% cooldown=1s")
    shop.serve(lambda cache, n: cache.fetch(f"order:{n % 200}", load))
    alert("CacheLoadsFailing", "order")
    alert("CacheShedding", "order")
    page = doctor_finds(server, r"In the family 'order', \d+ of \d+ loads failed").string
    assert "The breaker of the gate 'order:*' is open" in page

    is_up.set()
    until(lambda: server.execute_command("CACHE.GATES")[0][b"breaker"] == b"closed")
    until_more(server, "order", "filled", 10)


def test_a_gate_is_sized_by_a_trial(server, shop):
    def gate():
        return server.execute_command("CACHE.GATES")[0]

    # Four instances with one reader each never have more than four loads in flight.
    server.config_set("cache.gates", "report:* concurrency=1 enforce=no")
    shop.serve(lambda cache, n: cache.fetch(f"report:{n}", query), 0.01)
    until(lambda: gate()[b"would-shed"] >= 50)
    assert b"The gate 'report:*' is a trial" in shown(server, "CACHE.DOCTOR")

    server.config_set("cache.gates", "report:* concurrency=8 enforce=no")
    would_shed = gate()[b"would-shed"]
    assert would_shed >= 50
    until_more(server, "report", "loads", 50)
    assert gate()[b"would-shed"] == would_shed

    server.config_set("cache.gates", "report:* concurrency=8 queue=100")
    until_more(server, "report", "loads", 50)
    assert count(server, "report", "shed") == 0


def test_a_filter_does_not_guard(server, prometheus, instances):
    def read():
        return server.execute_command("CACHE.BLOOMGET", "product:x", "products", "x", "1ms")[0]

    server.execute_command("CACHE.BFRESERVE", "products", 0.001, 1000)
    until(lambda: read() and "CacheGuardOpen" in prometheus.firing(instance=instances.full))
    assert b"The filter 'products' does not guard (reserved)" in shown(server, "CACHE.DOCTOR")

    server.execute_command("CACHE.BFGUARD", "products")
    assert read() == b"absent"
    assert b"does not guard" not in shown(server, "CACHE.DOCTOR")


def test_a_follower_is_behind(server, port, prometheus):
    def fires():
        return "CacheFollowerBehind" in prometheus.firing(follower="orders.cache")

    with redis.Redis(HOST, port, db=3) as client:
        record = Record(client, "orders.cache")
        record.save(None, as_of=time.monotonic() - 40)
        until(fires)
        lags = prometheus.query('redis_cache_follower_lag_seconds{follower="orders.cache"}')
        assert lags and all(39 <= lag < 1000 for _, lag in lags)
        until(lambda: record.save(None, as_of=time.monotonic()) or not fires())


def test_write_behind_keys_are_evicted(server, prometheus, instances):
    def evict():
        server.execute_command("CACHE.WBSET", "likes:queue", "likes:1", 7)
        server.config_set("maxmemory-policy", "allkeys-lru", "maxmemory", 1)
        until(lambda: server.dbsize() == 0)
        server.config_set("maxmemory-policy", "volatile-lru", "maxmemory", "1gb")
        return "CacheWriteBehindEvicted" in prometheus.firing(instance=instances.full)

    until(evict)
    assert b"Unflushed writes that have been evicted" in shown(server, "CACHE.DOCTOR")


def test_the_audit_finds_old_rows(server, shop, alert):
    rows = dict.fromkeys(range(10), b"first")
    server.config_set("cache.audit", "product:* rate=50; user:* rate=5")
    shop.serve(lambda cache, n: cache.fetch(f"product:{n % 10}", lambda: rows[n % 10]))
    until_more(server, "product", "audited", 110)
    shop.repeat(lambda: rows.update({7: str(time.monotonic()).encode()}), 0.5)
    alert("CacheServesOldRows", "product")
    doctor_finds(server, r"In the family 'product', \d+ of \d+ audited rows differed")
    assert [mismatch[b"key"] for mismatch in shown(server, "CACHE.AUDIT")] == [b"product:7"]


def test_views_are_too_old(server, shop, prometheus, instances):
    def read(cache, n):
        with transaction(read_only=True):
            server.delete(f"order:{n}")
            time.sleep(0.01)
            cache.fetch(f"order:{n}", query)

    shop.serve(read)
    until(lambda: "CacheViewsTooOld" in prometheus.firing(instance=instances.full))
    doctor_finds(server, r"\d+ of \d+ loads came from a view that was too old")


def test_changes_are_left_open(server, shop, prometheus, instances):
    shop.repeat(lambda: server.execute_command("CACHE.INVALIDATE", "order:1", "OPEN", "x", "10ms"))
    until(lambda: "CacheChangesLeftOpen" in prometheus.firing(instance=instances.full))
    doctor_finds(server, "Changes that were never closed")
