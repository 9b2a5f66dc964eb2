"""Write-through and invalidation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from .._io.base import REDIS_ERRORS
from ..events import Key
from ..options import HOUR, Duration, Policy, count, seconds, several, tag_names
from .engine import Engine
from .invalidations import Invalidation, Write
from .link import checked
from .rows import row_of, storing
from .transactions import current


async def put_many(engine: Engine, values: Mapping[Any, Any], policy: Policy) -> int:
    """Encodes all before it sends any, so that a bad value changes nothing."""
    writes = []
    for key, value in values.items():
        name, row = engine.link.name(key), row_of(engine.link, policy, value)
        stand_in = Invalidation(key, name, version=row.version)
        writes.append(Write(stand_in, storing(name, replace(row, version=None), policy)))
    if await _join_transactions(engine, writes) is not None:
        return len(writes)
    try:
        # A repeat could overwrite another writer's newer value, so a failure is the caller's.
        replies = checked(await engine.outbox.send(writes, resend=False))
    except REDIS_ERRORS as error:
        engine.reporter.emit("error", next(iter(values)), error=error)
        raise
    return sum(reply is not None for reply in replies)


async def invalidate_many(
    engine: Engine,
    keys: Iterable[Key] | Mapping[Any, int | None],
    stale: Duration | None,
    again: Duration | None,
    hold: Duration | None,
    keep: bool = False,
) -> int:
    """With `keep`, it acts at once in a transaction too, whose end spares a value written since."""
    versions = keys if isinstance(keys, Mapping) else dict.fromkeys(several("keys", keys))
    model = _timed(stale, again)._replace(
        hold=None if hold is None else seconds("hold", hold, zero=True, most=HOUR), keep=keep
    )
    invalidations = [
        model._replace(
            key=key,
            name=engine.link.name(key),
            version=None if version is None else count("version", version),
        )
        for key, version in versions.items()
    ]
    return sum(reply == 1 for reply in await _invalidate(engine, invalidations))


async def invalidate_tag(
    engine: Engine, tag: Key, stale: Duration | None, again: Duration | None
) -> None:
    [name] = map(engine.link.name, tag_names("tag", [tag]))
    await _invalidate(engine, [_timed(stale, again)._replace(key=tag, name=name, is_tag=True)])


async def insist(engine: Engine, subject: Key, send: Any, work: Sequence[Any]) -> list[Any]:
    """Sends work that is safe to repeat, for up to `max_retry`."""
    engine.check_open()
    try:
        return await engine.link.insist(send, work, engine.settings.max_retry)
    except REDIS_ERRORS as error:
        engine.reporter.emit("error", subject, error=error)
        raise


def _timed(stale: Duration | None, again: Duration | None) -> Invalidation:
    return Invalidation(
        "",
        b"",
        stale=0 if stale is None else seconds("stale", stale, zero=True),
        again=None if again is None else seconds("again", again, most=HOUR),
    )


async def _invalidate(engine: Engine, invalidations: list[Invalidation]) -> list[Any]:
    writes = [Write(it) for it in invalidations]
    if (replies := await _join_transactions(engine, writes)) is not None:
        return checked(replies) if any(it.keep for it in invalidations) else replies
    send = partial(engine.outbox.send, resend=True)
    return await insist(engine, invalidations[0].key, send, writes)


async def _join_transactions(engine: Engine, writes: list[Write]) -> list[Any] | None:
    """Returns None if the caller is in none, and else the replies to any OPENs."""
    engine.check_open()
    transactions = []
    for transaction in current() if writes else ():
        if transaction.is_tentative:
            transaction.note(engine, writes)
        elif transaction.is_open:
            transactions.append(transaction)
    if transactions[1:]:  # Nothing tells whose commit makes a value real.
        writes = [Write(it.invalidation) for it in writes]
    replies = [await it.change(engine, writes) for it in transactions]
    return replies[0] if replies else None if writes else []
