"""Put and invalidation, with tags and versions."""

import pytest

from harness.calls import HOUR
from harness.stories import KEY, is_about, products, rows
from servers import until

HIGHEST = 2**63 - 1


def test_put_stores_a_value_or_a_missing_row(cache, server):
    cache.put(KEY, "Lamp", ttl_ms=5 * HOUR, jitter_ms=0)
    cache.put("gone", None)
    assert cache.fetch(KEY).without_load() == "Lamp"
    assert is_about(server.call("PTTL", KEY), 5 * HOUR)
    assert server.inspect("gone")["state"] == "absent"


def test_put_keeps_the_stale_window(connect, server):
    connect(server, stale_ms=HOUR, jitter_ms=0).put(KEY, "Lamp")
    assert is_about(server.inspect(KEY)["gone-ms"], 2 * HOUR)


def test_put_wins_over_a_load_in_flight(cache, server):
    call = cache.fetch(KEY)
    load = call.asked()
    cache.put(KEY, "new")
    load.answer("old")
    call.result()
    assert server.value(KEY) == "new"


def test_put_many_warms_up_with_jitter_and_tags(connect, deployment):
    values = rows(products(30))
    options = {"jitter_ms": 10 * HOUR, "tags": ["catalogue"]}
    connect(deployment).do("put_many", values=values, options=options)
    assert {key: deployment.at(key).value(key) for key in values} == values
    entries = [deployment.at(key).inspect(key) for key in values]
    assert all(entry["tags"] == ["catalogue"] for entry in entries)
    assert max(entry["fresh-ms"] for entry in entries) > 6 * HOUR


@pytest.mark.parametrize(
    ("op", "fields"),
    [("put", {"key": KEY, "value": "Lamp"}), ("put_many", {"values": {"a": "Desk", KEY: "Lamp"}})],
    ids=["put", "put_many"],
)
def test_a_put_that_fails_is_an_error(cache, server, op, fields):
    server.call("RPUSH", KEY, "item")
    assert "WRONGTYPE" in cache.start(op, options={}, **fields).error()["message"]


def test_invalidate_removes_a_value(cache, server):
    cache.put(KEY, "old")
    cache.do("invalidate", key=KEY)
    cache.do("invalidate", key="missing")
    assert cache.fetch(KEY).loads("new") == "new"


@pytest.mark.parametrize(
    ("op", "target"),
    [("invalidate", {"key": "repeated"}), ("invalidate_tag", {"tag": "repeated"})],
    ids=["key", "tag"],
)
def test_an_invalidation_may_keep_a_stale_value_and_be_repeated(cache, server, op, target):
    cache.put("repeated", "old", tags=["repeated"])
    cache.do(op, stale_ms=HOUR // 2, **target)
    entry = server.inspect("repeated")
    assert entry["state"] == "stale" and is_about(entry["gone-ms"], HOUR // 2)
    fired = server.counter("repeats_fired")
    cache.do(op, again_ms=50, **target)
    until(lambda: server.counter("repeats_fired") > fired)


def test_tags_come_from_the_caller_or_the_loader(connect, deployment):
    cache = connect(deployment)
    cache.fetch("page:1", tags=["lamp", "desk"]).loads("by the caller")
    cache.fetch("page:2").loads("by the loader", tags=["lamp"])
    cache.fetch("page:3").loads(None, tags=["lamp"])
    cache.put("page:4", "by put", tags=["lamp"])
    cache.fetch("page:5", tags=["lamp"]).loads("by both", tags=["chair"])
    cache.fetch("page:6", tags=["desk"]).loads("untouched")
    assert sorted(deployment.at("page:5").inspect("page:5")["tags"]) == ["chair", "lamp"]
    cache.do("invalidate_tag", tag="lamp")
    for page in range(1, 6):
        assert cache.fetch(f"page:{page}").loads("new") == "new"
    assert cache.fetch("page:6").without_load() == "untouched"


def test_a_tag_invalidated_during_the_load_refuses_the_fill(cache, server):
    call = cache.fetch(KEY)
    load = call.asked()
    cache.do("invalidate_tag", tag="lamp")
    load.answer("old", tags=["lamp"])
    assert call.result() == "old"
    assert server.value(KEY) is None


def test_the_loader_sees_the_floor_and_a_lagging_row_is_not_cached(cache, server):
    cache.do("invalidate", key=KEY, version=str(HIGHEST))
    call = cache.fetch(KEY)
    load = call.asked()
    assert load["floor"] == str(HIGHEST)
    load.answer("lagging", version=str(HIGHEST - 1))
    call.result()
    assert server.value(KEY) is None
    assert cache.fetch(KEY).loads("new", version=str(HIGHEST)) == server.value(KEY) == "new"


def test_a_floor_of_zero_is_not_the_same_as_none(cache):
    assert cache.fetch("other").asked()["floor"] is None
    cache.do("invalidate", key=KEY, version="0")
    assert cache.fetch(KEY).asked()["floor"] == "0"


def test_a_loader_that_waited_sees_the_floor(cache, server):
    server.lock(KEY)
    call = cache.fetch(KEY)
    server.await_waiter(KEY)
    server.call("CACHE.INVALIDATE", KEY, "VERSION", 7)
    assert call.asked()["floor"] == "7"


def test_versions_order_writers(cache, server):
    cache.put(KEY, "new", version=str(HIGHEST))
    cache.put(KEY, "old", version=str(HIGHEST - 1))
    assert server.value(KEY) == "new"


def test_a_version_comes_from_the_caller_or_with_a_missing_row(cache, server):
    cache.fetch("given", version="7").loads("Lamp")
    cache.fetch("gone").loads(None, version="8")
    assert (server.inspect("given")["floor"], server.inspect("gone")["floor"]) == ("7", "8")
