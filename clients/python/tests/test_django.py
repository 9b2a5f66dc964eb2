import asyncio
from concurrent.futures import ThreadPoolExecutor

import django
import pytest
from django.conf import settings
from django.core.cache import caches
from django.db import OperationalError, transaction
from django.http import Http404

from cacheguard import Loaded, ShedError
from servers import HOST, PATIENCE, until

VALUES = [7, -(2**62), True, None, "7", b"\xff", {"name": "Lamp"}, 1.5]
BLOCKING = {"pool_class": "redis.BlockingConnectionPool", "max_connections": 1, "timeout": 0.001}


@pytest.fixture(scope="module", autouse=True)
def project(port):
    shared = {"LOCATION": f"redis://{HOST}:{port}/3", "KEY_PREFIX": "shop", "TIMEOUT": 600}
    ours = {"BACKEND": "cacheguard.django.CacheguardCache", **shared}
    settings.configure(
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
        CACHES={
            "default": ours | {"CACHEGUARD": {"max_wait": PATIENCE}},
            "stale": ours | {"CACHEGUARD": {"stale": 600, "fallback": lambda key, _: key}},
            "small": ours | {"OPTIONS": {"max_connections": 1}},
            "blocking": ours | {"OPTIONS": BLOCKING},
            "stock": {"BACKEND": "django.core.cache.backends.redis.RedisCache", **shared},
        },
    )
    django.setup()


@pytest.fixture
def cache():
    return caches["default"]


@pytest.fixture
def ttl(key):
    stock = caches["stock"]
    return lambda: stock._cache.get_client().ttl(stock.make_key(key))


def no_query():
    pytest.fail("the database was queried")


def raising(error):
    def query():
        raise error

    return query


@pytest.mark.parametrize("value", VALUES, ids=repr)
def test_each_backend_reads_what_the_other_stored(cache, key, value):
    stock = caches["stock"]
    stock.set(key, value)
    read = [cache.get(key, "no"), cache.get_or_set(key, no_query), cache.get_many([key])[key]]
    read += [cache.get_or_set(key + "+", lambda: value), stock.get(key + "+", "no")]
    assert [(type(it), it) for it in read] == [(type(value), value)] * 5


@pytest.mark.parametrize("state", ["missing", "locked", "string", "entry"])
@pytest.mark.parametrize(
    "call",
    [
        lambda cache, key: cache.get(key, "no"),
        lambda cache, key: list(cache.get_many([key, key + "+"]).values()),
        lambda cache, key: key in cache,
        lambda cache, key: cache.add(key, 1),
        lambda cache, key: cache.add(key, 1, 0),
        lambda cache, key: cache.set(key, 1),
        lambda cache, key: cache.set_many({key: 1}),
        lambda cache, key: cache.touch(key, 7200),
        lambda cache, key: cache.touch(key, None),
        lambda cache, key: cache.touch(key, 0),
        lambda cache, key: cache.incr(key, 2),
        lambda cache, key: cache.decr(key),
        lambda cache, key: cache.incr_version(key),
        lambda cache, key: cache.delete_many([key]),
        lambda cache, key: cache.get_or_set(key, 1, timeout=0),
    ],
)
def test_every_call_answers_as_djangos_own_backend_does(cache, key, ttl, state, call):
    def observe(backend):
        try:
            result = call(backend, key)
        except ValueError:
            result = ValueError
        value = backend.get(key)
        return result, value, value and round(ttl() / 600)

    stock = caches["stock"]
    if state in ("string", "entry"):
        stock.set(key, 41)
    expected = observe(stock)
    stock.delete(key)
    if state == "locked":
        stock._cache.get_client().execute_command("CACHE.GETLOCK", stock.make_key(key))
    elif state != "missing":
        cache.get_or_set(key, 41, stale=1 if state == "entry" else 0)
    assert observe(cache) == expected


def test_get_or_set_keeps_djangos_timeouts(cache, key, ttl):
    cache.get_or_set(key, 1, 3600)
    assert 3500 < ttl() <= 3600
    cache.delete(key)
    cache.get_or_set(key, 1, None)
    assert ttl() > 9 * 365 * 86400
    cache.delete(key)
    cache.get_or_set(key, 1, 2**31 - 1)
    assert ttl() > 9 * 365 * 86400


@pytest.mark.parametrize("alias", ["small", "blocking"])
@pytest.mark.parametrize(
    ("call", "left"),
    [
        (lambda cache, key: cache.set(key, 1), 1),
        (lambda cache, key: cache.add(key, 1), 1),
        (lambda cache, key: cache.set_many({key: 1}), 1),
        (lambda cache, key: cache.get_or_set(key, 1), 1),
        (lambda cache, key: cache.clear(), None),
    ],
)
def test_a_call_queues_when_the_pool_of_the_process_is_full(monkeypatch, key, alias, call, left):
    pool = caches[alias]._cache.get_client().connection_pool
    borrow = pool.get_connection
    taken = [borrow()]

    def give_back_after_one_refusal():
        try:
            return borrow()
        finally:
            if taken:
                pool.release(taken.pop())

    monkeypatch.setattr(pool, "get_connection", lambda *_, **__: give_back_after_one_refusal())
    call(caches[alias], key)
    assert (taken, caches[alias].get(key)) == ([], left)


def test_threads_share_one_load_though_each_has_its_own_backend(server, key):
    queries = []

    def query():
        queries.append(1)
        until(lambda: server.info("cache")["cache_waiters"] == 1)
        return ["row"]

    with ThreadPoolExecutor(30) as threads:
        rows = list(threads.map(lambda _: caches["default"].get_or_set(key, query), range(30)))
    assert (rows, queries) == ([["row"]] * 30, [1])


def test_a_row_read_before_a_delete_is_not_stored(cache, key):
    assert cache.get_or_set(key, lambda: [cache.delete(key), "old"][1]) == "old"
    assert key not in cache


@pytest.mark.parametrize(
    "invalidate",
    [
        lambda cache, key: cache.delete(key),
        lambda cache, key: cache.delete_many([key]),
        lambda cache, key: cache.clear(),
        lambda cache, key: cache.invalidate(key, stale=60),
        lambda cache, key: cache.invalidate_tag(key),
    ],
)
def test_an_invalidation_in_a_transaction_happens_again_on_commit(cache, key, invalidate):
    def cache_the_old_row():
        assert cache.get_or_set(key, Loaded("old", tags=[key])) == "old"
        assert key in cache

    cache_the_old_row()
    with transaction.atomic():
        invalidate(cache, key)
        assert key not in cache
        cache_the_old_row()
    assert key not in cache


def test_touching_a_tagged_key_does_not_free_it_from_its_tag(cache, key):
    cache.get_or_set(key, "old", tags=[key])
    cache.touch(key)
    cache.invalidate_tag(key)
    assert key not in cache


def test_only_a_failure_of_the_database_sheds(cache, key):
    with pytest.raises(Http404):
        cache.get_or_set(key, raising(Http404()))
    with pytest.raises(OperationalError):
        cache.get_or_set(key, raising(OperationalError()), backoff=600)
    with pytest.raises(ShedError):
        cache.get_or_set(key, no_query)
    assert caches["stale"].get_or_set(key, no_query) == key


def test_a_stale_value_is_only_for_get_or_set(key):
    cache = caches["stale"]
    cache.get_or_set(key, "old")
    cache.invalidate(key, stale=600)
    assert (cache.get(key), cache.get_many([key]), key in cache) == (None, {}, False)
    assert cache.get_or_set(key, raising(OperationalError())) == "old"


def test_aget_or_set_is_guarded_and_awaits_a_coroutine(cache, key):
    async def query():
        await cache.adelete(key)
        return "old"

    async def main():
        assert await cache.aget_or_set(key, query) == "old"
        assert await cache.aget_or_set(key, lambda: query()) == "old"
        assert await cache.aget_or_set(key, lambda: "new") == "new"
        assert await cache.aget(key) == "new"

    asyncio.run(main())
