"""What callers get while Redis cannot be reached."""

import time

import pytest

from harness.stories import KEY, products
from servers import until

CLIENT = {"timeout_ms": 1500}


def warm(connect, proxy, **options):
    cache = connect(proxy, CLIENT, **options)
    cache.fetch("warm").loads("Lamp")
    return cache


def test_by_default_a_failure_is_an_error_and_the_cache_recovers(connect, proxy):
    cache = warm(connect, proxy)
    proxy.go_down()
    cache.fetch(KEY).error()
    proxy.is_down = False
    until(lambda: cache.fetch("warm").outcome().get("value") == "Lamp")
    assert cache.ask_count == 1
    assert cache.do("events")["error"] >= 1


def test_a_row_that_was_loaded_is_returned(connect, proxy):
    call = warm(connect, proxy).fetch(KEY)
    load = call.asked()
    proxy.go_down()
    load.answer("Desk")
    assert call.result() == "Desk"


def test_direct_loads_are_shared_and_end_when_redis_is_back(connect, server, proxy):
    cache = warm(connect, proxy, direct_loads=5)
    proxy.go_down()
    assert cache.fetch("first").loads("Desk") == "Desk"
    calls = [cache.fetch(KEY) for _ in range(30)]
    load = cache.asked()
    time.sleep(0.5)  # Time for the others to arrive.
    assert not cache.asks
    cache.answer_all(lambda ask: ask.answer("Chair"))
    load.answer("Chair")
    assert {call.result() for call in calls} == {"Chair"}
    assert cache.ask_count < 15
    proxy.is_down = False
    until(lambda: cache.fetch(KEY).result() and server.value(KEY))


def test_a_caller_does_not_join_a_direct_load_that_began_before_it(connect, proxy):
    cache = warm(connect, proxy, direct_loads=5)
    proxy.go_down()
    load = cache.fetch(KEY).asked()
    late = cache.fetch(KEY)
    time.sleep(0.2)  # Time for it to arrive.
    cache.answer_all(lambda ask: ask.answer("new"))
    load.answer("old")
    assert late.result() == "new"


def test_direct_loads_keep_to_their_limit(connect, proxy):
    cache = warm(connect, proxy, direct_loads=2)
    proxy.go_down()
    calls = [cache.fetch(key) for key in products(10)]
    until(lambda: len(cache.asks) >= 2)
    time.sleep(0.3)  # Time in which to start too many.
    assert len(cache.asks) == 2
    cache.answer_all(lambda ask: ask.answer("Lamp"))
    for call in calls:  # The others have waited for their turn, or were shed.
        assert call.outcome().get("value") == "Lamp" or call.error("shed")


def test_a_batch_loads_directly_too(connect, proxy):
    cache = warm(connect, proxy, direct_loads=2)
    proxy.go_down()
    call = cache.fetch_many(["a", "b"])
    call.asked().answer_rows({"a": "Lamp", "b": "Desk"})
    assert call.result() == {"a": "Lamp", "b": "Desk"}


def test_direct_loads_do_not_each_wait_for_a_silent_server(connect, proxy):
    cache = warm(connect, proxy, direct_loads=5)
    proxy.is_silent = True
    cache.answer_all(lambda ask: ask.answer("Lamp"))
    cache.fetch("first").result()
    calls = []
    for key in products(20):
        calls.append(cache.fetch(key))
        assert calls[-1].result() == "Lamp"
    proxy.is_silent = False
    proxy.cut()
    assert sum(call.ended - call.began >= 1.5 for call in calls) <= 5


@pytest.mark.parametrize(
    ("op", "target"),
    [("invalidate", {"key": KEY}), ("invalidate_tag", {"tag": "lamp"})],
    ids=["key", "tag"],
)
def test_an_invalidation_is_retried(connect, server, proxy, op, target):
    cache = warm(connect, proxy)
    cache.put(KEY, "old", tags=["lamp"])
    cuts = iter(range(2))

    def cut_twice(link, request):
        if b"INVALIDATE" in request.upper() and next(cuts, None) is not None:
            link.cut()

    proxy.on_request = cut_twice
    cache.do(op, **target)
    assert server.value(KEY) is None


def test_an_invalidation_that_never_gets_through_is_an_error(connect, proxy):
    cache = warm(connect, proxy, direct_loads=5)
    proxy.go_down()
    cache.start("invalidate", key=KEY).error()


def test_an_invalidation_that_is_refused_for_good_is_not_retried(cache, server):
    server.call("RPUSH", KEY, "item")
    assert "WRONGTYPE" in cache.start("invalidate", key=KEY).error()["message"]
    assert len(server.sent("CACHE.INVALIDATE", key=KEY)) == 1
