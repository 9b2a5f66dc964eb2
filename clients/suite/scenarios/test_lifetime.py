"""Events, and closing."""

import time

from harness.stories import KEY, products
from servers import until


def test_events_count_hits_misses_and_loads(cache):
    call = cache.fetch(KEY)
    load = call.asked()
    time.sleep(0.1)
    load.answer("Lamp")
    call.result()
    for _ in range(3):
        cache.fetch(KEY).result()
    events = {name: count for name, count in cache.do("events").items() if count}
    assert 99 <= events.pop("load_ms") <= 1000 * (call.ended - call.began) + 1
    assert events == {"hit": 3, "miss": 1, "load": 1}


def test_events_count_waits_sheds_and_errors(cache, server):
    token = server.lock(KEY)
    waiter = cache.fetch(KEY)
    server.await_waiter(KEY)
    server.fill(KEY, "Lamp", token)
    waiter.result()
    failing = cache.fetch("failing")
    failing.asked().fail()
    failing.error("loader")
    server.call("CACHE.UNLOCK", "resting", server.lock("resting"), "FAILED")
    cache.fetch("resting").error("shed")
    events = cache.do("events")
    assert events["wait"] >= 1 and (events["shed"], events["error"]) == (1, 1)


def test_close_gives_tokens_back_and_ends_waits(connect, server):
    server.configure({"cache.gates": "* concurrency=100"})
    cache = connect(server, background_refresh=1)
    server.set_stale("stale", "old")
    cache.fetch("stale", stale_ms=60_000).result()
    cache.asked()
    cache.fetch(KEY).asked()
    cache.fetch_many(["a", "b"]).asked()
    server.lock("theirs")
    waiter = cache.fetch("theirs")
    server.await_waiter("theirs")
    cache.close()
    assert not any(server.inspect(key).get("lock-ms") for key in ("stale", KEY, "a", "b"))
    assert (server.gate()["in-flight"], server.gate()["failed"]) == (1, 0)
    assert waiter.outcome().get("error")
    until(lambda: server.counter("waiters") == 0)


def test_close_leaves_the_client_open_and_no_connection_of_its_own(connect, server, smallest_pool):
    cache = connect(server, {"pool_size": smallest_pool})
    tokens = {key: server.lock(key) for key in products(3)}
    calls = [cache.fetch(key) for key in tokens]
    until(lambda: server.counter("waiters"))
    for key, token in tokens.items():
        server.fill(key, "Lamp", token)
    assert {call.result() for call in calls} == {"Lamp"}
    cache.do("wb_start", queue="queue", count=1, claim_ms=1000)
    cache.close()
    assert cache.do("get", key=KEY) == "Lamp"
    until(lambda: 1 <= len(server.connections(cache.name)) <= smallest_pool)
    assert "closed" in cache.fetch("other").error()["message"].lower()


def test_nothing_keeps_the_process_alive(start_driver, connect, server):
    driver = start_driver()
    cache = connect(server, driver=driver, background_refresh=1)
    server.lock("theirs", "200ms")
    cache.fetch("theirs").loads("Lamp")
    server.set_stale(KEY, "old")
    cache.fetch(KEY, stale_ms=60_000).result()
    cache.asked().answer("new")
    cache.do("wb_start", queue="queue", count=1, claim_ms=1000)
    cache.dispose()
    until(lambda: not server.connections(cache.name))
    assert driver.finish() == 0
