"""Keeping a guard's filter complete."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from .._io.base import Command
from ..events import Key
from ..loaders import running
from ..options import Guard, Item, Policy, check_rebuild
from .engine import REFRESH, Engine
from .link import checked
from .reads import Reader, Target, inspect
from .writes import insist

_ITEMS_PER_COMMAND = 1000
_CHECK_INTERVAL = 5.0


async def add(engine: Engine, filter_key: Key, items: Sequence[Item]) -> None:
    name = engine.link.name(filter_key)
    encoded = [engine.client.encode(item) for item in items]
    commands: list[Command] = [
        ("CACHE.BFMADD", name, *encoded[start : start + _ITEMS_PER_COMMAND])
        for start in range(0, len(encoded), _ITEMS_PER_COMMAND)
    ]
    for flags in await insist(engine, filter_key, engine.link.send, commands):
        checked(flags)


async def rebuild(
    engine: Engine, filter_key: Key, scan: Callable[[], Any], capacity: int, error_rate: float
) -> int:
    check_rebuild(scan, capacity, error_rate)
    verb = ("CACHE.BFREBUILD", engine.link.name(filter_key))
    begin = (*verb, "BEGIN", error_rate, capacity)
    [token] = await insist(engine, filter_key, engine.link.send, [begin])
    try:
        total, chunk = 0, []
        async for item in engine.runtime.iterate(await engine.runtime.call(scan)):
            total += 1
            chunk.append(item)
            if len(chunk) == _ITEMS_PER_COMMAND:
                await add(engine, filter_key, chunk)
                chunk = []
        await add(engine, filter_key, chunk)
        await engine.link.call((*verb, "COMMIT", token))
    except BaseException:
        # If this fails too, the old filter stays in service, and the next rebuild supersedes ours.
        await engine.runtime.shield(engine.link.send([(*verb, "ABORT", token)]))
        raise
    return total


def mend(engine: Engine, guard: Guard) -> None:
    """A guarded load has found no row, which may mean that the filter no longer guards."""
    now = time.monotonic()
    if now - engine.filters_checked_at.get(guard.filter, -math.inf) >= _CHECK_INTERVAL:
        engine.filters_checked_at[guard.filter] = now
        engine.runtime.spawn(_mend(engine, guard), REFRESH)


async def _mend(engine: Engine, guard: Guard) -> None:
    assert guard.source and guard.capacity
    running.set(None)
    name = engine.link.name(guard.filter)

    async def is_broken() -> bool:
        fields = await inspect(engine, name)
        if fields is None or fields.get(b"guards") or fields.get(b"rebuild") == b"open":
            return False
        return fields.get(b"reason") != b"not-renewed"  # That one is a change log's to keep.

    try:
        if not await is_broken():
            return
        # One process at a time, since a rebuild supersedes another.
        target = Target(guard.filter, name + b":rebuild", None)
        [answer] = await Reader(engine, Policy()).read([target])
        if answer.error:
            raise answer.error
        if answer.lock:
            try:
                engine.locks.renew([answer.lock], math.inf)
                if await is_broken():
                    await rebuild(
                        engine, guard.filter, guard.source, guard.capacity, guard.error_rate
                    )
            finally:
                await engine.locks.unlock([answer.lock])
    except Exception as error:
        engine.reporter.fault("the filter %r was not rebuilt", guard.filter, error)
