"""One caller: a miss, a hit, and the fill."""

import pytest

from harness.stories import KEY, products, unlocks
from servers import until


def test_a_miss_loads_and_fills_with_its_token(cache, server):
    assert cache.fetch(KEY).loads("Lamp") == "Lamp"
    assert server.call("GET", KEY) == "Lamp"
    (fill,) = server.sent("CACHE.SETJITTER")
    assert fill.after("TOKEN")


def test_a_hit_is_one_command(cache, server):
    cache.fetch(KEY).loads("Lamp")
    server.record()
    assert cache.fetch(KEY).without_load() == "Lamp"
    commands = [c.name for c in server.sent() if c.name.startswith("CACHE.") or KEY in c.words]
    assert commands == ["CACHE.FRESH"]


def test_a_hit_is_served_while_writes_are_paused(cache, server):
    cache.fetch(KEY).loads("Lamp")
    server.call("CLIENT", "PAUSE", 600_000, "WRITE")
    try:
        assert cache.fetch(KEY).without_load() == "Lamp"
    finally:
        server.call("CLIENT", "UNPAUSE")


def test_a_missing_row_is_cached(cache, server):
    assert cache.fetch(KEY).loads(None) is None
    assert server.inspect(KEY)["state"] == "absent"
    assert cache.fetch(KEY).without_load() is None


@pytest.mark.parametrize("value", ["", "0", "null", "灯 🛋\r\n", "x" * 500_000], ids=len)
def test_any_text_is_a_value(cache, server, value):
    assert cache.fetch(KEY).loads(value) == value
    assert cache.fetch(KEY).without_load() == value
    assert server.call("GET", KEY) == value


@pytest.mark.parametrize("key", ["a b\r\nc", "商品:1", "WAIT", "{}*"])
def test_any_text_is_a_key(cache, server, key):
    cache.fetch(key).loads("Lamp")
    assert server.call("GET", key) == "Lamp"


def test_a_row_that_was_invalidated_during_its_load_is_returned_but_not_stored(cache, server):
    call = cache.fetch(KEY)
    load = call.asked()
    cache.do("del", key=KEY)
    load.answer("old")
    assert call.result() == "old"
    assert cache.fetch(KEY).loads("new") == "new"


def test_a_fill_that_gets_an_error_is_followed_by_an_unlock(cache, server):
    server.configure({"cache.gates": "* concurrency=5"})
    call = cache.fetch(KEY)
    load = call.asked()
    server.configure({"maxmemory": 1})
    load.answer("Lamp")
    assert call.result() == "Lamp"
    assert unlocks(server) == [[]]
    assert server.gate()["in-flight"] == 0
    until(lambda: any("OOM" in line or "maxmemory" in line for line in cache.driver.log))


def miss_often(cache, server):
    """Goes on until a miss has skipped CACHE.FRESH."""
    cache.answer_all(lambda ask: ask.answer("Lamp"))
    keys = iter(products(100_000))

    def skips():
        key = next(keys)
        cache.fetch(key).result()
        return [c.name for c in server.sent(key=key)] == ["CACHE.GETLOCK", "CACHE.SETJITTER"]

    until(lambda: any(skips() for _ in range(20)))


def test_a_cache_that_misses_often_skips_fresh_until_hits_return(cache, server):
    miss_often(cache, server)
    server.record()
    for _ in range(400):
        assert cache.fetch(KEY).result() == "Lamp"
    assert server.sent(key=KEY)[-1].name == "CACHE.FRESH"


def test_a_cache_that_skips_fresh_serves_hits_when_writes_are_refused(cache, server):
    miss_often(cache, server)
    server.configure({"min-replicas-to-write": 1})
    loads = cache.ask_count
    assert cache.fetch(KEY).result() == "Lamp"
    assert cache.ask_count == loads
