"""Write-through and invalidation."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._io.base import REDIS_ERRORS, Command
from ..events import Key
from ..options import HOUR, Duration, Policy, as_argument, count, seconds, tag_names
from .engine import Engine
from .link import checked
from .rows import row_of, storing


async def put_many(engine: Engine, values: Mapping[Any, Any], policy: Policy) -> int:
    """Encodes all before it sends any, so that a bad value changes nothing."""
    engine.check_open()
    link = engine.link
    names = [link.name(key) for key in values]
    rows = [row_of(link, policy, value) for value in values.values()]
    commands = [storing(name, row, policy) for name, row in zip(names, rows, strict=True)]
    try:
        # A repeat could overwrite another writer's newer value, so a failure is the caller's.
        return sum(reply is not None for reply in checked(await link.send(commands)))
    except REDIS_ERRORS as error:
        engine.reporter.emit("error", next(iter(values)), error=error)
        raise
    finally:
        if engine.copies:
            engine.copies.forget(names)


def invalidation(
    stale: Duration | None,
    again: Duration | None,
    version: int | None = None,
    hold: Duration | None = None,
) -> list[str | int]:
    words: list[str | int] = []
    if stale is not None:
        words += ["STALE", as_argument(seconds("stale", stale, zero=True))]
    if again is not None:
        words += ["AGAIN", as_argument(seconds("again", again, most=HOUR))]
    if version is not None:
        words += ["VERSION", count("version", version)]
    if hold is not None:
        words += ["HOLD", as_argument(seconds("hold", hold, zero=True, most=HOUR))]
    return words


async def invalidate_many(
    engine: Engine,
    keys: Iterable[Key] | Mapping[Any, int | None],
    stale: Duration | None,
    again: Duration | None,
    hold: Duration | None,
) -> int:
    if isinstance(keys, str | bytes):
        raise TypeError(f"keys must be a list: write [{keys!r}]")
    versions = keys if isinstance(keys, Mapping) else dict.fromkeys(keys)
    shared = invalidation(stale, again, hold=hold)
    names = [engine.link.name(key) for key in versions]
    commands = [
        ("CACHE.INVALIDATE", name, *shared, *invalidation(None, None, version))
        for name, version in zip(names, versions.values(), strict=True)
    ]
    try:
        return sum(await insist(engine, next(iter(versions), ""), commands))
    finally:
        if engine.copies:
            engine.copies.forget(names)


async def invalidate_tag(
    engine: Engine, tag: Key, stale: Duration | None, again: Duration | None
) -> None:
    [name] = map(engine.link.name, tag_names("tag", [tag]))
    try:
        await insist(engine, tag, [("CACHE.INVALIDATETAG", name, *invalidation(stale, again))])
    finally:
        # The server reports a tag's keys only as it sweeps them, and a copy has no tags.
        if engine.copies:
            engine.copies.forget(None)


async def insist(engine: Engine, subject: Key, commands: Sequence[Command]) -> list[Any]:
    """Sends commands that are safe to repeat, for up to `max_retry`."""
    engine.check_open()
    try:
        return await engine.link.insist(commands, engine.settings.max_retry)
    except REDIS_ERRORS as error:
        engine.reporter.emit("error", subject, error=error)
        raise
