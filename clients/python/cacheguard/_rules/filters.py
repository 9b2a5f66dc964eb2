"""Keeping a guard's filter complete."""

from collections.abc import Callable, Sequence
from typing import Any

from .._io.base import Command
from ..events import Key
from ..options import Item, count
from .engine import Engine
from .link import checked
from .writes import insist

_ITEMS_PER_COMMAND = 1000


async def add(engine: Engine, filter_key: Key, items: Sequence[Item]) -> None:
    name = engine.link.name(filter_key)
    encoded = [engine.client.encode(item) for item in items]
    commands: list[Command] = [
        ("CACHE.BFMADD", name, *encoded[start : start + _ITEMS_PER_COMMAND])
        for start in range(0, len(encoded), _ITEMS_PER_COMMAND)
    ]
    for flags in await insist(engine, filter_key, commands):
        checked(flags)


async def rebuild(
    engine: Engine, filter_key: Key, scan: Callable[[], Any], capacity: int, error_rate: float
) -> int:
    if not callable(scan):
        raise TypeError(
            "scan must be a function that starts the query: rows that were read before the rebuild "
            "began would miss those inserted since"
        )
    if not 0 < error_rate < 1:
        raise ValueError(f"error_rate must be between 0 and 1, not {error_rate}")
    verb = ("CACHE.BFREBUILD", engine.link.name(filter_key))
    begin = (*verb, "BEGIN", error_rate, count("capacity", capacity, 1, 2**30))
    [token] = await insist(engine, filter_key, [begin])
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
