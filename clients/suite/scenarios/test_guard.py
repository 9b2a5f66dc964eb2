"""Guards, and the filters behind them."""

import time

import pytest

from harness.stories import KEY, found
from servers import until


def rebuild(cache, filter="products"):
    return cache.start("filter_rebuild", filter=filter, error_rate=0.000001, capacity=10_000)


@pytest.mark.parametrize("key", ["product:", "{products}product:"], ids=["apart", "same slot"])
def test_a_guard_stops_rows_that_do_not_exist(connect, deployment, key):
    deployment.at("products").call("CACHE.BFRESERVE", "products", 0.000001, 100)
    deployment.at("products").call("CACHE.BFGUARD", "products")
    cache = connect(deployment, guard="products")
    assert cache.fetch(key + "1").without_load() is None
    assert not deployment.at(key + "1").call("EXISTS", key + "1")
    cache.do("filter_add", filter="products", items=["1", "2"])
    assert cache.fetch(key + "1").loads("Lamp") == "Lamp"

    call = cache.fetch_many([key + item for item in "123"])
    load = call.asked()
    assert load["keys"] == [key + "2"]
    load.answer_rows({key + "2": "Desk"})
    assert found(call) == {key + "1": "Lamp", key + "2": "Desk"}


def test_a_guard_with_no_filter_lets_everything_through(connect, deployment):
    assert connect(deployment).fetch(KEY, guard="products").loads("Lamp") == "Lamp"


def test_a_reserved_filter_guards_only_after_a_rebuild(connect, deployment):
    deployment.at("products").call("CACHE.BFRESERVE", "products", 0.000001, 100)
    cache = connect(deployment, guard="products")
    assert cache.fetch("product:1").loads("Lamp") == "Lamp"
    call = rebuild(cache)
    call.asked().answer(items=["1"])
    call.asked().answer(items=[])
    call.result()
    assert cache.fetch("product:2").without_load() is None


def test_a_guarded_hit_does_not_ask_the_filter(connect, deployment):
    deployment.at(KEY).call("SET", KEY, "Lamp")
    assert connect(deployment).fetch(KEY, guard="products").without_load() == "Lamp"
    assert not deployment.sent("CACHE.BFCHECK", "CACHE.BLOOMGET")


def test_a_guard_serves_stale_values(connect, deployment):
    node = deployment.at(KEY)
    node.set_stale(KEY, "old")
    node.lock(KEY)
    call = connect(deployment).fetch(KEY, guard="products", stale_ms=60_000)
    assert call.without_load() == "old"


def test_a_rebuild_begins_before_its_scan_and_keeps_adds_made_meanwhile(connect, deployment):
    node, cache = deployment.at("products"), connect(deployment)
    node.call("CACHE.BFRESERVE", "products", 0.000001, 100)
    node.call("CACHE.BFADD", "products", "deleted")
    items = [str(number) for number in range(5000)]
    call = rebuild(cache)
    scan = call.asked()
    assert node.inspect("products")["rebuild"] == "open"
    cache.do("filter_add", filter="products", items=["inserted"])
    scan.answer(items=items)
    call.asked().answer(items=[])
    call.result()
    assert all(node.call("CACHE.BFCHECK", "products", "inserted", *items))
    assert node.call("CACHE.BFCHECK", "products", "deleted") == [0]
    assert len(node.sent(key="products")) < 100


def test_a_rebuild_whose_scan_fails_leaves_the_old_filter(cache, server):
    server.call("CACHE.BFRESERVE", "products", 0.000001, 100)
    server.call("CACHE.BFADD", "products", "1")
    call = rebuild(cache)
    call.asked().answer(items=["2"])
    call.asked().fail()
    call.error("loader")
    until(lambda: server.inspect("products")["rebuild"] is None)
    assert server.call("CACHE.BFCHECK", "products", "1") == [1]


def test_a_superseded_rebuild_is_an_error(cache, server):
    call = rebuild(cache)
    scan = call.asked()
    server.call("CACHE.BFREBUILD", "products", "BEGIN", 0.01, 100)
    scan.answer(items=[])
    call.error()


def test_an_add_that_the_filter_refuses_is_an_error(cache, server):
    server.call("CACHE.BFRESERVE", "products", 0.000001, 2, "NONSCALING")
    call = cache.start("filter_add", filter="products", items=list("12345"))
    assert "full" in call.error()["message"]


def test_one_process_rebuilds_a_filter_that_does_not_guard_from_its_source(connect, deployment):
    source = {"error_rate": 0.000001, "capacity": 1000}
    caches = [connect(deployment, guard="products", guard_source=source) for _ in range(2)]
    scans = []
    for number, cache in enumerate(caches):
        cache.answer_all(lambda ask: scans.append(ask) if ask["what"] == "items" else ask.answer())
        assert cache.fetch(f"product:missing-{number}").result() is None
    until(lambda: scans)
    time.sleep(0.3)  # Time in which the other could begin too.
    (scan,) = scans
    scan.answer(items=["1"])
    until(lambda: len(scans) == 2)
    scans[1].answer(items=[])
    until(lambda: deployment.at("products").inspect("products")["guards"])
    for cache in caches:
        cache.answer_all(None)
        assert cache.fetch("product:2").without_load() is None
    assert caches[0].fetch(KEY).loads("Lamp") == "Lamp"
