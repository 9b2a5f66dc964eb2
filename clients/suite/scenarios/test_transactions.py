"""Transactions that write."""

import time

import pytest

from harness.calls import HOUR, Within
from harness.deployment import LOCKING_READS
from harness.stories import KEY, fills_soon, found, is_about
from servers import until

CHANGES = {
    "key": lambda writer: writer.invalidate(KEY),
    "tag": lambda writer: writer.do("invalidate_tag", tag="lamp"),
    "put": lambda writer: writer.put(KEY, "new"),
}


@pytest.fixture(params=CHANGES)
def change(request):
    return CHANGES[request.param]


def test_a_load_takes_no_lock_and_fills_after_the_commit(cache, server):
    def story(key):
        writer = cache.transaction()
        time.sleep(0.01)
        assert writer.fetch(key).loads("Lamp") == "Lamp"
        assert not server.sent(*LOCKING_READS, key=key)
        writer.commit()

    (fill,) = server.sent("CACHE.SETJITTER", key=fills_soon(server, story))
    assert fill.after("TOKEN") and fill.ms("LAG") >= 10


def test_a_batch_takes_no_lock_and_fills_after_the_commit(cache, server):
    def story(key):
        server.call("SET", "cached", "Desk")
        writer = cache.transaction()
        call = writer.fetch_many([key, "cached"])
        call.asked().answer_rows({key: "Lamp"})
        assert found(call) == {key: "Lamp", "cached": "Desk"}
        assert not server.sent(*LOCKING_READS, key=key)
        writer.commit()

    fills_soon(server, story)


def test_a_row_that_was_rolled_back_is_not_cached(cache, server):
    writer = cache.transaction()
    assert writer.fetch(KEY).loads("never was") == "never was"
    writer.roll_back()
    assert not server.sent(*LOCKING_READS, "CACHE.SETJITTER")


def test_a_put_after_a_savepoint_takes_no_version_that_was_rolled_back(cache, server):
    writer = cache.transaction()
    undone = writer.transaction()
    undone.invalidate(KEY, version="7")
    undone.roll_back()
    writer.put(KEY, "new")
    writer.commit()
    assert server.value(KEY) == "new" and "floor" not in server.inspect(KEY)


def test_a_row_that_changed_before_the_commit_is_not_cached(cache, server):
    def story(key):
        writer = cache.transaction()
        writer.fetch(key).loads("Lamp")
        writer.fetch(f"changed-{key}").loads("old")
        server.call("CACHE.INVALIDATE", f"changed-{key}")
        writer.commit()

    assert server.value(f"changed-{fills_soon(server, story)}") is None


def test_a_writer_reads_its_own_row_while_another_caller_loads(cache):
    other = cache.fetch(KEY)
    load = other.asked()
    assert cache.transaction().fetch(KEY).loads("uncommitted") == "uncommitted"
    load.answer("committed")
    assert other.result() == "committed"


def test_nobody_shares_the_load_of_a_writer(cache, server):
    load = cache.transaction().fetch(KEY).asked()
    assert cache.fetch(KEY).loads("committed") == "committed"
    load.answer("uncommitted")
    assert (load.call.result(), server.value(KEY)) == ("uncommitted", "committed")


def test_a_read_only_transaction_has_written_once_it_invalidates(cache, server):
    writer = cache.transaction(read_only=True)
    writer.invalidate("other")
    writer.fetch(KEY).loads("uncommitted")
    writer.roll_back()
    assert not server.sent(*LOCKING_READS)


def test_a_load_that_writes_is_not_cached_before_the_commit(cache, server):
    writer = cache.transaction(read_only=True)
    call = writer.fetch(KEY)
    load = call.asked()
    Within(load).invalidate("other")
    load.answer("uncommitted")
    assert call.result() == "uncommitted"
    writer.roll_back()
    assert not server.sent("CACHE.SETJITTER") and not server.inspect(KEY).get("lock-ms")


def test_a_writer_is_served_hits_except_for_what_it_changed(cache, server, change):
    server.call("SET", "other", "Desk")
    writer = cache.transaction()
    assert writer.fetch("other").without_load() == "Desk"
    change(writer)
    server.call("CACHE.SETJITTER", KEY, "old", "1h", "TAGS", 1, "lamp")
    assert writer.fetch(KEY).loads("its own") == "its own"


def test_a_writer_is_not_served_its_own_change_from_the_local_cache(connect, server, change):
    cache = connect(server, local_size=10)
    writer = cache.transaction()
    change(writer)
    server.call("CACHE.SETJITTER", KEY, "old", "1h", "TAGS", 1, "lamp")
    for _ in range(3):
        assert cache.fetch(KEY).without_load() == "old"
    assert writer.fetch(KEY).loads("its own") == "its own"
    assert cache.fetch(KEY).without_load() == "old"


@pytest.mark.parametrize("end", ["commit", "roll_back"])
def test_no_reader_fills_while_a_change_is_open(connect, deployment, change, end):
    cache, node = connect(deployment), deployment.at(KEY)
    cache.put(KEY, "old", tags=["lamp"])
    writer = cache.transaction()
    change(writer)
    assert cache.fetch(KEY, tags=["lamp"]).loads("old") == "old"
    assert node.value(KEY) is None
    getattr(writer, end)()
    cache.answer_all(lambda ask: ask.answer("new"))
    assert cache.fetch(KEY, tags=["lamp"]).result() == "new"
    assert "open" not in node.inspect(KEY)
    until(lambda: cache.fetch(KEY, tags=["lamp"]).result() == node.value(KEY))


def test_a_put_is_stored_by_the_commit_and_the_last_change_of_a_key_wins(connect, deployment):
    writer = connect(deployment).transaction()
    for key in ("put", "invalidated"):
        writer.invalidate(key)
        writer.put(key, "first")
    writer.put("put", "last", ttl_ms=5 * HOUR, jitter_ms=0)
    writer.invalidate("invalidated")
    writer.put("gone", None)
    assert deployment.at("put").value("put") is None
    writer.commit()
    assert deployment.at("put").value("put") == "last"
    assert is_about(deployment.at("put").call("PTTL", "put"), 5 * HOUR)
    assert deployment.at("invalidated").inspect("invalidated") == {}
    assert deployment.at("gone").inspect("gone")["state"] == "absent"


def test_a_rollback_stores_no_put_and_raises_no_floor(cache, server):
    writer = cache.transaction()
    writer.put(KEY, "never was", version="7")
    writer.invalidate("other", version="7")
    writer.roll_back()
    assert server.inspect(KEY) == server.inspect("other") == {}


def test_a_commit_that_succeeds_after_it_seemed_to_fail_leaves_no_old_row(cache, server):
    writer = cache.transaction()
    writer.invalidate(KEY)
    writer.roll_back()
    server.call("SET", KEY, "old")
    until(lambda: server.value(KEY) is None)


def test_a_commit_keeps_the_options_of_an_invalidation(cache, server):
    cache.put(KEY, "old")
    writer = cache.transaction()
    writer.invalidate(KEY, stale_ms=HOUR // 2, version="7")
    writer.commit()
    entry = server.inspect(KEY)
    assert (entry["state"], entry["floor"]) == ("stale", "7")


def test_a_put_keeps_the_version_of_an_earlier_invalidation(cache, server):
    writer = cache.transaction()
    writer.invalidate(KEY, version="7")
    writer.put(KEY, "new")
    writer.commit()
    assert (server.value(KEY), server.inspect(KEY)["floor"]) == ("new", "7")


def test_two_puts_cannot_land_out_of_order(cache, server):
    first, second = cache.transaction(), cache.transaction()
    first.put(KEY, "first")
    second.put(KEY, "second")
    second.commit()
    first.commit()
    assert server.inspect(KEY) == {}


def test_a_savepoint_that_rolls_back_takes_its_puts_and_loads_with_it(cache, server):
    writer = cache.transaction()
    kept = writer.transaction()
    kept.put("kept", "Lamp")
    kept.commit()
    undone = writer.transaction()
    undone.put(KEY, "never was")
    undone.fetch("loaded").loads("never was")
    undone.roll_back()
    assert server.value("kept") is None
    writer.commit()
    assert server.value("kept") == "Lamp"
    assert server.inspect(KEY) == {} and not server.sent("CACHE.SETJITTER", key="loaded")


def test_a_long_transaction_prolongs_its_change(cache, server):
    cache.transaction().invalidate(KEY)
    until(lambda: len(server.sent("CACHE.INVALIDATE", key=KEY)) >= 2)
    first, again, *_ = server.sent("CACHE.INVALIDATE", key=KEY)
    assert first.after("OPEN") == again.after("OPEN") is not None


def test_redis_being_down_fails_no_commit_and_the_changes_follow(connect, server, proxy, change):
    cache = connect(proxy, {"timeout_ms": 1500})
    cache.put(KEY, "old", tags=["lamp"])
    proxy.go_down()
    writer = cache.transaction()
    change(writer)
    for number in range(50):
        writer.invalidate(f"other:{number}")
    writer.commit()
    proxy.is_down = False
    until(lambda: server.value(KEY) != "old" and server.sent(key="other:49"))
    assert server.value(KEY) in (None, "new")
