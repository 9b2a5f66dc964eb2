"""Workloads that count loads and commands, for a library and for cache-aside on its client.

The suite plays the database. Latencies include the pipe to the driver.
"""

import contextlib
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from harness.calls import Ask, Cache
from harness.deployment import Node
from harness.driver import Driver
from harness.stories import KEY, found, products

LOAD = 0.2  # Seconds that a query takes.


@dataclass
class Result:
    library: str
    plain: str
    target: str
    is_met: bool


class Application:
    """Processes that read rows through their caches, and the queries that they make."""

    def __init__(self, caches: list[Cache]) -> None:
        self.caches = caches
        self.queries: list[int] = []  # The number of rows in each.
        for cache in caches:
            cache.answer_all(self._load)

    def _load(self, ask: Ask) -> None:
        keys = ask["keys"] or [KEY]
        self.queries.append(len(keys))
        answer = {"value": "row", "rows": {key: {"value": "row"} for key in keys}}
        threading.Timer(LOAD, ask.answer, kwargs=answer).start()

    def fetch(self, cache: Cache, key: str) -> bool:
        """Whether the caller got its row."""
        return not cache.fetch(key).outcome().get("error")

    def cache_aside(self, cache: Cache, key: str) -> bool:
        if cache.do("get", key=key) is None:
            self.queries.append(1)
            time.sleep(LOAD)
            cache.do("setex", key=key, value="row", seconds=60)
        return True


@contextlib.contextmanager
def application(node: Node, drivers: Sequence[Driver]) -> Iterator[Application]:
    with contextlib.ExitStack() as stack:
        caches = [Cache(driver) for driver in drivers]
        node.reset()
        node.configure({"cache.lock-ttl-ms": 3000, "cache.backoff-ms": 1000})  # The defaults.
        node.call("SET", "connect", "row")
        for cache in caches:
            stack.callback(cache.dispose)
            cache.open(node.client, max_wait_ms=None).result()
            cache.do("get", key="connect")
            cache.fetch("connect").without_load()
        node.call("CONFIG", "RESETSTAT")
        yield Application(caches)


def commands(node: Node) -> int:
    """The commands on keys since the application connected."""
    counts = node.redis.info("commandstats")
    ours = ("cmdstat_cache.", "cmdstat_get", "cmdstat_set")
    return sum(count["calls"] for name, count in counts.items() if name.lower().startswith(ours))


def cold_herd(node: Node, drivers: Sequence[Driver]) -> Result:
    """500 callers in each of two processes, a cold key, a 200 ms load"""
    with application(node, drivers) as app:
        calls = [cache.fetch(KEY) for _ in range(500) for cache in app.caches]
        served = sum(call.outcome().get("value") == "row" for call in calls)
        loads, sent = len(app.queries), commands(node)
    with application(node, drivers) as app, ThreadPoolExecutor(1000) as pool:
        list(pool.map(app.cache_aside, app.caches * 500, [KEY] * 1000))
        plain = f"{len(app.queries)} loads, {commands(node)} commands"
    is_met = (served, loads) == (1000, 1) and sent <= 1040
    library = f"{loads} load, {sent} commands, {served} callers served"
    return Result(library, plain, "1 load, at most 1,040 commands", is_met)


def _churn(
    node: Node,
    caches: list[Cache],
    read: Callable[[Cache, str], bool],
    keys: Sequence[str] = (KEY,),
    seconds: float = 3,
) -> tuple[int, float]:
    """Gives the number of calls that failed, and the p99 of all in seconds."""
    end = time.monotonic() + seconds
    calls: list[tuple[bool, float]] = []

    def call_repeatedly(cache: Cache, key: str) -> None:
        while (began := time.monotonic()) < end:
            calls.append((read(cache, key), time.monotonic() - began))
            time.sleep(0.02)

    with ThreadPoolExecutor(100) as pool:
        callers = [
            pool.submit(call_repeatedly, cache, keys[number % len(keys)])
            for cache in caches
            for number in range(50)
        ]
        while not all(caller.done() for caller in callers):
            node.call("DEL", *keys)
            time.sleep(0.1)
    for caller in callers:
        caller.result()
    p99 = statistics.quantiles([seconds for _, seconds in calls], n=100)[98]
    return sum(not is_served for is_served, _ in calls), p99


def hot_key(node: Node, drivers: Sequence[Driver]) -> Result:
    """A key deleted every 100 ms, a 200 ms load, 100 callers in two processes, for 3 s"""
    with application(node, drivers) as app:
        shed, p99 = _churn(node, app.caches, app.fetch)
    with application(node, drivers) as plain:
        _, plain_p99 = _churn(node, plain.caches, plain.cache_aside)
    return Result(
        f"{len(app.queries)} queries, p99 {p99 * 1000:.0f} ms, {shed} shed",
        f"{len(plain.queries)} queries, p99 {plain_p99 * 1000:.0f} ms",
        "none shed, p99 within 800 ms, at most a tenth of the queries",
        shed == 0 and p99 <= 4 * LOAD and 10 * len(app.queries) <= len(plain.queries),
    )


def many_hot_keys(node: Node, drivers: Sequence[Driver]) -> Result:
    """The same on 25 keys, which is more than a process has connections to wait on, for 12 s"""
    keys = products(25)
    with application(node, drivers) as app:
        shed, p99 = _churn(node, app.caches, app.fetch, keys, 12)
    with application(node, drivers) as plain:
        _, plain_p99 = _churn(node, plain.caches, plain.cache_aside, keys, 12)
    return Result(
        f"{len(app.queries)} queries, p99 {p99 * 1000:.0f} ms, {shed} shed",
        f"{len(plain.queries)} queries, p99 {plain_p99 * 1000:.0f} ms",
        "none shed",
        shed == 0,
    )


def cold_batch(node: Node, drivers: Sequence[Driver]) -> Result:
    """50 cold ids, behind a gate with concurrency=5"""
    keys = products(50)
    with application(node, drivers[:1]) as app:
        node.configure({"cache.gates": "product:* concurrency=5"})
        served = found(app.caches[0].fetch_many(keys))
    with application(node, drivers[:1]) as plain, ThreadPoolExecutor(50) as pool:
        list(pool.map(plain.cache_aside, plain.caches * 50, keys))
    return Result(
        f"{len(app.queries)} query, {len(served)} rows",
        f"{len(plain.queries)} queries, one for each id",
        "1 query, 50 rows",
        app.queries == [50] and served.keys() == set(keys),
    )


ALL = [cold_herd, hot_key, many_hot_keys, cold_batch]
