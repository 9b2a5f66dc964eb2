"""A mistake is an error that names its cause, and never a cache that silently does not cache."""

import re

import pytest

import servers
from harness.stories import KEY
from servers import until


def refusal(new_cache, node, options, client=None):
    """The message of the error from opening a cache or, failing that, from its first call."""
    cache = new_cache()
    cache.answer_all(lambda ask: ask.answer("Lamp"))
    call = cache.open(node.client | (client or {}), **options)
    if not call.outcome().get("error"):
        call = cache.fetch(KEY)
    return call.error()["message"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ttl_ms": -1000}, "ttl"),
        ({"ttl_ms": 4000 * 86_400_000}, "ttl"),
        ({"null_ttl_ms": -1000}, "null.?ttl"),
        ({"jitter_ms": -1000}, "jitter"),
        ({"stale_ms": -1000}, "stale"),
        ({"early_ms": -1000}, "early"),
        ({"max_wait_ms": -1000}, "max.?wait"),
        ({"max_load_ms": -1000}, "max.?load"),
        ({"tags": [""]}, "tag"),
        ({"tags": ["x" * 513]}, "tag"),
        ({"tags": [str(number) for number in range(1001)]}, "tag"),
        ({"version": "-1"}, "version"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_option_is_refused_before_anything_is_loaded(cache, server, options, cause):
    cache.answer_all(lambda ask: ask.answer("Lamp"))
    assert re.search(cause, cache.fetch(KEY, **options).error()["message"], re.IGNORECASE)
    assert (cache.ask_count, server.call("DBSIZE")) == (0, 0)


def test_a_bad_option_of_a_cache_is_refused(new_cache, server):
    assert "ttl" in refusal(new_cache, server, {"ttl_ms": -1000}).lower()


@pytest.mark.parametrize("bad", [{"tags": [""]}, {"version": "-1"}], ids=str)
def test_a_bad_tag_or_version_from_the_loader_is_an_error(cache, server, bad):
    call = cache.fetch(KEY)
    call.asked().answer("Lamp", **bad)
    assert re.search("tag|version", call.error()["message"], re.IGNORECASE)
    until(lambda: not server.inspect(KEY).get("lock-ms"))


@pytest.mark.parametrize("options", [{}, {"direct_loads": 5}], ids=["raise", "load directly"])
class TestWhateverIsDoneWhenRedisFails:
    def test_a_server_without_the_module(self, new_cache, stack, attach, options):
        node = attach(stack.enter_context(servers.standalone(module=False)))
        assert "module" in refusal(new_cache, node, options).lower()

    def test_a_module_that_is_too_old(self, new_cache, proxy, options):
        proxy.rewrite = lambda request: re.sub(rb"(?i)cache\.fresh", b"cache.later", request)
        assert re.search(r"\d\.\d\.\d", refusal(new_cache, proxy, options))

    def test_a_key_of_a_foreign_type(self, new_cache, server, options):
        server.call("RPUSH", KEY, "item")
        assert "WRONGTYPE" in refusal(new_cache, server, options)

    def test_a_user_who_may_not_read_hits(self, new_cache, server, options):
        rules = ["reset", "on", ">secret", "~*", "+@all", "-cache.fresh"]
        server.call("ACL", "SETUSER", "locker", *rules)
        client = {"username": "locker", "password": "secret"}
        assert re.search("NOPERM|permission", refusal(new_cache, server, options, client=client))

    def test_a_user_who_may_not_lock(self, new_cache, server, options):
        server.call("ACL", "SETUSER", "reader", "reset", "on", ">secret", "%R~*", "+@all")
        client = {"username": "reader", "password": "secret"}
        assert re.search("NOPERM|permission", refusal(new_cache, server, options, client=client))


def test_a_user_who_may_lock_but_not_fill_is_told(connect, server):
    rules = ["reset", "on", ">secret", "~*", "+@all", "-cache.setjitter"]
    server.call("ACL", "SETUSER", "unfilling", *rules)
    cache = connect(server, {"username": "unfilling", "password": "secret"})
    logged = len(cache.driver.log)
    call = cache.fetch(KEY)
    call.asked().answer("Lamp")
    until(lambda: re.search("NOPERM|permission", f"{call.outcome()}{cache.driver.log[logged:]}"))
    until(lambda: not server.inspect(KEY).get("lock-ms"))
