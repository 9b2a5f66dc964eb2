"""The options for time, refreshing and shedding."""

import pytest

from harness.calls import HOUR
from harness.stories import FAILED, KEY, is_about, products, unlocks
from servers import until


def test_a_call_overrides_the_ttl_of_its_cache(connect, server):
    cache = connect(server, ttl_ms=2 * HOUR, jitter_ms=0)
    cache.fetch("own", ttl_ms=5 * HOUR).loads("Desk")
    cache.fetch("usual").loads("Lamp")
    assert is_about(server.call("PTTL", "own"), 5 * HOUR)
    assert is_about(server.call("PTTL", "usual"), 2 * HOUR)


def test_a_ttl_may_be_less_than_a_second(cache, server):
    cache.fetch(KEY, ttl_ms=50).loads("Lamp")
    assert server.sent("CACHE.SETJITTER") and server.call("PTTL", KEY) <= 55
    until(lambda: not server.call("EXISTS", KEY))


@pytest.mark.parametrize(
    ("options", "jitter"),
    [({}, 10 * HOUR), ({"jitter_ms": 30 * HOUR}, 30 * HOUR), ({"jitter_percent": 50}, 50 * HOUR)],
    ids=["the server's", "a time", "a share"],
)
def test_jitter_spreads_the_ttls(connect, server, options, jitter):
    cache = connect(server, ttl_ms=100 * HOUR, **options)
    cache.answer_all(lambda ask: ask.answer("Lamp"))
    for call in [cache.fetch(key) for key in products(30)]:
        call.result()
    ttls = [server.call("PTTL", key) for key in products(30)]
    assert all(is_about(ttl, 100 * HOUR, 100 * HOUR + jitter) for ttl in ttls)
    assert max(ttls) > 100 * HOUR + jitter / 2


def test_a_missing_row_has_its_own_ttl(cache, server):
    cache.fetch("own", null_ttl_ms=5 * HOUR).loads(None)
    cache.fetch("usual").loads(None)
    assert is_about(server.inspect("own")["gone-ms"], 5 * HOUR, int(5.5 * HOUR))
    assert is_about(server.inspect("usual")["gone-ms"], 600_000, 660_000)


def test_stale_keeps_a_value_past_its_ttl(connect, server):
    connect(server, stale_ms=5 * HOUR, jitter_ms=0).fetch(KEY).loads("Lamp")
    entry = server.inspect(KEY)
    assert is_about(entry["fresh-ms"], HOUR) and is_about(entry["gone-ms"], 6 * HOUR)


def test_one_caller_refreshes_a_stale_value_and_the_others_do_not_wait(connect, server):
    server.set_stale(KEY, "old")
    cache = connect(server, stale_ms=HOUR)
    refresher = cache.fetch(KEY)
    load = refresher.asked()
    assert cache.fetch(KEY).without_load() == "old"
    load.answer("new")
    assert refresher.result() == server.value(KEY) == "new"


def test_a_stale_value_is_not_served_unless_asked_for(cache, server):
    server.set_stale(KEY, "old")
    call = cache.fetch(KEY)
    call.asked().fail()
    call.error("loader")


def test_early_refreshes_a_value_that_is_still_fresh(connect, server):
    server.call("SET", KEY, "old", "PX", HOUR)
    cache = connect(server, ttl_ms=10 * HOUR, early_ms=2 * HOUR)
    refresher = cache.fetch(KEY)
    load = refresher.asked()
    assert cache.fetch(KEY).without_load() == "old"
    load.answer("new")
    assert refresher.result() == "new"
    server.record()
    assert cache.fetch(KEY).without_load() == "new"
    assert [command.name for command in server.sent(key=KEY)] == ["CACHE.FRESH"]


def test_a_failed_early_refresh_gives_the_fresh_value(cache, server):
    server.call("SET", KEY, "old", "PX", HOUR)
    call = cache.fetch(KEY, ttl_ms=10 * HOUR, early_ms=2 * HOUR)
    call.asked().fail()
    assert call.result() == "old"


@pytest.mark.parametrize("reason", ["stale", "early"])
def test_a_background_refresh_holds_up_no_caller(connect, server, reason):
    if reason == "stale":
        server.set_stale(KEY, "old")
    else:
        server.call("SET", KEY, "old", "PX", HOUR)
    cache = connect(server, ttl_ms=10 * HOUR, background_refresh=2, **{f"{reason}_ms": 2 * HOUR})
    assert cache.fetch(KEY).result() == "old"
    cache.asked().answer("new")
    until(lambda: server.value(KEY) == "new")


def test_a_failed_background_refresh_gives_its_lock_back(connect, server):
    server.set_stale(KEY, "old")
    cache = connect(server, stale_ms=HOUR, background_refresh=1)
    assert cache.fetch(KEY).result() == "old"
    cache.asked().fail()
    assert unlocks(server) == [FAILED]


def test_a_background_refresh_with_no_room_gives_its_lock_back(connect, server):
    cache = connect(server, stale_ms=HOUR, background_refresh=1)
    for key in ("running", "skipped"):
        server.set_stale(key, "old")
    assert cache.fetch("running").result() == "old"
    cache.asked()
    assert cache.fetch("skipped").result() == "old"
    assert unlocks(server, "skipped") == [[]]
    assert cache.ask_count == 1
    # A miss is no refresh, and needs no room.
    assert cache.fetch(KEY).loads("Lamp") == "Lamp"


def test_a_caller_that_a_gate_sheds_gets_an_error_or_its_fallback(cache, server):
    server.configure({"cache.gates": "product:* concurrency=1"})
    server.lock("product:2")
    assert cache.fetch(KEY).error("shed")["retry_after_ms"] > 0
    assert cache.fetch(KEY, fallback="sold out").without_load() == "sold out"
    assert not server.call("EXISTS", KEY)


def test_the_fallback_serves_a_wait_that_ran_out_but_not_a_failed_load(connect, server):
    cache = connect(server, fallback="sold out", shed_at_max_wait=True)
    server.lock(KEY)
    assert cache.fetch(KEY, max_wait_ms=50).without_load() == "sold out"
    call = cache.fetch("product:2")
    call.asked().fail()
    call.error("loader")
