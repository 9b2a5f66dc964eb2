"""Runs a loader, and gives back each token that its call holds."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._io.base import AsyncCallbackError, Command
from ..errors import OwnKeyError
from ..events import Key
from ..loaders import Uncached, running
from ..options import HOUR, Policy, as_argument
from . import filters
from .answers import is_answer
from .engine import REFRESH, Engine
from .locks import Lock, unlocking
from .nesting import Frame, frames, taint
from .outcomes import LoadFailed, Private, Raised, Served
from .reads import Target
from .rows import row_of, storing
from .transactions import NO_VIEW, View

log = logging.getLogger("cacheguard")

_TIMER_SLACK = 0.002  # An event loop's timer can fire this much ahead of the clock.

# What follows the token in an UNLOCK.
_UNCACHED = ("PASS",)
_ANSWERED = ("PASS", "DROP")
_FAILED = ("FAILED", "0", "PASS")
_OUTLASTED_CALLER = ("FAILED", "0")

Results = list[Served | Private]


class _LoaderRaised(Exception):
    """Tells a loader's exception from a mistake in its result."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Loading:
    """One call's loader, for one key or for many."""

    engine: Engine
    policy: Policy
    loader: Callable[..., Any]
    deadline: float | None
    view: View
    is_batch = False
    is_seed = False
    """A counter's first value has to reach Redis, so it is loaded only under a lock."""

    def is_late(self) -> bool:
        return self.deadline is not None and time.monotonic() + _TIMER_SLACK >= self.deadline

    async def load(
        self,
        targets: Sequence[Target],
        locks: Sequence[Lock] = (),
        has_slot: bool = False,
        in_background: bool = False,
    ) -> Results | Raised:
        """Takes a lock for each target, or none at all.

        Raises only what is the caller's own affair: its cancellation or its deadline.
        """
        engine, began = self.engine, time.monotonic()
        frame = Frame(
            engine,
            targets,
            locks,
            None if in_background else running.get(),
            None if in_background else self.deadline,
            began + self.policy.max_load,
            in_background,
            has_slot,
            self.view.holds_connection,
        )
        try:
            engine.locks.renew(locks, frame.give_up_at)
            results = await self._run(frame, began)
            view = NO_VIEW if in_background or self.is_seed else self.view.after_a_load()
            outcomes, endings = self._conclude(frame, results, view, began)
        except _LoaderRaised as it:
            raised, how = self._judge(it.error)
        except Exception as mistake:
            raised, how = Raised(mistake, is_shared=False), _UNCACHED
        except BaseException:
            is_late = not in_background and self.is_late()
            await engine.locks.unlock(locks, _OUTLASTED_CALLER if is_late else ())
            raise
        else:
            for index in await engine.locks.give_back(endings):
                if isinstance(outcome := outcomes[index], Served):
                    outcome.taints, outcome.view = True, min(view.began, began)
            return outcomes
        if isinstance(raised, LoadFailed) and not in_background and self.is_late():
            await engine.locks.unlock(locks, _OUTLASTED_CALLER)
            taint()
            raise raised.error
        await engine.locks.unlock(locks, how)
        return raised

    async def refresh_in_background(self, targets: Sequence[Target], locks: Sequence[Lock]) -> bool:
        """Returns False if the caller is to refresh. Skips it if too many are running."""
        engine = self.engine
        has_view = self.view.holds_connection or self.view.began < math.inf
        if not engine.settings.background_refresh or has_view:
            return False

        async def refresh() -> None:
            try:
                ending = await self.load(targets, locks, in_background=True)
                if isinstance(ending, LoadFailed):
                    log_failed_refresh(locks[0].key, ending)
                elif isinstance(ending, Raised) and not self._is_answer(ending.error):
                    raise ending.error
            except Exception as error:
                engine.reporter.fault("the refresh of %r failed", locks[0].key, error)
            finally:
                engine.refreshes.release()

        if await engine.refreshes.take():
            if engine.runtime.spawn(refresh(), REFRESH):
                return True
            engine.refreshes.release()
        await engine.locks.unlock(locks)
        return True

    async def _run(self, frame: Frame, began: float) -> Any:
        engine, key, failure = self.engine, frame.targets[0].key, None
        outer = running.get()  # A token would not do: a rule may resume in a copy of its context.
        running.set(frame)
        frames.add(frame)
        try:
            if self.is_batch:
                return await engine.runtime.call(self.loader, [it.key for it in frame.targets])
            return await engine.runtime.call(self.loader)
        except Exception as error:
            failure = error
            if not self._is_answer(error):
                engine.reporter.emit("error", key, error=error)
            raise _LoaderRaised(error) from None
        finally:
            frames.discard(frame)
            if running.get() is frame:
                running.set(outer)
            if engine.reporter.listener:
                engine.reporter.emit("load", key, time.monotonic() - began, failure)

    def _is_answer(self, error: Exception) -> bool:
        return isinstance(error, self.policy.uncached_errors) or is_answer(error)

    def _judge(self, error: Exception) -> tuple[Raised, Sequence[str]]:
        """Returns what a loader's exception means to its callers, and to the server."""
        if self._is_answer(error):
            return Raised(error, is_shared=False), _ANSWERED
        if isinstance(error, AsyncCallbackError | OwnKeyError):
            return Raised(error, is_shared=False), _UNCACHED
        backoff = self.policy.backoff
        failure = LoadFailed(error, is_shared=not self.view.after_a_load().writers)
        return failure, ("FAILED", as_argument(backoff)) if backoff else _FAILED

    def _conclude(
        self, frame: Frame, results: Any, view: View, began: float
    ) -> tuple[Results, list[tuple[Lock, Command]]]:
        """Returns each key's outcome, and each lock's fill or UNLOCK."""
        engine, policy, targets, locks = self.engine, self.policy, frame.targets, frame.locks
        outcomes: Results = []
        endings: list[tuple[Lock, Command]] = []
        since = min(view.began, began)
        for index, result in enumerate(_rows_for(targets, results) if self.is_batch else [results]):
            lock, fill = locks[index] if locks else None, None
            if isinstance(result, Uncached):
                outcomes.append(Private(result.value))
            else:
                row = row_of(engine.link, policy, result)
                outcome = Served(row.data)
                outcomes.append(outcome)
                if frame.is_tainted:
                    outcome.taints, outcome.is_shared = True, False
                elif view.writers:
                    outcome.is_shared = False
                    view.defer(engine, targets[index], row, policy, since)
                elif lock and (lag := lock.lag(view.began, policy)) <= HOUR:
                    fill = storing(lock.name, row, policy, lock.token, lag)
                else:
                    outcome.view = since
                if row.data is None and policy.guard and policy.guard.source:
                    filters.mend(engine, policy.guard)
            if lock:
                endings.append((lock, fill or unlocking(lock, _UNCACHED)))
        return outcomes, endings


def log_failed_refresh(key: Key, failure: LoadFailed) -> None:
    log.error("serving a stale value: the refresh of %r failed", key, exc_info=failure.error)


def _rows_for(targets: Sequence[Target], rows: object) -> list[Any]:
    """Rows by id instead of by key would otherwise all be cached as missing."""
    if not isinstance(rows, Mapping):
        raise TypeError(f"a batch's loader must return a dict by key, not {type(rows).__name__}")
    asked = {it.key: rows.get(it.key) for it in targets}
    for key in rows:
        if key not in asked:
            raise TypeError(
                f"a batch's loader must return only the keys that it was asked for, but gave "
                f"{key!r} where it was asked for {targets[0].key!r}"
            )
    return list(asked.values())
