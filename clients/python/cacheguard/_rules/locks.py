"""The locks that this process holds: renewed while they load, and given back exactly once."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from .._io.base import Command, Runtime
from ..events import Key
from .link import Link
from .reporter import Reporter

log = logging.getLogger("cacheguard")

FAILED = ("FAILED",)
OUTLASTED_CALLER = ("FAILED", "0")
PASS = ("PASS",)

_RENEWALS_PER_LOCK_TIME = 3
_ASSUMED_LOCK_TIME = 0.3  # Until a miss has told the real one. Too short only costs commands.
_LINGER = 0.1  # How long the renewer outlives the last lock, so that a run of loads shares one.


@dataclass(eq=False, slots=True)
class Lock:
    key: Key
    name: bytes
    token: bytes
    floor: int | None
    interval: float
    renew_at: float
    give_up_at: float
    on_give_up: Callable[[], None] = field(default=lambda: None)
    """Frees the callers who share the load, once nobody should wait for it any longer."""
    tags: tuple[bytes, ...] = ()
    """The tags of fetches that the loader made for this same key, which its fill must carry."""
    is_uncached: bool = False
    """One of those fetches gave a result that is not to be cached."""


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
        self,
        key: Key,
        name: bytes,
        token: bytes,
        floor: int | None,
        lasts: float | None,
        max_load: float,
    ) -> Lock:
        """`lasts` is the lock's time, which the server tells only to a caller with no value."""
        now = time.monotonic()
        if lasts is not None:
            self._lock_time = lasts
        interval = self._lock_time / _RENEWALS_PER_LOCK_TIME
        lock = Lock(key, name, token, floor, interval, now + interval, now + max_load)
        with self._mutex:
            self.held.add(lock)
            self._linger_until = now + _LINGER
            if not self._is_renewing:
                self._is_renewing = self._runtime.spawn(self._renew(), "cacheguard-renewer")
            elif interval < _LINGER:
                self._changed.set()
        return lock

    async def unlock(self, locks: Iterable[Lock], how: Sequence[str] = ()) -> None:
        await self.give_back([(lock, unlocking(lock, how)) for lock in locks])

    async def give_back(self, endings: Sequence[tuple[Lock, Command]]) -> None:
        """Sends each lock's fill or UNLOCK, even if the caller is cancelled meanwhile."""
        with self._mutex:
            endings = [(lock, command) for lock, command in endings if lock in self.held]
            self.held.difference_update(lock for lock, _ in endings)
        if endings:
            await self._runtime.shield(self._send(endings))

    async def close(self) -> None:
        locks = self.held.copy()
        await self.unlock(locks)
        for lock in locks:
            lock.on_give_up()
        self._linger_until = 0.0
        self._changed.set()

    async def _send(self, endings: Sequence[tuple[Lock, Command]]) -> None:
        """A fault in Redis is only reported: the load's outcome matters more to the caller."""
        replies = await self._link.send([command for _, command in endings])
        still_held, is_logged = [], False
        for (lock, command), reply in zip(endings, replies, strict=True):
            if not isinstance(reply, Exception):
                continue
            # After a fill's error, such as OOM, the lock and its place in a gate are still held.
            if command[0] != "CACHE.UNLOCK":
                still_held.append((lock, unlocking(lock)))
            self._reporter.emit("error", lock.key, error=reply)
            if not is_logged:
                log.error("%s failed for %r", command[0], lock.key, exc_info=reply)
            is_logged = True
        if still_held:
            await self._send(still_held)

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
            locks = list(self.held)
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
        await self._changed.wait(max(0, min(next_due, _LINGER)))
        return True

    def _give_up(self, lock: Lock) -> None:
        lock.renew_at = lock.give_up_at = math.inf
        log.warning("the load of %r has outlasted max_load, so its lock will run out", lock.key)
        lock.on_give_up()


def unlocking(lock: Lock, how: Sequence[str] = ()) -> Command:
    return ("CACHE.UNLOCK", lock.name, lock.token, *how)
