"""The cache inside the process."""

import pytest

from harness.calls import HOUR, Within
from harness.stories import KEY, products
from servers import until


def is_local(cache, node, key, value, stored=None):
    """Whether a fetch gives this value, with no command for it."""
    before = len(node.sent(key=stored or key))
    outcome = cache.fetch(key).outcome()
    return outcome.get("value") == value and len(node.sent(key=stored or key)) == before


def hold(cache, node, key, value):
    node.call("SET", key, value)
    until(lambda: is_local(cache, node, key, value))


def test_a_copy_lasts_until_its_key_changes(connect, deployment):
    cache = connect(deployment, local_size=100)
    for key in products(6):
        hold(cache, deployment.at(key), key, "old")
    for key in products(6):
        hold(cache, deployment.at(key), key, "new")


@pytest.mark.parametrize(
    "command", [["DEL", KEY], ["FLUSHALL"], ["CACHE.INVALIDATETAG", "lamp"]], ids=lambda c: c[0]
)
def test_a_copy_goes_with_its_key(connect, server, command):
    cache = connect(server, local_size=100)
    cache.fetch(KEY, tags=["lamp"]).loads("old")
    until(lambda: is_local(cache, server, KEY, "old"))
    cache.answer_all(lambda ask: ask.answer("new"))
    server.call(*command)
    until(lambda: cache.fetch(KEY).result() == "new")


def test_a_copy_ends_with_its_freshness(connect, server):
    cache = connect(server, local_size=100)
    cache.answer_all(lambda ask: ask.answer("new"))
    server.call("CACHE.LOGICALSET", KEY, "old", "700ms", 0, "STALE", "1h")
    until(lambda: cache.fetch(KEY).result() and server.value(KEY) != "old")
    until(lambda: cache.fetch(KEY).result() == "new")


def test_a_process_reads_its_own_writes(connect, server):
    cache = connect(server, local_size=100)
    for turn in range(10):
        cache.put(KEY, f"put {turn}", tags=["lamp"])
        assert cache.fetch(KEY).without_load() == f"put {turn}"
        until(lambda turn=turn: is_local(cache, server, KEY, f"put {turn}"))
        cache.do(("invalidate", "invalidate_tag")[turn % 2], key=KEY, tag="lamp")
        assert cache.fetch(KEY).loads("loaded") == "loaded"
        until(lambda: is_local(cache, server, KEY, "loaded"))


def test_a_loader_is_given_no_copy(connect, server):
    """A message that is on its way would leave an old row in the result for all of its ttl."""
    cache = connect(server, local_size=100)
    hold(cache, server, KEY, "Lamp")
    load = cache.fetch("page").asked()
    server.record()
    assert Within(load).fetch(KEY).without_load() == "Lamp"
    assert server.sent(key=KEY)


def test_it_is_bounded(connect, server):
    cache, keys = connect(server, local_size=5), products(60)
    hold(cache, server, KEY, "Lamp")
    server.redis.mset(dict.fromkeys(keys, "Lamp"))
    for key in keys * 2:
        cache.fetch(key).result()
    server.record()
    for key in keys:
        cache.fetch(key).result()
    assert len({command.words[1] for command in server.sent() if command.words[1:]}) >= 45


def test_callers_do_not_share_a_mutable_copy(connect, server):
    cache = connect(server, local_size=100, codec="json")
    cache.put(KEY, {"name": "Lamp"})
    until(lambda: is_local(cache, server, KEY, {"name": "Lamp"}))
    cache.do("fetch", key=KEY, options={}, mutate=True)
    assert cache.fetch(KEY).result() == {"name": "Lamp"}


def test_it_holds_nothing_from_before_its_tracking_broke(connect, server, proxy):
    cache = connect(proxy, local_size=100)
    hold(cache, server, KEY, "old")
    proxy.hold_replies()
    server.call("SET", KEY, "new")  # Its message is lost with the connection.
    proxy.cut()
    until(lambda: cache.fetch(KEY).outcome().get("value") == "new")
    hold(cache, server, KEY, "newer")
    hold(cache, server, KEY, "newest")


def test_it_holds_nothing_while_tracking_is_refused(connect, server):
    server.call("ACL", "SETUSER", "untracked", "reset", "on", ">secret", "~*", "&*", "+@all")
    cache = connect(server, {"username": "untracked", "password": "secret"}, local_size=100)
    hold(cache, server, KEY, "old")
    server.call("ACL", "SETUSER", "untracked", "-client|tracking")
    server.call("CLIENT", "KILL", "USER", "untracked")
    server.call("SET", KEY, "0")
    until(lambda: cache.fetch(KEY).outcome().get("value") != "old")
    for value in "123":
        server.call("SET", KEY, value)
        assert cache.fetch(KEY).outcome().get("value") in (value, None)  # None, for an error.


def test_it_holds_no_value_that_was_handed_over_or_refused(connect, server):
    loading, waiting = (connect(server, local_size=100) for _ in range(2))
    token = server.lock(KEY)
    calls = [loading.fetch(KEY), waiting.fetch(KEY)]
    server.await_waiter(KEY, 2)
    server.call("CACHE.UNLOCK", KEY, token)
    until(lambda: loading.asks or waiting.asks)
    load = (loading.asks or waiting.asks).pop()
    server.call("CACHE.INVALIDATE", KEY, "STALE", f"{HOUR}ms")
    for cache in (loading, waiting):
        cache.answer_all(lambda ask: ask.answer("new", **{"pass": True}))
    load.answer("old")
    assert "old" in [call.result() for call in calls]
    assert [cache.fetch(KEY).result() for cache in (loading, waiting)] == ["new", "new"]


@pytest.mark.parametrize(
    "client",
    [
        {"protocol": 2},
        {"protocol": 3},
        {"key_prefix": "shop:"},
        {"database": 3},
    ],
    ids=str,
)
def test_it_follows_the_options_of_the_client(connect, attach, server, client):
    cache = connect(server, client, local_size=100)
    node, stored = (
        attach(server.port, client.get("database", 0)),
        client.get("key_prefix", "") + KEY,
    )
    for value in ("old", "new"):
        node.call("SET", stored, value)
        until(lambda value=value: is_local(cache, node, KEY, value, stored))
