"""Each way in which a load ends, and what becomes of the callers that shared it."""

import itertools

import pytest

from harness.stories import FAILED, KEY, is_about, share_a_load, unlocks
from servers import until

PASS = {"pass": True}


@pytest.fixture(autouse=True)
def gate(server):
    server.configure({"cache.gates": "product:* concurrency=100"})
    yield
    until(lambda: server.gate()["in-flight"] == 0)


@pytest.mark.parametrize("row", ["old", None])
def test_sharers_get_the_row_even_if_the_fill_is_refused(cache, server, row):
    load, calls = share_a_load(cache, server, 8)
    server.call("DEL", KEY)
    cache.answer_all(lambda ask: ask.answer("new"))
    load.answer(row)
    assert [call.result() for call in calls].count(row) > 4


def test_a_value_that_is_not_to_be_cached_passes(cache, server):
    assert cache.fetch(KEY).loads("private", **PASS) == "private"
    assert [words[0] for words in unlocks(server)] == ["PASS"]
    assert server.inspect(KEY)["state"] == "empty"
    assert cache.fetch(KEY).loads("public") == server.value(KEY) == "public"


def test_an_answer_reaches_its_caller_and_removes_the_stale_value(connect, server):
    server.set_stale(KEY, "deleted since")
    call = connect(server, stale_ms=60_000).fetch(KEY)
    call.asked().fail("not found", **PASS)
    assert "not found" in call.error("loader")["message"]
    assert unlocks(server) == [["PASS", "DROP"]]
    assert (server.inspect(KEY)["state"], server.gate()["failed"]) == ("empty", 0)


def test_every_caller_of_a_missing_row_gets_its_own_answer(cache):
    cache.answer_all(lambda ask: ask.fail(f"not found for {ask.call.request['id']}.", **PASS))
    for call in [cache.fetch(KEY) for _ in range(20)]:
        assert f"not found for {call.request['id']}." in call.error("loader")["message"]


@pytest.mark.parametrize("first", [{"value": "private"}, {"error": "private"}], ids=list)
def test_after_a_pass_the_sharers_load_side_by_side(cache, server, first):
    load, calls = share_a_load(cache, server, 8)
    load.answer(**first, **PASS)
    until(lambda: len(cache.asks) > 4)
    cache.answer_all(lambda ask: ask.answer(f"for {ask.call.request['id']}", **PASS))
    for call in calls:
        if call is not load.call:
            assert call.result() == f"for {call.request['id']}"
    assert "private" in str(load.call.outcome())


def test_a_failure_counts_at_the_gate_and_sheds_nobody(cache, server):
    call = cache.fetch(KEY)
    call.asked().fail("no connection")
    assert "no connection" in call.error("loader")["message"]
    assert unlocks(server) == [FAILED]
    assert cache.fetch(KEY).loads("Lamp") == server.value(KEY) == "Lamp"
    assert server.gate()["failed"] == 1


def test_after_a_failure_each_other_process_makes_one_load(connect, server):
    failing = connect(server).fetch(KEY).asked()
    others = [connect(server) for _ in range(2)]
    calls = [cache.fetch(KEY) for cache in others]
    server.await_waiter(KEY, 2)
    failing.fail()
    for load in [cache.asked() for cache in others]:
        load.answer("Lamp")
    assert {call.result() for call in calls} == {"Lamp"}


def test_a_failure_starts_a_backoff_that_the_user_chose(connect, server):
    cache = connect(server, backoff_ms=600_000)
    call = cache.fetch(KEY)
    call.asked().fail()
    call.error("loader")
    assert is_about(cache.fetch(KEY).error("shed")["retry_after_ms"], 600_000)
    assert (cache.ask_count, server.gate()["failed"]) == (1, 1)


def test_sharers_get_the_error(cache, server):
    load, calls = share_a_load(cache, server, 8)
    cache.answer_all(lambda ask: ask.fail("a latecomer's own"))
    load.fail("no connection")
    assert sum("no connection" in call.error("loader")["message"] for call in calls) > 4


def test_a_failed_refresh_gives_everyone_the_stale_value(connect, server):
    server.set_stale(KEY, "old")
    cache = connect(server, stale_ms=60_000)
    cache.answer_all(lambda ask: ask.fail())
    calls = [cache.fetch(KEY) for _ in range(8)]
    assert {call.result() for call in calls} == {"old"}
    assert unlocks(server)[0] == FAILED


@pytest.mark.needs("deadline")
def test_a_passed_deadline_counts_at_the_gate_but_sheds_nobody(cache, server):
    for attempt in itertools.count():  # Until the deadline is long enough for the load to begin.
        key = f"product:{attempt}"
        hurried = cache.start("fetch", key=key, options={}, deadline_ms=500 * 2**attempt)
        until(lambda: hurried.reply or cache.asks)  # noqa: B023
        if cache.asks:
            break
        hurried.error("deadline")
    cache.asked()
    others = [cache.fetch(key) for _ in range(5)]
    hurried.error("deadline")
    cache.asked().answer("Lamp")
    assert {call.result() for call in others} == {"Lamp"}
    assert unlocks(server, key) == [["FAILED", "0"]]
    assert server.gate()["failed"] == 1


def test_a_cancelled_load_is_taken_over_by_a_sharer(cache, server):
    load, calls = share_a_load(cache, server, 8)
    load.call.cancel()
    load.call.error("cancelled")
    cache.asked().answer("Lamp")
    assert {call.result() for call in calls if call is not load.call} == {"Lamp"}
    assert unlocks(server) == [[]]
    assert (cache.ask_count, server.gate()["failed"]) == (2, 0)
