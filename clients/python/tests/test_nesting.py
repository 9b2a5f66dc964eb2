"""Loaders that fetch. A call that would wait for itself is shed instead."""

import asyncio

import pytest
import redis
import redis.asyncio
from redis.backoff import NoBackoff
from redis.retry import Retry

from cacheguard import JSON, AsyncCache, Cache, OwnKeyError, Uncached
from servers import HOST

OPTIONS = {"codec": JSON, "ttl": 60, "max_wait": 0.5, "shed_at_max_wait": True}


@pytest.fixture
def cache(server, key):
    with Cache(server, prefix=key, **OPTIONS) as cache:
        yield cache


def no_query(*_):
    pytest.fail("the database was queried")


def test_a_batch_and_a_fetch_refuse_each_others_keys(cache):
    with pytest.raises(OwnKeyError, match="'b'"):
        cache.fetch_many(["a", "b"], lambda _: cache.fetch("b", no_query))
    with pytest.raises(OwnKeyError, match="'a'"):
        cache.fetch("a", lambda: cache.fetch_many(["b", "a"], no_query))


def test_an_early_refresh_is_not_given_the_value_that_it_is_to_replace(cache):
    cache.put("a", "old")
    with pytest.raises(OwnKeyError):
        cache.fetch("a", lambda: cache.fetch("a", no_query), early=3600)


def test_an_uncached_result_of_another_cache_is_not_cached_by_the_outer(cache, server, key):
    with Cache(server, prefix=key, **OPTIONS) as other:
        assert cache.fetch("a", lambda: other.fetch("b", lambda: Uncached("mine"))) == "mine"
    assert cache.fetch("a", lambda: "yours") == "yours"


def test_a_direct_load_lends_its_slot_to_the_fetches_of_its_loader(tmp_path):
    down = redis.Redis(unix_socket_path=str(tmp_path / "none"), retry=Retry(NoBackoff(), 0))
    with Cache(down, direct_loads=1, **OPTIONS) as cache:
        assert cache.fetch("a", lambda: cache.fetch("b", lambda: 1)) == 1
        assert cache.fetch("a", lambda: cache.fetch_many(["b"], lambda _: {})) == {"b": None}


def test_a_task_is_inside_the_load_that_started_it_only_until_that_ends(port, key):
    async def main():
        ended, tasks = asyncio.Event(), []

        async def later():
            await ended.wait()
            await cache.fetch(key, lambda: "new")

        async def load():
            tasks.append(asyncio.create_task(later()))
            with pytest.raises(OwnKeyError):
                await asyncio.create_task(cache.fetch(key, no_query))
            return "old"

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
