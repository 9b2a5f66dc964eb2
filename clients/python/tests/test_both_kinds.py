"""Rules that the suite's driver cannot reach, on `Cache` and on `AsyncCache`."""

import asyncio
import contextlib
import inspect
import socket

import pytest
import redis
import redis.asyncio
from redis.backoff import NoBackoff
from test_transactions import inside

import servers
from cacheguard import AsyncCache, Cache, transaction
from cacheguard._rules.transactions import Transaction
from servers import HOST, until


async def done(result):
    return await result if inspect.isawaitable(result) else result


@pytest.fixture(params=[Cache, AsyncCache])
def run(request, port):
    """Runs a scenario, which gets a function that opens a cache of one kind."""
    kind = request.param
    module = redis if kind is Cache else redis.asyncio

    async def main(scenario):
        async with contextlib.AsyncExitStack() as stack:
            enter = stack.enter_context if kind is Cache else stack.enter_async_context

            async def opened(port=port, socket_timeout=None, **options):
                retry = module.retry.Retry(NoBackoff(), 0)
                client = module.Redis(
                    host=HOST, port=port, socket_timeout=socket_timeout, retry=retry
                )
                await done(enter(client))
                return await done(enter(kind(client, ttl=600, **options)))

            await scenario(opened)

    return lambda scenario: asyncio.run(main(scenario))


def test_a_server_that_refuses_writes_serves_nothing_from_before_a_crash(run, tmp_path):
    with servers.standalone(f'dir "{tmp_path}"') as port, redis.Redis(HOST, port) as server:
        server.set("changed", "old", ex=600)
        server.save()
        server.delete("changed")

    async def scenario(opened):
        cache = await opened(port, stale=600, direct_loads=1)
        await done(cache.put("since", b"stale"))
        await done(cache.invalidate("since", stale=600))
        server.config_set("min-replicas-to-write", 1)
        assert await done(cache.fetch("changed", lambda: b"new")) == b"new"
        assert await done(cache.fetch("since", lambda: b"new")) == b"stale"
        rows = cache.fetch_many(["changed", "since"], lambda keys: dict.fromkeys(keys, b"new"))
        assert await done(rows) == {"changed": b"new", "since": b"stale"}

    with servers.standalone(f'dir "{tmp_path}"') as port, redis.Redis(HOST, port) as server:
        until(lambda: not server.info("persistence")["loading"])
        assert server.get("changed") == b"old"
        run(scenario)


def test_a_second_invalidation_keeps_the_floor_and_the_repeat_of_the_first(run, server, key):
    async def scenario(opened):
        cache = await opened()
        async with transaction():
            await done(cache.invalidate(key, version=7, hold=600, again=600))
            await done(cache.invalidate(key))

    run(scenario)
    fields = server.execute_command("CACHE.INSPECT", key) or {}
    assert (fields.get(b"floor"), fields.get(b"repeats")) == (b"7", 1)


def test_a_put_that_another_cache_has_overtaken_is_not_sent(run, server, key):
    async def scenario(opened):
        cache, other = await opened(), await opened()
        async with transaction():
            await done(cache.put(key, b"overtaken"))
            await done(other.invalidate(key))

    server.config_resetstat()
    run(scenario)
    assert "cmdstat_cache.setjitter" not in map(str.lower, server.info("commandstats"))


def test_a_key_that_another_cache_has_changed_is_no_hit(run, server, key):
    async def scenario(opened):
        cache, other = await opened(), await opened()
        with inside(writer := Transaction(wait=lambda work: work.close())):
            await done(other.invalidate(key))
            assert await done(cache.fetch(key, lambda: b"new")) == b"new"
            assert await done(cache.fetch_many([key], lambda _: {})) == {key: None}
        await writer.end_from_a_task(committed=True)

    server.set(key, "old")
    run(scenario)


def test_caches_of_a_silent_server_share_its_timeouts(run, server, key):
    events = []

    async def scenario(opened):
        first = await opened()
        caches = [await opened(port, 0.05, on_event=events.append) for _ in range(3)]
        async with transaction():
            await done(first.put(key, b"row"))
            for cache in caches:
                await done(cache.invalidate("row"))
        assert [it.kind for it in events] == ["error", "error"]  # One OPEN and one CLOSE.
        assert server.get(key) == b"row"
        for cache in caches:
            assert cache._engine().outbox.blocks(b"row")
            await cache._engine().outbox.drain(0, close=True)

    with socket.create_server((HOST, 0)) as silent:
        port = silent.getsockname()[1]
        run(scenario)


@pytest.mark.parametrize("error", [PermissionError, ConnectionError])
@pytest.mark.parametrize("call", ["fetch", "fetch_many"])
def test_a_result_built_from_an_inner_error_is_not_stored(run, key, call, error):
    def refuse(*_):
        raise error

    async def scenario(opened):
        cache = await opened(uncached_errors=(PermissionError,))
        inner = f"{key}+" if call == "fetch" else [f"{key}+"]

        def page():
            with contextlib.suppress(error):
                getattr(cache, call)(inner, refuse)
            return b"a part"

        async def async_page():
            with contextlib.suppress(error):
                await getattr(cache, call)(inner, refuse)
            return b"a part"

        loader = page if isinstance(cache, Cache) else async_page
        assert await done(cache.fetch(key, loader)) == b"a part"
        assert await done(cache.fetch(key, lambda: b"the whole")) == b"the whole"

    run(scenario)


def test_a_counter_is_not_seeded_from_a_row_that_its_transaction_has_changed(run, server, key):
    async def scenario(opened):
        cache = await opened()
        queue = cache.queue(f"{key}queue")
        with inside(writer := Transaction(wait=lambda work: work.close())):
            await done(cache.invalidate(key))
            with pytest.raises(RuntimeError, match="after the commit"):
                await done(queue.increment(key, seed=lambda: 1000))
        await writer.end_from_a_task(committed=False)
        assert await done(queue.increment(key, seed=lambda: 41)) == 42

    run(scenario)
