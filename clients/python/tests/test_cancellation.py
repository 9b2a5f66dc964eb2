"""A task can be cancelled at any await, and a greenlet killed at any switch."""

import asyncio
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest
import redis.asyncio

from cacheguard import AsyncCache, Cache
from servers import HOST, PATIENCE


async def turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


async def load(keys=None):
    await turns(2)
    return dict.fromkeys(keys, b"row") if keys else b"row"


@pytest.mark.parametrize("is_batch", [False, True])
@pytest.mark.parametrize("is_repeated", [False, True])
def test_a_call_that_is_cancelled_at_any_step_leaves_no_lock(port, key, is_batch, is_repeated):
    """Locks last ten minutes here, so the other caller would be shed behind a lost one."""

    async def cancel_after(cache, steps):
        name = f"{key}:{steps}"
        call = cache.fetch_many([name, name + "+"], load) if is_batch else cache.fetch(name, load)
        first, other = asyncio.create_task(call), asyncio.create_task(cache.fetch(name, load))
        await turns(steps)
        while first.cancel() and is_repeated:
            await turns(1)
        await asyncio.wait([first])
        assert await other == await cache.fetch(name + "+", load) == b"row"
        return first.cancelled()

    async def main():
        async with redis.asyncio.Redis(host=HOST, port=port) as client:
            async with AsyncCache(
                client, ttl=60, max_wait=PATIENCE, shed_at_max_wait=True
            ) as cache:
                for steps in itertools.count(1):
                    if not await cancel_after(cache, steps) and steps > 50:
                        break
            assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


def test_a_call_that_is_interrupted_leaves_its_reply_to_nobody(port, server, key):
    interruptions = []

    class Distant(redis.Connection):
        def can_read(self, timeout=0):
            return False  # The pool cannot see a reply that is still on its way.

        def read_response(self, *arguments, **options):
            if interruptions:
                raise interruptions.pop()
            return super().read_response(*arguments, **options)

    server.mset({key: "first", key + "+": "second"})
    pool = redis.ConnectionPool(connection_class=Distant, host=HOST, port=port)
    with Cache(redis.Redis(connection_pool=pool), ttl=60) as cache:
        assert cache.fetch(key, bytes) == b"first"
        interruptions.append(KeyboardInterrupt())
        with pytest.raises(KeyboardInterrupt):
            cache.fetch(key, bytes)
        assert cache.fetch(key + "+", bytes) == b"second"


def test_a_task_that_is_interrupted_leaves_its_reply_to_nobody(port, server, key):
    interruptions = []

    class Distant(redis.asyncio.Connection):
        async def can_read(self, timeout=0):
            return False

        can_read_destructive = can_read

        async def read_response(self, *arguments, **options):
            if interruptions:
                raise interruptions.pop()
            return await super().read_response(*arguments, **options)

    async def load():
        return b"loaded"

    async def main():
        pool = redis.asyncio.ConnectionPool(connection_class=Distant, host=HOST, port=port)
        async with (
            redis.asyncio.Redis.from_pool(pool) as client,
            AsyncCache(client, ttl=60) as cache,
        ):
            assert await cache.fetch(key, load) == b"first"
            interruptions.append(KeyboardInterrupt())
            with pytest.raises(KeyboardInterrupt):
                await cache.fetch(key, load)
            assert await cache.fetch(key + "+", load) == b"second"

    server.mset({key: "first", key + "+": "second"})
    asyncio.run(main())


def test_a_greenlet_that_is_killed_at_any_switch_leaves_no_lock(port, key):
    program = Path(__file__).parent / "apps" / "killed_greenlets.py"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, program, str(port), key], env=environment, check=True)
