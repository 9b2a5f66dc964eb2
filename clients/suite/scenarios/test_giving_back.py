"""Each way in which a load ends, and what becomes of the callers that shared it."""

import itertools
import re

import pytest

from harness.stories import KEY, is_about, share_a_load, unlocks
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


def test_an_error_that_is_not_to_be_cached_passes(cache, server):
    call = cache.fetch(KEY)
    call.asked().fail("out of stock", **PASS)
    assert "out of stock" in call.error("loader")["message"]
    assert [words[0] for words in unlocks(server)] == ["PASS"]
    assert server.gate()["failed"] == 0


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


def test_a_failure_starts_the_backoff(cache, server):
    call = cache.fetch(KEY)
    call.asked().fail("no connection")
    assert "no connection" in call.error("loader")["message"]
    assert unlocks(server) == [["FAILED"]]
    assert is_about(cache.fetch(KEY).error("shed")["retry_after_ms"], 600_000)
    assert (cache.ask_count, server.gate()["failed"]) == (1, 1)


def test_sharers_get_the_error(cache, server):
    load, calls = share_a_load(cache, server, 8)
    load.fail()
    kinds = [call.outcome()["error"]["kind"] for call in calls]
    assert kinds.count("loader") > 4 and set(kinds) <= {"loader", "shed"}
    assert cache.ask_count == 1


def test_a_failed_refresh_gives_everyone_the_stale_value(connect, server):
    server.set_stale(KEY, "old")
    cache = connect(server, stale_ms=60_000)
    calls = [cache.fetch(KEY) for _ in range(8)]
    cache.asked().fail()
    assert {call.result() for call in calls} == {"old"}
    assert unlocks(server) == [["FAILED"]]
    assert cache.ask_count == 1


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
    ((failed, backoff),) = unlocks(server, key)
    assert failed == "FAILED" and re.fullmatch(r"[0.]+M?S?", backoff)
    assert server.gate()["failed"] == 1


def test_a_cancelled_load_is_taken_over_by_a_sharer(cache, server):
    load, calls = share_a_load(cache, server, 8)
    load.call.cancel()
    load.call.error("cancelled")
    cache.asked().answer("Lamp")
    assert {call.result() for call in calls if call is not load.call} == {"Lamp"}
    assert unlocks(server) == [[]]
    assert (cache.ask_count, server.gate()["failed"]) == (2, 0)
