import pytest

from harness.calls import HOUR
from harness.stories import found, is_about
from servers import until

QUEUE, LIKES = "{posts}queue", "{posts}likes:7"


def increment(cache, by=1):
    return cache.start("wb_increment", queue=QUEUE, key=LIKES, by=str(by))


def work(cache, count=100, claim_ms=600_000):
    cache.do("wb_start", queue=QUEUE, count=count, claim_ms=claim_ms)


def values(flush):
    return {write["key"]: write["value"] for write in flush["writes"]}


def test_a_transaction_that_writes_does_not_load_a_row_whose_deletion_is_queued(cache, server):
    server.call("CACHE.WBDEL", QUEUE, LIKES)
    writer = cache.transaction()
    assert writer.fetch(LIKES).without_load() is None
    assert found(writer.fetch_many([LIKES])) == {}


def test_a_worker_flushes_the_latest_writes_and_acknowledges_them(connect, deployment):
    cache, node = connect(deployment), deployment.at(QUEUE)
    for key, value in [("{posts}a", "first"), ("{posts}a", "second"), ("{posts}b", "doomed")]:
        cache.do("wb_set", queue=QUEUE, key=key, value=value)
    cache.do("wb_delete", queue=QUEUE, key="{posts}b")
    assert cache.fetch("{posts}a").without_load() == "second"
    assert cache.fetch("{posts}b").without_load() is None
    work(cache)
    flush = cache.asked()
    assert values(flush) == {"{posts}a": "second", "{posts}b": None}
    queue = node.inspect(QUEUE)
    assert max(int(write["sequence"]) for write in flush["writes"]) == queue["sequence"]
    assert queue["backlog"] == 2
    flush.answer()
    until(lambda: node.inspect(QUEUE)["backlog"] == 0)
    assert is_about(node.call("PTTL", "{posts}a"), HOUR, int(1.1 * HOUR))


def test_an_idle_worker_waits_in_the_server_and_stops(connect, server, smallest_pool):
    cache = connect(server, {"pool_size": smallest_pool})
    work(cache)
    server.call("CACHE.WBSET", QUEUE, LIKES, 1)
    cache.asked().answer()
    server.await_waiter(QUEUE)
    cache.do("wb_set", queue=QUEUE, key=LIKES, value="2")
    flush = cache.asked()
    assert values(flush) == {LIKES: "2"}
    flush.answer()
    server.await_waiter(QUEUE)
    cache.do("wb_stop")
    until(lambda: server.inspect(QUEUE)["waiters"] == 0)


def test_a_stopping_worker_finishes_its_flush_and_claims_no_more(cache, server):
    for number in range(3):
        server.call("CACHE.WBSET", QUEUE, f"{{posts}}{number}", 1)
    work(cache, count=2)
    flush = cache.asked()
    assert len(flush["writes"]) == 2
    stop = cache.start("wb_stop")
    cache.do("get", key="other")
    assert not stop.reply
    cache.answer_all(lambda ask: ask.answer())  # The stop may not have reached the worker yet.
    flush.answer()
    stop.result()
    queue = server.inspect(QUEUE)
    assert queue["claimed"] == 0 and queue["backlog"] == 2 - cache.ask_count


def test_a_failed_flush_is_not_acknowledged_and_comes_again(cache, server):
    cache.do("wb_set", queue=QUEUE, key=LIKES, value="41")
    work(cache, claim_ms=300)
    cache.asked().fail()
    flush = cache.asked()
    assert values(flush) == {LIKES: "41"} and not server.sent("CACHE.WBACK")
    cache.answer_all(lambda ask: ask.answer())
    flush.answer()
    until(lambda: server.inspect(QUEUE)["backlog"] == 0)


def test_a_worker_outlives_a_broken_connection(connect, server, proxy):
    cache = connect(proxy)
    server.call("CACHE.WBSET", QUEUE, LIKES, 1)
    work(cache, claim_ms=1000)
    cache.answer_all(lambda ask: ask.answer())
    until(lambda: server.inspect(QUEUE)["backlog"] == 0)
    server.await_waiter(QUEUE)
    proxy.cut()
    server.call("CACHE.WBSET", QUEUE, LIKES, 2)
    until(lambda: server.inspect(QUEUE)["backlog"] == 0)


def test_increments_share_one_seed(connect, deployment):
    cache = connect(deployment)
    calls = [increment(cache) for _ in range(20)]
    cache.asked().answer("100")
    assert sorted(int(call.result()) for call in calls) == list(range(101, 121))
    assert cache.ask_count == 1


def test_a_counter_with_no_row_starts_at_zero(cache):
    assert increment(cache, -5).loads(None) == "-5"


def test_a_counter_that_was_cached_as_missing_starts_at_zero(cache):
    cache.answer_all(lambda ask: ask.answer(None))
    assert cache.fetch(LIKES).result() is None
    assert increment(cache).result() == "1"


def test_a_counter_is_not_seeded_from_a_stale_value(connect, server):
    server.set_stale(LIKES, "7")
    assert increment(connect(server, stale_ms=HOUR)).loads("100") == "101"


def test_a_seed_that_fails_counts_nothing(cache, server):
    call = increment(cache)
    call.asked().fail()
    call.error("loader")
    assert not server.call("EXISTS", QUEUE)


@pytest.mark.parametrize("fault", ["broken connection", "timeout"])
def test_an_increment_is_not_resent_after_an_unknown_outcome(connect, server, proxy, fault):
    cache = connect(proxy, {"resend": True, "timeout_ms": 2000})
    server.call("SET", LIKES, 0)
    assert increment(cache).result() == "1"

    proxy.lose_the_reply_to(b"INCRBY")
    call = increment(cache)
    until(lambda: int(server.value(LIKES)) >= 2)
    if fault == "broken connection":
        proxy.cut()
    call.error()
    proxy.release_replies()
    until(lambda: not cache.start("get", key=LIKES).outcome().get("error"))
    assert increment(cache, 10).result() == "12"


@pytest.mark.parametrize("fault", ["broken connection", "timeout"])
@pytest.mark.parametrize(("op", "command"), [("wb_set", "WBSET"), ("wb_delete", "WBDEL")])
def test_a_write_is_not_resent_over_a_later_one(connect, server, proxy, fault, op, command):
    cache = connect(proxy, {"resend": True, "timeout_ms": 1000})
    until(lambda: not cache.start("get", key=LIKES).outcome().get("error"))
    proxy.lose_the_reply_to(command.encode())
    call = cache.start(op, queue=QUEUE, key=LIKES, value="1")
    until(lambda: server.sent(f"CACHE.{command}"))
    server.call("CACHE.WBSET", QUEUE, LIKES, "later")
    if fault == "broken connection":
        proxy.cut()
    call.error()
    proxy.release_replies()
    until(lambda: not cache.start("get", key=LIKES).outcome().get("error"))
    assert server.value(LIKES) == "later"
