"""Invalidations that Redis did not get, or did not keep."""

import time

import pytest

from harness.stories import KEY, products
from servers import until


def in_a_transaction(cache):
    writer = cache.transaction()
    writer.invalidate(KEY)
    writer.commit()


CHANGES = {
    "key": lambda cache: cache.invalidate(KEY),
    "tag": lambda cache: cache.do("invalidate_tag", tag="lamp"),
    "put": lambda cache: cache.put(KEY, "new"),
    "transaction": in_a_transaction,
}
REQUESTS = {
    "key": {"op": "invalidate", "key": KEY},
    "tag": {"op": "invalidate_tag", "tag": "lamp"},
    "put": {"op": "put", "key": KEY, "value": "new", "options": {}},
}


def store_old(node, key=KEY):
    node.call("CACHE.SETJITTER", key, "old", "1h", "TAGS", 1, "lamp")


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_that_a_failover_lost_is_invalidated_again(connect, pair, change):
    cache = connect(pair, {"timeout_ms": 2000})
    store_old(pair.primary)
    pair.lag()
    CHANGES[change](cache)
    pair.fail_over()
    until(lambda: pair.primary.value(KEY) is None)


def test_a_change_is_asked_about_until_it_is_safe_and_then_forgotten(connect, pair):
    cache = connect(pair)
    pair.lag()
    for key in products(50):
        cache.invalidate(key)
    began = time.monotonic()
    until(lambda: pair.primary.sent("CACHE.CONFIRM"))
    pair.catch_up()
    cache.close()
    assert len(pair.primary.sent("CACHE.CONFIRM")) <= 20 + 5 * (time.monotonic() - began)
    assert len(pair.primary.sent("CACHE.INVALIDATE")) == 50
    assert not cache.do("events").get("dropped")


def test_nothing_is_confirmed_where_nothing_can_be_lost(cache, server):
    cache.invalidate(KEY)
    cache.close()
    assert server.sent("CACHE.INVALIDATE")[0].after("WITHMARK") is not None
    assert not server.sent("CACHE.CONFIRM")


@pytest.mark.parametrize("change", REQUESTS)
def test_a_change_that_is_refused_for_now_is_not_served_and_is_sent_later(cache, server, change):
    store_old(server)
    server.configure({"min-replicas-to-write": 1})
    cache.start(**REQUESTS[change]).error()
    assert cache.fetch(KEY).loads("new") == "new"
    assert server.value(KEY) == "old"
    server.configure({"min-replicas-to-write": 0})
    until(lambda: server.value(KEY) is None)
    cache.answer_all(lambda ask: ask.answer("new"))
    until(lambda: cache.fetch(KEY).result() == server.value(KEY))


def test_every_invalidation_outlasts_an_outage(connect, server, proxy):
    cache, keys = connect(proxy, {"timeout_ms": 1000}), products(60)
    for key in keys:
        cache.put(key, "old")
    proxy.go_down()
    for call in [cache.start("invalidate", key=key) for key in keys]:
        call.error()
    proxy.is_down = False
    until(lambda: not server.call("EXISTS", *keys))


@pytest.mark.parametrize("fault", ["broken connection", "timeout"])
def test_a_put_with_an_unknown_outcome_becomes_an_invalidation(connect, server, proxy, fault):
    cache = connect(proxy, {"resend": True, "timeout_ms": 1000})
    cache.put("warm", "Lamp")
    proxy.lose_the_reply_to(b"SETJITTER")
    call = cache.start(**REQUESTS["put"])
    until(lambda: server.sent("CACHE.SETJITTER", key=KEY))
    if fault == "broken connection":
        proxy.cut()
    call.outcome()
    proxy.release_replies()
    until(lambda: server.value(KEY) is None)
    assert len(server.sent("CACHE.SETJITTER", key=KEY)) == 1


def test_close_sends_what_is_left(cache, server):
    store_old(server)
    server.configure({"min-replicas-to-write": 1})
    in_a_transaction(cache)
    server.configure({"min-replicas-to-write": 0})
    cache.close()
    assert server.value(KEY) is None


def test_what_close_cannot_send_is_logged_and_counted(cache, server):
    server.configure({"min-replicas-to-write": 1})
    in_a_transaction(cache)
    logged = len(cache.driver.log)
    cache.close()
    assert cache.do("events")["dropped"] == 1
    until(lambda: len(cache.driver.log) > logged)
