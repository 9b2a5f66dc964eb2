"""A hit and a miss beside redis-py's own GET and SETEX, on the server at STANDALONE_PORT.

One caller alternates between the contenders call by call, so that all meet the same machine.
"""

import asyncio
import inspect
import itertools
import json
import os
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

import redis
import redis.asyncio

from cacheguard import JSON, AsyncCache, Cache

HOST = "127.0.0.1"
PORT = int(os.environ["STANDALONE_PORT"])
CALLS = int(os.environ.get("CALLS", "5000"))
KEY = "product:42"
PAGE = [f"product:{number}" for number in range(50)]
COLD_KEYS = (f"cold:{number}" for number in itertools.count())
ROW = json.dumps({"id": 42, "name": "Blue lamp", "description": "x" * 150})


def no_query(*keys: Any) -> Any:
    raise AssertionError("a hit was expected")


async def compare(title: str, contenders: dict[str, Callable[[], Any]], is_async: bool) -> None:
    """Each is compared with the first."""
    times: dict[str, list[int]] = {name: [] for name in contenders}
    order = list(contenders.items())
    for _ in range(CALLS):
        random.shuffle(order)
        for name, call in order:
            began = time.perf_counter_ns()
            value = await call() if is_async else call()
            times[name].append(time.perf_counter_ns() - began)
            assert value and not inspect.isawaitable(value)
    medians = {name: statistics.median(samples) / 1000 for name, samples in times.items()}
    baseline = next(iter(medians.values()))
    for name, median in medians.items():
        print(f"  {title:<8} {name:<22} {median:6.1f} µs  {median / baseline:.3f}x", flush=True)


async def with_threads() -> None:
    with redis.Redis(host=HOST, port=PORT) as client, Cache(client) as cache:
        client.set(KEY, ROW, ex=3600)
        get: Callable[[str], Any] = client.get

        def by_hand(id: int) -> Any:
            return json.loads(get(f"product:{id}"))

        @cache.cached("product:{id}", 300, codec=JSON)
        def product(id: int) -> Any:
            return no_query()

        plain = {
            "GET": lambda: get(KEY),
            "fetch": lambda: cache.fetch(KEY, 300, no_query),
            "fetch with tags=": lambda: cache.fetch(KEY, 300, no_query, tags=["lamps"]),
        }
        await compare("threads", plain, False)
        decoding = {"GET and json.loads": lambda: by_hand(42), "decorator": lambda: product(42)}
        await compare("threads", decoding, False)
        client.mset(dict.fromkeys(PAGE, ROW))
        page = {
            "MGET of 50": lambda: client.mget(PAGE),
            "fetch_many": lambda: cache.fetch_many(PAGE, 300, no_query),
        }
        await compare("threads", page, False)

        def cache_aside() -> Any:
            key = next(COLD_KEYS)
            return get(key) or client.set(key, ROW, ex=10)

        def miss() -> Any:
            return cache.fetch(next(COLD_KEYS), 10, lambda: ROW)

        await compare("threads", {"GET and SETEX": cache_aside, "a miss": miss}, False)
        with Cache(client, local_size=100) as local:
            plain = {"GET": plain["GET"], "local copy": lambda: local.fetch(KEY, 300, no_query)}
            await compare("threads", plain, False)


async def with_asyncio() -> None:
    async with redis.asyncio.Redis(host=HOST, port=PORT) as client, AsyncCache(client) as cache:
        get: Callable[[str], Any] = client.get

        async def by_hand(id: int) -> Any:
            return json.loads(await get(f"product:{id}"))

        @cache.cached("product:{id}", 300, codec=JSON)
        async def product(id: int) -> Any:
            return no_query()

        plain = {
            "GET": lambda: get(KEY),
            "fetch": lambda: cache.fetch(KEY, 300, no_query),
            "fetch with tags=": lambda: cache.fetch(KEY, 300, no_query, tags=["lamps"]),
        }
        await compare("asyncio", plain, True)
        decoding = {"GET and json.loads": lambda: by_hand(42), "decorator": lambda: product(42)}
        await compare("asyncio", decoding, True)
        page = {
            "MGET of 50": lambda: client.mget(PAGE),
            "fetch_many": lambda: cache.fetch_many(PAGE, 300, no_query),
        }
        await compare("asyncio", page, True)

        async def query() -> str:
            return ROW

        async def cache_aside() -> Any:
            key = next(COLD_KEYS)
            return await get(key) or await client.set(key, ROW, ex=10)

        def miss() -> Any:
            return cache.fetch(next(COLD_KEYS), 10, query)

        await compare("asyncio", {"GET and SETEX": cache_aside, "a miss": miss}, True)
        async with AsyncCache(client, local_size=100) as local:
            plain = {"GET": plain["GET"], "local copy": lambda: local.fetch(KEY, 300, no_query)}
            await compare("asyncio", plain, True)


if __name__ == "__main__":
    print(f"  redis-py {redis.__version__}, {len(ROW)} bytes, the median of {CALLS} calls each")
    asyncio.run(with_threads())
    asyncio.run(with_asyncio())
