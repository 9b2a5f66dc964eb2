"""Loaders that fetch. With `max_wait=0`, a call that would wait for itself is shed instead."""

import asyncio

import pytest
import redis
import redis.asyncio
from redis.backoff import NoBackoff
from redis.retry import Retry

from cacheguard import JSON, AsyncCache, Cache, Uncached
from servers import HOST

OPTIONS = {"codec": JSON, "ttl": 60, "max_wait": 0}


@pytest.fixture
def cache(server, key):
    with Cache(server, prefix=key, **OPTIONS) as cache:
        yield cache


def no_query(*_):
    pytest.fail("the database was queried")


def test_a_loader_fetches_its_own_key(cache):
    assert cache.fetch("a", lambda: cache.fetch("a", lambda: 1) + 1) == 2
    assert cache.fetch("a", no_query) == 2


def test_a_refresh_does_not_store_the_stale_value_again(cache):
    def fetch(row):
        return cache.fetch("a", lambda: cache.fetch("a", lambda: row, stale=60), stale=60)

    fetch("old")
    cache.invalidate("a", stale=60)
    assert fetch("new") == "new"


def test_a_batch_loads_through_a_cached_function_and_keeps_its_tags(cache):
    one = cache.cached("{key}", tags=["tag:{key}"])(lambda key: key.upper())
    rows = cache.fetch_many(["a", "b"], lambda keys: {key: one(key) for key in keys})
    assert rows == {"a": "A", "b": "B"}
    cache.invalidate_tag("tag:a")
    assert cache.fetch_many(["a", "b"], lambda _: {"a": "new"}) == {"a": "new", "b": "B"}


def test_a_loader_fetches_a_batch_that_has_its_own_key(cache):
    def load():
        return cache.fetch_many(["a", "b"], lambda keys: {key: key.upper() for key in keys})["a"]

    assert cache.fetch("a", load) == "A"
    assert cache.fetch_many(["a", "b"], no_query) == {"a": "A", "b": "B"}


def test_an_inner_result_that_is_not_to_be_cached_is_not_cached_by_the_outer(cache):
    assert cache.fetch("a", lambda: cache.fetch("a", lambda: Uncached("mine"))) == "mine"
    assert cache.fetch("a", lambda: "yours") == "yours"


@pytest.mark.parametrize("inner", ["a", "b"])
def test_a_direct_load_lends_its_slot_to_the_fetches_of_its_loader(tmp_path, inner):
    down = redis.Redis(unix_socket_path=str(tmp_path / "none"), retry=Retry(NoBackoff(), 0))
    with Cache(down, direct_loads=1, **OPTIONS) as cache:
        assert cache.fetch("a", lambda: cache.fetch(inner, lambda: 1)) == 1
        assert cache.fetch("a", lambda: cache.fetch_many([inner], lambda _: {})) == {inner: None}


def test_a_task_is_inside_the_load_that_started_it_only_until_that_ends(port, key):
    async def main():
        ended, tasks = asyncio.Event(), []

        async def later():
            await ended.wait()
            await cache.fetch(key, lambda: "new")

        async def load():
            tasks.append(asyncio.create_task(later()))
            return await asyncio.create_task(cache.fetch(key, lambda: "old"))

        async with (
            redis.asyncio.Redis(host=HOST, port=port) as client,
            AsyncCache(client, **OPTIONS) as cache,
        ):
            assert await cache.fetch(key, load) == "old"
            await cache.invalidate(key)
            ended.set()
            await tasks[0]
            assert await cache.fetch(key, no_query) == "new"

    asyncio.run(main())
