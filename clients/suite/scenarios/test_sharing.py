"""Callers of one key in one process."""

import time
from concurrent.futures import ThreadPoolExecutor

from harness.deployment import LOCKING_READS
from harness.stories import KEY, share_a_load
from servers import PATIENCE


def test_a_herd_makes_one_load_and_few_locking_reads(cache, server):
    began = time.monotonic()
    calls = [cache.fetch(KEY) for _ in range(200)]
    load = cache.asked()
    server.await_reads(KEY, 200)
    assert server.inspect(KEY)["waiters"] <= 1
    load.answer("Lamp")
    assert {call.without_load() for call in calls} == {"Lamp"}
    assert len(server.sent("CACHE.FRESH", key=KEY)) == 200
    # A wait in the server is renewed now and then, so a slow machine sends a few more.
    assert len(server.sent(*LOCKING_READS)) <= 20 + 2 * (time.monotonic() - began)


def test_a_slow_key_does_not_hold_up_another(cache):
    cache.fetch(KEY).asked()
    assert cache.fetch("product:2").loads("Desk") == "Desk"


def test_a_caller_does_not_join_a_load_that_began_before_its_write(cache, server):
    first = cache.fetch(KEY)
    load = first.asked()
    cache.do("del", key=KEY)
    second = cache.fetch(KEY)
    server.await_reads(KEY, 2)
    cache.answer_all(lambda ask: ask.answer("new"))
    load.answer("old")
    assert (first.result(), second.result()) == ("old", "new")


def test_a_caller_does_not_share_a_reply_that_was_on_its_way(connect, server, proxy):
    cache = connect(proxy)
    cache.fetch(KEY).loads("old")
    server.record()
    proxy.hold_replies()
    first = cache.fetch(KEY)
    server.await_reads(KEY, 1)
    server.call("SET", KEY, "new")
    second = cache.fetch(KEY)
    server.await_reads(KEY, 2)
    proxy.release_replies()
    assert (first.result(), second.result()) == ("old", "new")


def test_a_caller_does_not_share_a_hand_over_to_an_earlier_one(cache, server):
    token = server.lock(KEY)
    with ThreadPoolExecutor() as pool:
        next_token = pool.submit(server.lock, KEY, "WAIT", f"{PATIENCE}s")
        server.await_waiter(KEY)
        early = cache.fetch(KEY)
        server.await_waiter(KEY, 2)
        server.call("CACHE.UNLOCK", KEY, token)
    server.call("CACHE.INVALIDATE", KEY, "STALE", "1h")
    late = cache.fetch(KEY)
    server.await_reads(KEY, 2)
    cache.answer_all(lambda ask: ask.answer("new"))
    assert server.fill(KEY, "old", next_token.result()) == 0
    assert early.result() in ("old", "new")
    assert late.result() == "new"


def test_callers_do_not_share_a_mutable_object(connect, server):
    cache = connect(server, codec="json")
    load, calls = share_a_load(cache, server, 8, mutate=True)
    load.answer({"name": "Lamp"})
    for call in calls:
        assert call.result() == {"name": "Lamp", f"seen-{call.request['id']}": True}
    assert cache.fetch(KEY).without_load() == {"name": "Lamp"}


def test_each_caller_keeps_its_own_max_wait(connect, server):
    cache = connect(server, shed_at_max_wait=True)
    token = server.lock(KEY)
    before = cache.fetch(KEY, max_wait_ms=300)
    server.await_reads(KEY, 1)
    patient = cache.fetch(KEY)
    before.error("shed")
    server.await_waiter(KEY)
    cache.fetch(KEY, max_wait_ms=100).error("shed")
    server.fill(KEY, "Lamp", token)
    assert patient.without_load() == "Lamp"


def test_a_caller_that_takes_no_stale_value_is_not_given_one(cache, server):
    server.set_stale(KEY, "old")
    token = server.lock(KEY)
    strict = cache.fetch(KEY)
    server.await_waiter(KEY)
    lenient = [cache.fetch(KEY, stale_ms=60_000) for _ in range(5)]
    assert {call.without_load() for call in lenient} == {"old"}
    server.fill(KEY, "new", token)
    assert strict.without_load() == "new"
