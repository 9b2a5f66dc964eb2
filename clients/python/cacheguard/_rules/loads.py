"""Runs a loader for the locks that a call holds, and gives each token back."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._io.base import AsyncCallbackError
from ..events import Key
from ..loaders import Load, Loaded, Uncached, running
from ..options import Policy, check_tags
from . import nesting
from .engine import REFRESH, Engine
from .locks import FAILED, OUTLASTED_CALLER, PASS, Lock, unlocking
from .outcomes import LoadFailed, Private, Raised, Refused, Served
from .rows import row_of, storing

log = logging.getLogger("cacheguard")

_TIMER_SLACK = 0.002  # An event loop's timer can fire this much ahead of the clock.

Results = list[Served | Private]


class Loading:
    """One call's loader, for one key or for many."""

    def __init__(
        self,
        engine: Engine,
        policy: Policy,
        loader: Callable[..., Any],
        deadline: float | None,
        is_batch: bool = False,
    ) -> None:
        self._engine = engine
        self._policy = policy
        self._loader = loader
        self._is_batch = is_batch
        self._deadline = deadline
        self.wait_until = min(time.monotonic() + policy.max_wait, deadline or float("inf"))

    def is_late(self) -> bool:
        return self._deadline is not None and time.monotonic() + _TIMER_SLACK >= self._deadline

    async def load(self, locks: Sequence[Lock]) -> Results | Raised:
        """Raises only what is the caller's own affair: its cancellation or its deadline."""
        return await self._load(locks, Load(_floors(locks), self._deadline))

    async def load_directly(self, keys: Sequence[Key]) -> Results | Raised:
        """Loads without Redis."""
        results = await self._run(Load(dict.fromkeys(keys), self._deadline), is_direct=True)
        if isinstance(results, Raised):
            return results
        link, policy = self._engine.link, self._policy
        return [
            Private(it.value) if isinstance(it, Uncached) else Served(row_of(link, policy, it).data)
            for it in results
        ]

    async def load_within(self, locks: Mapping[Key, Lock]) -> Results | Raised:
        """Loads keys whose locks an enclosing loader holds, and leaves the fills to that one."""
        floors = {key: lock.floor for key, lock in locks.items()}
        results = await self._run(Load(floors, self._deadline))
        if isinstance(results, Raised):
            return results
        outcomes = Results()
        for lock, result in zip(locks.values(), results, strict=True):
            if isinstance(result, Uncached):
                lock.is_uncached = True
                outcomes.append(Private(result.value))
            else:
                row = row_of(self._engine.link, self._policy, result)
                lock.tags += tuple(row.tags)
                outcomes.append(Served(row.data))
        return outcomes

    async def refresh_in_background(self, locks: Sequence[Lock]) -> None:
        """Skips the refresh if too many are running."""
        engine = self._engine

        async def refresh() -> None:
            try:
                ending = await self._load(locks, Load(_floors(locks), in_background=True))
                if isinstance(ending, LoadFailed):
                    log_failed_refresh(locks[0].key, ending)
                elif isinstance(ending, Raised):
                    raise ending.error
            except Exception as error:
                engine.reporter.fault("the refresh of %r failed", locks[0].key, error)
            finally:
                engine.refreshes.release()

        if await engine.refreshes.take():
            if engine.runtime.spawn(refresh(), REFRESH):
                return
            engine.refreshes.release()
        await engine.locks.unlock(locks)

    async def _load(self, locks: Sequence[Lock], load: Load) -> Results | Raised:
        held = self._engine.locks
        try:
            results = await self._run(load, locks)
        except BaseException:
            is_late = load.deadline is not None and self.is_late()
            await held.unlock(locks, OUTLASTED_CALLER if is_late else ())
            raise
        if isinstance(results, Raised):
            await held.unlock(locks, FAILED if isinstance(results, LoadFailed) else PASS)
            return results
        endings, outcomes = [], Results()
        try:
            for lock, result in zip(locks, results, strict=True):
                if isinstance(result, Uncached):
                    endings.append((lock, unlocking(lock, PASS)))
                    outcomes.append(Private(result.value))
                elif lock.is_uncached:
                    endings.append((lock, unlocking(lock, PASS)))
                    outcomes.append(Private(result.value if isinstance(result, Loaded) else result))
                else:
                    row = row_of(self._engine.link, self._policy, result)
                    if lock.tags:
                        row = row._replace(tags=check_tags([*row.tags, *lock.tags]))
                    endings.append((lock, storing(lock.name, row, self._policy, lock.token)))
                    outcomes.append(Served(row.data))
        except Exception as mistake:
            await held.unlock(locks, PASS)
            return Refused(mistake)
        except BaseException:
            await held.unlock(locks)
            raise
        await held.give_back(endings)
        return outcomes

    async def _run(
        self, load: Load, locks: Sequence[Lock] = (), is_direct: bool = False
    ) -> list[Any] | Raised:
        keys = list(load.floors)
        started, failure = time.monotonic(), None
        context = running.set(load)
        try:
            arguments = [keys.copy()] if self._is_batch else []
            with nesting.loading(self._engine, locks, is_direct):
                result = await self._engine.runtime.call(self._loader, *arguments)
        except Exception as error:
            failure = error
            if isinstance(error, (AsyncCallbackError, *self._policy.uncached_errors)):
                return Refused(error)
            self._engine.reporter.emit("error", keys[0], error=error)
            if load.deadline is not None and self.is_late():
                raise
            return LoadFailed(error)
        finally:
            running.reset(context)
            self._engine.reporter.emit("load", keys[0], time.monotonic() - started, failure)
        return _rows_for(keys, result) if self._is_batch else [result]


def log_failed_refresh(key: Key, failure: LoadFailed) -> None:
    log.error("serving a stale value: the refresh of %r failed", key, exc_info=failure.error)


def _floors(locks: Sequence[Lock]) -> dict[Key, int | None]:
    return {lock.key: lock.floor for lock in locks}


def _rows_for(keys: list[Key], rows: object) -> list[Any] | Refused:
    if not isinstance(rows, Mapping):
        kind = type(rows).__name__
        return Refused(TypeError(f"a batch's loader must return a dict by key, not {kind}"))
    # Rows by id instead of by key would otherwise all be cached as missing.
    if (
        rows
        and not any(key in rows for key in keys)
        and type(next(iter(rows))) is not type(keys[0])
    ):
        example = f"{next(iter(rows))!r} where it was asked for {keys[0]!r}"
        return Refused(TypeError(f"a batch's loader must return a dict by key, but gave {example}"))
    return [rows.get(key) for key in keys]
