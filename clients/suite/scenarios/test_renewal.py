"""A load that is longer than its lock."""

import time

import pytest

from harness.stories import KEY, found, products, rows
from servers import PATIENCE, until


@pytest.fixture(autouse=True)
def short_locks(server):
    server.configure({"cache.lock-ttl-ms": 450})


def renewals(server, key=KEY):
    return len(server.sent("CACHE.RENEW", key=key))


def test_a_long_load_renews_its_lock_until_it_ends(cache, server):
    call = cache.fetch(KEY)
    load = call.asked()
    until(lambda: renewals(server) >= 4 and server.inspect(KEY)["lock-ms"] > 0)
    load.answer("Lamp")
    assert call.result() == server.value(KEY) == "Lamp"
    before = renewals(server)
    time.sleep(0.6)  # Time in which to go on renewing.
    assert renewals(server) <= before + 1  # One may have been on its way.


def test_a_voided_lock_is_still_renewed_for_its_gate(cache, server):
    cache.fetch(KEY).asked()
    server.call("DEL", KEY)
    before = renewals(server)
    until(lambda: renewals(server) >= before + 3)


def test_renewal_ends_at_max_load(cache, server):
    call = cache.fetch(KEY, max_load_ms=700)
    call.asked()
    server.lock(KEY, "WAIT", f"{PATIENCE / 2}s")


def test_a_batch_renews_every_lock(cache, server):
    keys = products(3)
    call = cache.fetch_many(keys)
    load = call.asked()
    until(lambda: all(renewals(server, key) >= 2 for key in keys))
    load.answer_rows(rows(keys))
    assert found(call) == rows(keys)


def test_a_background_refresh_renews_its_lock(connect, server):
    server.set_stale(KEY, "old")
    cache = connect(server, stale_ms=60_000, background_refresh=1)
    assert cache.fetch(KEY).result() == "old"
    cache.asked()
    until(lambda: renewals(server) >= 2)
