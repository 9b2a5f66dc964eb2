"""Readers whose view of the database began before their token."""

import time

from harness.calls import HOUR
from harness.deployment import LOCKING_READS
from harness.stories import KEY, fills_soon, found, share_among


def read_in_a_transaction(cache, key):
    reader = cache.transaction(read_only=True)
    assert reader.fetch(key).loads("Lamp") == "Lamp"
    reader.commit()


def old_reader(cache, server):
    """Its view is one that could fill, had KEY not changed since."""
    fills_soon(server, lambda key: read_in_a_transaction(cache, key))
    reader = cache.transaction(read_only=True)
    server.call("CACHE.INVALIDATE", KEY)
    time.sleep(0.01)  # A view's age is rounded.
    return reader


def test_a_row_from_a_view_older_than_its_change_is_returned_but_not_stored(cache, server):
    reader = old_reader(cache, server)
    assert reader.fetch(KEY).loads("old") == "old"
    reader.commit()
    assert server.value(KEY) is None
    assert cache.fetch(KEY).loads("new") == server.value(KEY) == "new"


def test_a_batch_in_an_old_view_stores_only_the_rows_that_have_not_changed(cache, server):
    reader = old_reader(cache, server)
    call = reader.fetch_many([KEY, "other"])
    call.asked().answer_rows({KEY: "old", "other": "Desk"})
    assert found(call) == {KEY: "old", "other": "Desk"}
    reader.commit()
    (fill,) = server.sent("CACHE.SETJITTER", key="other")
    assert fill.ms("LAG") >= 10 and server.value(KEY) is None


def test_lag_reaches_from_the_start_of_the_view_to_the_token(cache, server):
    began = time.monotonic()
    reader = cache.transaction(read_only=True)
    time.sleep(0.2)
    call = reader.fetch(KEY)
    load = call.asked()
    most = (time.monotonic() - began) * 1000 + 2
    time.sleep(0.2)
    load.answer("Lamp")
    call.result()
    read, fill = server.sent(*LOCKING_READS, "CACHE.SETJITTER", key=KEY)
    assert 199 <= read.ms("LAG") <= fill.ms("LAG") <= most


def test_a_caller_in_no_transaction_sends_no_lag(cache, server):
    cache.transaction(read_only=True)
    cache.fetch(KEY).loads("Lamp")
    assert not any(command.after("LAG") for command in server.sent())


def test_a_fixed_lag_covers_a_replica_of_the_database(connect, server):
    cache = connect(server, lag_ms=HOUR // 2)
    cache.invalidate(KEY)
    assert cache.fetch(KEY).loads("old") == "old"
    assert server.value(KEY) is None
    assert all(read.ms("LAG") >= HOUR // 2 for read in server.sent(*LOCKING_READS))


def test_a_view_older_than_the_server_can_judge_loads_without_the_cache(connect, server):
    reader = connect(server, lag_ms=HOUR - 5).transaction(read_only=True)
    time.sleep(0.02)
    assert reader.fetch(KEY).loads("Lamp") == "Lamp"
    reader.commit()
    assert not server.call("EXISTS", KEY)


def test_the_caller_with_the_newest_view_loads_for_the_others(cache, server):
    readers = [old_reader(cache, server)]
    readers += [cache.transaction(read_only=True) for _ in range(2)]
    time.sleep(0.01)
    newest = cache.transaction(read_only=True)
    server.record()
    load, calls = share_among([readers[0], newest, *readers[1:]], server)
    assert load.call is calls[1]
    cache.answer_all(lambda ask: ask.answer("new"))
    load.answer("new")
    assert {call.result() for call in calls} == {"new"}


def test_a_newer_view_is_never_given_the_row_of_an_older_one(cache, server):
    old = old_reader(cache, server)
    new = cache.transaction(read_only=True)
    server.record()
    first = old.fetch(KEY)
    load = first.asked()
    later = [new.fetch(KEY), cache.fetch(KEY)]
    server.await_reads(KEY, 3)
    cache.answer_all(lambda ask: ask.answer("new"))
    load.answer("old")
    assert [call.result() for call in (first, *later)] == ["old", "new", "new"]


def test_a_hot_key_that_is_invalidated_under_readers_in_transactions_costs_few_loads(cache, server):
    cache.put(KEY, "old")
    readers = [cache.transaction(read_only=True) for _ in range(500)]
    cache.invalidate(KEY)
    calls = [reader.fetch(KEY) for reader in readers]
    server.await_reads(KEY, 500)
    cache.answer_all(lambda ask: ask.answer("Lamp"))
    assert {call.result() for call in calls} == {"Lamp"}
    assert cache.ask_count <= 10


def test_a_reader_in_a_transaction_waits_for_another_process(cache, server):
    token = server.lock(KEY)
    call = cache.transaction(read_only=True).fetch(KEY)
    server.await_waiter(KEY)
    server.fill(KEY, "Lamp", token)
    assert call.without_load() == "Lamp"


def test_readers_that_hold_connections_do_not_wait_for_a_load_that_may_need_one(cache):
    starved = cache.fetch(KEY).asked()
    readers = [cache.transaction(read_only=True) for _ in range(10)]
    cache.answer_all(lambda ask: ask.answer("Lamp"))
    assert {call.result() for call in [reader.fetch(KEY) for reader in readers]} == {"Lamp"}
    assert not starved.call.reply


def test_a_refresh_never_outlives_its_transaction(connect, server):
    server.set_stale(KEY, "old")
    cache = connect(server, stale_ms=HOUR, background_refresh=2)
    assert cache.transaction(read_only=True).fetch(KEY).loads("new") == "new"
