"""Hits and misses beside redis-py's own GET and SETEX, on the server at STANDALONE_PORT.

The contenders take turns, so that all meet the same machine. The floor is the two commands of a
miss, sent by redis-py with no library.
"""

import asyncio
import inspect
import itertools
import json
import os
import random
import statistics
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import redis
import redis.asyncio

from cacheguard import JSON, AsyncCache, Cache

HOST = "127.0.0.1"
PORT = int(os.environ["STANDALONE_PORT"])
CALLS = int(os.environ.get("CALLS", "5000"))
CALLERS = 16
BLOCKS = 15
PAGE = [f"product:{number}" for number in range(1000)]
KEY = PAGE[42]
COLD_KEYS = map("cold:{}".format, itertools.count())
ROW = json.dumps({"id": 42, "name": "Blue lamp", "description": "x" * 150}).encode()
DETAILS = ("WITHTTL", "WITHVERSION")

Contenders = dict[str, Callable[[], Any]]
Read = Callable[[str], Any]


def no_query(*keys: Any) -> Any:
    raise AssertionError("a hit was expected")


def report(style: str, samples: dict[str, list[float]], unit: str) -> None:
    """Each is compared with the first, turn by turn."""
    baseline = next(iter(samples.values()))
    for name, figures in samples.items():
        ratio = statistics.median(it / base for it, base in zip(figures, baseline, strict=True))
        print(f"  {style:<8} {name:<26} {statistics.median(figures):8.1f} {unit:<7} {ratio:.3f}x")


async def latency(style: str, contenders: Contenders) -> None:
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    order, is_async = list(contenders.items()), style == "asyncio"
    for _ in range(CALLS):
        random.shuffle(order)
        for name, call in order:
            began = time.perf_counter()
            value = await call() if is_async else call()
            samples[name].append((time.perf_counter() - began) * 1e6)
            assert value and not inspect.isawaitable(value)
    report(style, samples, "µs")


async def throughput(
    style: str, contenders: dict[str, Read], run: Callable[[Read, list[list[str]]], Awaitable[Any]]
) -> None:
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    each = CALLS // 50
    for _ in range(BLOCKS):
        for name, read in contenders.items():
            keys = [
                [random.choice([random.choice(PAGE), next(COLD_KEYS)]) for _ in range(each)]
                for _ in range(CALLERS)
            ]
            began = time.perf_counter()
            await run(read, keys)
            samples[name].append(CALLERS * each / (time.perf_counter() - began))
    report(style, samples, "calls/s")


async def measure(
    style: str,
    client: Any,
    new_cache: Callable[..., Any],
    decoding: Contenders,
    reading: tuple[Read, Read, Callable[[], Any]],
    run: Callable[[Read, list[list[str]]], Awaitable[Any]],
) -> None:
    """`reading` is cache-aside by hand, the floor, and a loader."""
    cache, local, page = new_cache(), new_cache(local_size=100), PAGE[:50]
    by_hand, floor, query = reading
    hits = {
        "GET": lambda: client.get(KEY),
        "a hit": lambda: cache.fetch(KEY, 300, no_query),
        "a hit with tags=": lambda: cache.fetch(KEY, 300, no_query, tags=["lamps"]),
    }
    batches = {
        "MGET of 50": lambda: client.mget(page),
        "fetch_many": lambda: cache.fetch_many(page, 300, no_query),
    }
    copies = {"GET": hits["GET"], "a local copy": lambda: local.fetch(KEY, 300, no_query)}
    misses = {
        "GET and SETEX": lambda: by_hand(next(COLD_KEYS)),
        "the floor": lambda: floor(next(COLD_KEYS)),
        "a miss and its fill": lambda: cache.fetch(next(COLD_KEYS), 60, query),
    }
    for contenders in (hits, decoding, batches, copies, misses):
        await latency(style, contenders)
    mixed = {
        "GET and SETEX": by_hand,
        "the floor": floor,
        f"50% hits, {CALLERS} callers": lambda key: cache.fetch(key, 60, query),
    }
    await throughput(style, mixed, run)
    for it in (cache, local):
        await it.aclose() if style == "asyncio" else it.close()


async def with_threads() -> None:
    client: Any = redis.Redis(host=HOST, port=PORT)
    client.mset(dict.fromkeys(PAGE, ROW))

    @Cache(client).cached("product:{id}", 300, codec=JSON)
    def product(id: int) -> Any:
        return no_query()

    def decoded(id: int) -> Any:
        return json.loads(client.get(f"product:{id}"))

    def by_hand(key: str) -> Any:
        return client.get(key) or client.set(key, ROW, ex=60)

    def floor(key: str) -> Any:
        _, value, token, *_ = client.execute_command("CACHE.GETLOCK", key, *DETAILS)
        return value or client.execute_command("CACHE.SETJITTER", key, ROW, 60, "TOKEN", token)

    async def run(read: Read, shares: list[list[str]]) -> None:
        list(threads.map(lambda keys: [read(key) for key in keys], shares))

    decoding = {"GET and json.loads": lambda: decoded(42), "the decorator": lambda: product(42)}
    with client, ThreadPoolExecutor(CALLERS) as threads:
        new_cache = partial(Cache, client)
        await measure("threads", client, new_cache, decoding, (by_hand, floor, lambda: ROW), run)


async def with_asyncio() -> None:
    client: Any = redis.asyncio.Redis(host=HOST, port=PORT)

    @AsyncCache(client).cached("product:{id}", 300, codec=JSON)
    async def product(id: int) -> Any:
        return no_query()

    async def decoded(id: int) -> Any:
        return json.loads(await client.get(f"product:{id}"))

    async def query() -> bytes:
        return ROW

    async def by_hand(key: str) -> Any:
        return await client.get(key) or await client.set(key, await query(), ex=60)

    async def floor(key: str) -> Any:
        send = client.execute_command
        _, value, token, *_ = await send("CACHE.GETLOCK", key, *DETAILS)
        return value or await send("CACHE.SETJITTER", key, await query(), 60, "TOKEN", token)

    async def run(read: Read, shares: list[list[str]]) -> None:
        async def caller(keys: list[str]) -> None:
            for key in keys:
                await read(key)

        await asyncio.gather(*map(caller, shares))

    decoding = {"GET and json.loads": lambda: decoded(42), "the decorator": lambda: product(42)}
    async with client:
        new_cache = partial(AsyncCache, client)
        await measure("asyncio", client, new_cache, decoding, (by_hand, floor, query), run)


async def with_django() -> None:
    """It comes last: once Django is imported, every miss looks for its transactions."""
    from django.conf import settings
    from django.core.cache.backends.redis import RedisCache

    from cacheguard.django import CacheguardCache

    settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3"}})
    url = f"redis://{HOST}:{PORT}"
    stock, ours, row = RedisCache(url, {}), CacheguardCache(url, {}), json.loads(ROW)
    stock.set(KEY, row)
    hits = {"RedisCache.get": lambda: stock.get(KEY), "get": lambda: ours.get(KEY)}
    hits["get_or_set, a hit"] = lambda: ours.get_or_set(KEY, no_query)
    await latency("Django", hits)
    misses = {
        "RedisCache.get_or_set": lambda: stock.get_or_set(next(COLD_KEYS), lambda: row),
        "get_or_set, a miss": lambda: ours.get_or_set(next(COLD_KEYS), lambda: row),
    }
    await latency("Django", misses)


if __name__ == "__main__":
    print(f"  redis-py {redis.__version__}, {len(ROW)} bytes, the median of {CALLS} calls each")
    asyncio.run(with_threads())
    asyncio.run(with_asyncio())
    asyncio.run(with_django())
