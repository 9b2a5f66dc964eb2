"""What one transaction has in store for one cache: its changes, and the fills that it deferred."""

import contextlib
import itertools
import secrets
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from redis import ResponseError

from ..errors import ClosedError
from ..options import HOUR, Policy
from .engine import Engine
from .faults import is_outage, is_unreachable
from .invalidations import Invalidation, Subject, Write
from .locks import unlocking
from .reads import Reader, Target
from .rows import Row, storing

_OPEN_FOR = 30.0
# An OPEN that prolongs a change also removes the value, which KEEP is there to spare.
_KEEP_OPEN_FOR = 300.0
_PROLONG_WITH = 20.0  # The time left.
_MOST_FILLS = 1000
_MOST_NOTED = 1000

clock = itertools.count(1)
"""Orders savepoints, changes and deferred fills."""
changing: set["Changes"] = set()
"""Those that have changed something. While there are none, a hit need not look for its own."""


class _Change(NamedTuple):
    write: Write
    at: int
    earlier: "_Change | None"


class Fill(NamedTuple):
    target: Target
    row: Row
    policy: Policy
    view: float
    at: int


@dataclass(slots=True)
class Failures:
    """What one transaction's caches have met, so that they do not each pay a timeout."""

    has_met_outage: bool = False
    silent_servers: set[object] = field(default_factory=set)
    """Those that have not answered since the transaction ended."""


class Changes:
    def __init__(self, engine: Engine, failures: Failures, is_orphaned: Callable[[], bool]) -> None:
        self.engine = engine
        self._failures = failures
        self._is_orphaned = is_orphaned
        self._id = secrets.token_hex(16)
        self._changes: dict[Subject, _Change] = {}
        self._prolong_at: dict[Subject, float] = {}
        self._fills: dict[bytes, Fill] = {}
        self._noted: deque[Invalidation] | None = None
        self._has_tag = False
        self._is_ended = False

    def covers(self, name: bytes) -> bool:
        """Tags may come from loaders, so after one is invalidated no key can be trusted."""
        return self._has_tag or self.has_changed(name)

    def has_changed(self, name: bytes) -> bool:
        return (name, False) in self._changes

    def add(self, writes: Sequence[Write]) -> list[Invalidation]:
        """Returns the changes, to be opened. A key's last put wins, and invalidations add up."""
        added = []
        for it, put in writes:
            it = it._replace(change=self._id)
            earlier = self._changes.get(it.subject)
            before = earlier.write.invalidation if earlier else it
            if it.keep or before.keep or it.stale < before.stale:
                self._prolong_at.pop(it.subject, None)
            it = it.merged(before) if earlier else it
            self._changes[it.subject] = _Change(Write(it, put), next(clock), earlier)
            self._has_tag |= it.is_tag
            added.append(it)
        changing.add(self)
        self.engine.outbox.add_chore(self._tend)
        return added

    def give_way_to(self, later: Sequence[Write]) -> None:
        """Another cache has changed these keys, so a put of one is out of date."""
        for it, _ in later:
            if change := self._changes.get(it.subject):
                self._changes[it.subject] = change._replace(write=Write(change.write.invalidation))

    def note(self, invalidations: Sequence[Invalidation]) -> None:
        self._noted = self._noted or deque(maxlen=_MOST_NOTED)
        self._noted += invalidations

    def take_noted(self) -> Sequence[Invalidation]:
        noted, self._noted = self._noted, None
        return list(noted or ())

    async def take_over(self, earlier: Sequence[Invalidation]) -> None:
        """A coroutine, so that it runs in an asyncio cache's own thread."""
        self.add([Write(it.rolled_back()) for it in earlier if it.subject not in self._changes])

    def defer(self, target: Target, row: Row, policy: Policy, view: float) -> None:
        if len(self._fills) < _MOST_FILLS:
            self._fills[target.name] = Fill(target, row, policy, view, next(clock))

    def roll_back_to(self, savepoint: int) -> None:
        self._fills = {name: it for name, it in self._fills.items() if it.at < savepoint}
        for subject, change in list(self._changes.items()):
            if change.at > savepoint:
                last = change.write.invalidation.rolled_back()
                while change.earlier and change.at > savepoint:
                    change = change.earlier
                if change.at < savepoint:
                    last = last.merged(change.write.invalidation)
                self._changes[subject] = change._replace(write=Write(last))

    async def open(self, these: Sequence[Invalidation] | None = None) -> list[Any]:
        """Opens these changes, or all, in one attempt. Gives a reply or an exception for each."""
        if these is None:
            these = [change.write.invalidation for change in list(self._changes.values())]
        due = [it for it in these if it.subject not in self._prolong_at]
        # Each attempt could cost a timeout. With KEEP, the caller is told of the failure instead.
        return await self._open([it for it in due if it.keep or not self._failures.has_met_outage])

    async def end(self, committed: bool) -> None:
        writes = self._finish(committed)
        await self.engine.runtime.shield(self._close(writes, committed))

    async def _close(self, writes: list[Write], committed: bool) -> None:
        outbox, server_of = self.engine.outbox, self.engine.client.server
        if silent := self._failures.silent_servers.copy():
            later = [it for it, _ in writes if server_of(it.name) in silent]
            writes = [it for it in writes if server_of(it.invalidation.name) not in silent]
            outbox.retry(later)
            outbox.forget_copies(later)
        sent, replies = [it.invalidation for it in writes], await outbox.send(writes, resend=False)
        self._report("the change of %r was not closed", sent, replies)
        for it, reply in zip(sent, replies, strict=True):
            self._note_silence(it.name, reply)
        if committed and self._fills and not self._failures.has_met_outage:
            with contextlib.suppress(ClosedError):
                await self._fill()

    def _finish(self, committed: bool) -> list[Write]:
        self._is_ended = True
        changing.discard(self)
        self.engine.outbox.remove_chore(self._tend)
        writes = [change.write for change in list(self._changes.values())]
        if committed:
            return writes
        undone = [it.invalidation.rolled_back() for it in writes]
        # A driver that has timed out or been cancelled raises, though the database may yet commit.
        if opened := [it for it in undone if it.subject in self._prolong_at and not it.keep]:
            self.engine.outbox.repeat(opened)
        return [Write(it) for it in undone]

    async def _open(self, these: Sequence[Invalidation]) -> list[Any]:
        commands = []
        for it in these:
            lasts = _KEEP_OPEN_FOR if it.keep else _OPEN_FOR
            self._prolong_at[it.subject] = time.monotonic() + lasts - _PROLONG_WITH
            commands.append(it.opening(lasts))
        try:
            replies = await self.engine.link.send(commands, resend=False)
        finally:
            self.engine.outbox.forget_copies(these)
        self._report("the change of %r was not opened", these, replies)
        return replies

    async def _tend(self) -> None:
        """Prolongs the changes, or closes them if their transaction was dropped without an end."""
        if self._is_orphaned():
            self.engine.outbox.retry(it.invalidation for it in self._finish(committed=False))
            return
        now = time.monotonic()
        subjects = [subject for subject, at in self._prolong_at.copy().items() if at <= now]
        due = [self._changes[subject].write.invalidation for subject in subjects]
        await self._open(due)
        if self._is_ended:  # Its CLOSE may have overtaken these.
            self.engine.outbox.retry(it.rolled_back() for it in due)

    async def _fill(self) -> None:
        """Stores the rows under new tokens, with a LAG back to the view in which they were read."""
        engine = self.engine
        fills = [it for name, it in self._fills.items() if not self.has_changed(name)]
        reader = Reader(engine, Policy())
        reader.batch = self._id
        answers = await reader.read([it.target for it in fills])
        endings = []
        for fill, answer in zip(fills, answers, strict=True):
            self._note_silence(fill.target.name, answer.error)
            if lock := answer.lock:
                lag = lock.lag(fill.view, fill.policy)
                store = storing(lock.name, fill.row, fill.policy, lock.token, lag)
                endings.append((lock, store if lag <= HOUR else unlocking(lock)))
        await engine.locks.give_back(endings)

    def _note_silence(self, name: bytes, reply: object) -> None:
        if isinstance(reply, Exception) and is_unreachable(reply):
            self._failures.has_met_outage = True
            if not isinstance(reply, ResponseError):
                self._failures.silent_servers.add(self.engine.client.server(name))

    def _report(self, message: str, sent: Sequence[Invalidation], replies: list[Any]) -> None:
        for it, reply in zip(sent, replies, strict=True):
            if isinstance(reply, Exception):
                self.engine.reporter.fault(message, it.key, reply)
                if is_outage(reply):
                    self._failures.has_met_outage = True
                    return
