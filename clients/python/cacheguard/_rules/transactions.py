"""The application's database transactions, which adapters drive, and how a call finds its own."""

import contextlib
import math
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._io.base import Wait, Work
from ..options import HOUR, Policy
from .changes import Changes, Failures, clock
from .engine import Engine
from .invalidations import Write
from .reads import Target
from .rows import Row

Source = Callable[[], Iterable["Transaction"]]

_sources: list[Source] = []


class Transaction:
    """One transaction on one database, for all of the process's caches.

    An adapter may set the attributes at any time. No method raises for a fault in Redis. `wait`
    runs a coroutine to its end from plain code, as SQLAlchemy's `await_only` does.
    """

    began: float | None
    """Just before the view began, by `time.monotonic`. None if each load has a view of its own."""
    has_written: bool = False
    is_open: bool = True
    """False for a view with no connection, such as a session between its transactions."""
    opens_at_once: bool = False
    """Whether a change is opened as it is made, and not by `before_commit`."""
    is_tentative: bool = False
    """It may never write, or end. Changes act as outside one, and are noted in case it writes."""
    follows_a_write: bool = False
    """So a put made while it is tentative is about that write, and is not noted."""
    is_ended: bool = False

    def __init__(self, wait: Wait | None = None) -> None:
        self.began = time.monotonic()
        self._wait = wait
        self._failures = Failures()
        self._parts: dict[Engine, tuple[Changes, Callable[[Work[Any]], object]]] = {}

    def savepoint(self) -> int:
        return next(clock)

    def roll_back_to(self, savepoint: int) -> None:
        for changes, _ in list(self._parts.values()):
            changes.roll_back_to(savepoint)

    def note(self, engine: Engine, writes: Sequence[Write]) -> None:
        noted = [it for it, put in writes if not (it.keep or (put and self.follows_a_write))]
        if noted:
            self.changes_in(engine).note(noted)

    def take_over_earlier_changes(self) -> None:
        """Call it at a write. What was changed while this was tentative is invalidated again."""
        for changes, run in list(self._parts.values()):
            if earlier := changes.take_noted():
                run(changes.take_over(earlier))

    def before_commit(self) -> None:
        for changes, run in list(self._parts.values()):
            if self._can_wait_for(changes.engine):
                run(changes.open())

    def end(self, committed: bool) -> None:
        with contextlib.ExitStack() as endings:
            for changes, run in self._take_parts():
                endings.callback(run, changes.end(committed))

    async def end_from_a_task(self, committed: bool) -> None:
        async with contextlib.AsyncExitStack() as endings:
            for changes, _ in self._take_parts():
                endings.push_async_callback(
                    changes.engine.runtime.from_a_task, changes.end(committed)
                )

    def covers(self, name: bytes) -> bool:
        """In any cache, since two may share their keys."""
        return any(changes.covers(name) for changes, _ in list(self._parts.values()))

    def has_changed(self, name: bytes) -> bool:
        return any(changes.has_changed(name) for changes, _ in list(self._parts.values()))

    async def change(self, engine: Engine, writes: Sequence[Write]) -> list[Any]:
        """Returns the replies to the OPENs, if it has sent any."""
        keeps = any(it.invalidation.keep for it in writes)
        # Only an open change can tell that another writer has overtaken a put.
        at_once = keeps or any(it.put for it in writes)
        at_once |= self.opens_at_once or not self._can_wait_for(engine)
        changes = self.changes_in(engine)
        added = changes.add(writes)
        for other, _ in list(self._parts.values()):
            if other is not changes:
                other.give_way_to(writes)
        if not keeps:
            self.has_written = True
        return await changes.open(added) if at_once else []

    def changes_in(self, engine: Engine) -> Changes:
        if engine not in self._parts:
            this = weakref.ref(self)
            changes = Changes(engine, self._failures, lambda: this() is None)
            self._parts.setdefault(engine, (changes, engine.runtime.runner(self._wait)))
        return self._parts[engine][0]

    def _can_wait_for(self, engine: Engine) -> bool:
        return engine.runtime.blocks or self._wait is not None

    def _take_parts(self) -> list[tuple[Changes, Callable[[Work[Any]], object]]]:
        self.is_ended = True
        parts, self._parts = self._parts, {}
        return list(parts.values())


def add_source(source: Source) -> None:
    """`source` gives the caller's transactions. It runs in the caller's thread and context."""
    _sources.append(source)


def current() -> list[Transaction]:
    found: list[Transaction] = []
    for source in _sources:
        found += source()
    return found and [it for it in found if not it.is_ended]


def is_changed(name: bytes) -> bool:
    """Whether one of the caller's transactions has invalidated or put the key."""
    return any(it.covers(name) for it in current())


class View:
    """What a call's transactions add up to, at one moment."""

    __slots__ = ("began", "holds_connection", "transactions", "writers")

    def __init__(self, transactions: Sequence[Transaction] = ()) -> None:
        self.transactions = transactions
        starts = [it.began for it in transactions]
        self.began = min((it for it in starts if it is not None), default=math.inf)
        """Infinite if it begins with the load, which makes it newer than any other."""
        self.holds_connection = any(it.is_open for it in transactions)
        self.writers = [it for it in transactions if it.has_written and it.is_open]

    def may_lock(self, lag: float) -> bool:
        return not self.writers and time.monotonic() - self.began + lag <= HOUR

    def after_a_load(self) -> "View":
        """The loader may have begun a transaction, met an older session, or written."""
        if not (now := current()) and self is NO_VIEW:
            return self
        later = View([*dict.fromkeys([*self.transactions, *now])])
        later.began = min(later.began, self.began)
        later.writers = [*dict.fromkeys([*self.writers, *later.writers])]
        return later

    def defer(self, engine: Engine, target: Target, row: Row, policy: Policy, began: float) -> None:
        """With several writers, no one commit makes the row real."""
        if len(self.writers) == 1 and not self.writers[0].is_ended:
            self.writers[0].changes_in(engine).defer(target, row, policy, began)


NO_VIEW = View()


def current_view() -> View:
    return View(transactions) if (transactions := current()) else NO_VIEW
