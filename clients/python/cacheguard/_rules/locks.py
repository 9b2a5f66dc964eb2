"""The locks that this process holds: renewed while they load, and given back exactly once."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextvars import Context
from dataclasses import dataclass

from .._io.base import Command, Runtime
from ..events import Key
from ..options import Policy
from .link import Link
from .reporter import Reporter

log = logging.getLogger("cacheguard")

_RENEWALS_PER_LOCK_TIME = 3
_ASSUMED_LOCK_TIME = 0.3  # Until a miss has told the real one. Too short only costs commands.
_NAP = 0.1  # The longest that the renewer sleeps, so that a new lock need not wake it.
_LINGER = 1.0  # How long the renewer outlives the last lock, so that a run of loads shares one.


@dataclass(eq=False, slots=True)
class Lock:
    key: Key
    name: bytes
    token: bytes
    floor: int | None
    won_at: float
    interval: float
    renew_at: float = math.inf
    give_up_at: float = math.inf
    on_give_up: Callable[[], None] | None = None
    """Frees the callers who share the load, once nobody should wait for it any longer."""

    def lag(self, view: float, policy: Policy) -> float:
        """The LAG of its fill, for a row that was read in a view that began then."""
        return max(0.0, self.won_at - view) + policy.lag


class Locks:
    def __init__(self, link: Link, runtime: Runtime, reporter: Reporter) -> None:
        self._link = link
        self._runtime = runtime
        self._reporter = reporter
        self._mutex = threading.Lock()
        self._changed = runtime.signal()
        self._is_renewing = False
        self._linger_until = 0.0
        self._lock_time = _ASSUMED_LOCK_TIME
        self.held: set[Lock] = set()

    def hold(
        self, key: Key, name: bytes, token: bytes, floor: int | None, lasts: float | None
    ) -> Lock:
        """`lasts` is the lock's time, which the server tells only to a caller with no value."""
        if lasts is not None:
            self._lock_time = lasts
        interval = self._lock_time / _RENEWALS_PER_LOCK_TIME
        lock = Lock(key, name, token, floor, time.monotonic(), interval)
        self.held.add(lock)
        return lock

    def renew(self, locks: Sequence[Lock], until: float) -> None:
        """Begins with the load, so a lock that no load comes to is never kept alive."""
        if not locks:
            return
        for lock in locks:
            lock.renew_at, lock.give_up_at = lock.won_at + lock.interval, until
        with self._mutex:
            self._linger_until = lock.won_at + _LINGER
            was_renewing, self._is_renewing = self._is_renewing, True
        if was_renewing:
            if lock.interval < _NAP:
                self._changed.set()
        elif not Context().run(self._runtime.spawn, self._renew(), "cacheguard-renewer"):
            self._is_renewing = False

    async def unlock(self, locks: Iterable[Lock], how: Sequence[str] = ()) -> None:
        await self.give_back([(lock, unlocking(lock, how)) for lock in locks])

    async def give_back(self, endings: Sequence[tuple[Lock, Command]]) -> list[int]:
        """Sends each lock's fill or UNLOCK, even if the caller is cancelled meanwhile.

        Returns the places of the fills that were not stored as fresh. A fault in Redis is only
        reported: the load's outcome matters more to the caller.
        """
        commands, places, unstored = [], [], []
        with self._mutex:
            for place, (lock, command) in enumerate(endings):
                if lock in self.held:
                    self.held.remove(lock)
                    commands.append(command)
                    places.append(place)
                else:
                    unstored.append(place)
        try:
            replies = await self._link.send(commands)
        except BaseException:
            await self._runtime.shield(self._link.send(commands))  # Each is safe to repeat.
            raise
        failed = []
        for place, reply in zip(places, replies, strict=True):
            if isinstance(reply, Exception):
                failed.append((*endings[place], reply))
            if (not reply or isinstance(reply, Exception)) and _is_fill(endings[place][1]):
                unstored.append(place)
        if failed:
            await self._runtime.shield(self._recover(failed))
        return unstored

    async def close(self) -> None:
        locks = self.held.copy()
        await self.unlock(locks)
        for lock in locks:
            if lock.on_give_up:
                lock.on_give_up()
        self._linger_until = 0.0
        self._changed.set()

    async def _recover(self, failed: Sequence[tuple[Lock, Command, Exception]]) -> None:
        """After a fill's error, such as OOM, the lock and its place in a gate are still held."""
        lock, command, error = failed[0]
        log.error("%s failed for %r", command[0], lock.key, exc_info=error)
        for lock, _, error in failed:
            self._reporter.emit("error", lock.key, error=error)
        await self._link.send([unlocking(lock) for lock, it, _ in failed if _is_fill(it)])

    async def _renew(self) -> None:
        try:
            while await self._renew_those_due():
                pass
        except BaseException:
            self._is_renewing = False
            raise

    async def _renew_those_due(self) -> bool:
        with self._mutex:
            if not self.held and time.monotonic() >= self._linger_until:
                self._is_renewing = False
                return False
            self._changed.clear()
            locks = self.held.copy()
        now = time.monotonic()
        due = []
        for lock in locks:
            if lock.give_up_at <= now:
                self._give_up(lock)
            elif lock.renew_at <= now:
                lock.renew_at = now + lock.interval
                due.append(lock)
        # A voided lock is renewed too, since its load is still in flight at a gate.
        replies = await self._link.send([("CACHE.RENEW", lock.name, lock.token) for lock in due])
        for lock, reply in zip(due, replies, strict=True):
            if isinstance(reply, Exception):
                self._reporter.fault("the lock of %r was not renewed", lock.key, reply)
                break
        next_due = min((lock.renew_at for lock in locks), default=math.inf) - time.monotonic()
        await self._changed.wait(max(0, min(next_due, _NAP)))
        return True

    def _give_up(self, lock: Lock) -> None:
        lock.renew_at = lock.give_up_at = math.inf
        log.warning("the load of %r has outlasted max_load, so its lock will run out", lock.key)
        if lock.on_give_up:
            lock.on_give_up()


def unlocking(lock: Lock, how: Sequence[str] = ()) -> Command:
    return ("CACHE.UNLOCK", lock.name, lock.token, *how)


def _is_fill(command: Command) -> bool:
    return command[0] != "CACHE.UNLOCK"
