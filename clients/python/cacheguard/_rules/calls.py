"""What a fetch of one key and a fetch of many have in common."""

import logging
import math
import time
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from ..errors import CodecError, ShedError
from ..events import Key
from ..options import Policy
from . import nesting
from .engine import Engine
from .faults import is_outage, is_unreachable
from .loads import Loading
from .outcomes import Private, Served, Shed
from .reads import Answer, Reader, Target, inspect
from .transactions import NO_VIEW, current_view

log = logging.getLogger("cacheguard")

UNREADABLE = object()
DIRECT_RETRY_AFTER = 1.0
CHECK = 0.1  # How often a waiter looks whether it should stop.

_GRACE = 0.25  # For a load's fill to reach its waiters.
_MOST_DISCARDS = 3


class Verdict(Enum):
    """What a caller does that has no answer yet."""

    WAIT = auto()
    SHED = auto()
    LOAD = auto()
    LOAD_ON_OWN_CONNECTION = auto()


class Call(Loading):
    _has_seen_no_lock = False

    def __init__(
        self, engine: Engine, policy: Policy, loader: Callable[..., Any], deadline: float | None
    ) -> None:
        self.engine = engine
        self.policy = policy
        self.loader = loader
        self.deadline = deadline
        self.view = view = current_view()
        self.may_lock = view is NO_VIEW or view.may_lock(policy.lag)
        self.reader = Reader(engine, policy)
        self.began = time.monotonic()
        self.wait_until = self.began + policy.max_wait
        self._discards: dict[Key, int] = {}

    def next_check(self) -> float:
        """When a caller that waits for a load has to ask for a verdict."""
        soon = time.monotonic() + CHECK
        at = min(self.wait_until, soon) if self.view.holds_connection else self.wait_until
        if at > self.began + self.policy.max_wait:
            at = min(at, soon)
        return min(at, self.deadline or math.inf)

    async def verdict(self, name: bytes, *, is_behind_load: bool = False) -> Verdict:
        """A caller in a transaction holds a connection, which the loader may be waiting for."""
        if self.is_late():
            return Verdict.SHED
        if self.view.holds_connection and nesting.may_need_a_connection():
            return Verdict.LOAD_ON_OWN_CONNECTION
        now = time.monotonic()
        if now < self.began + self.policy.max_wait:
            return Verdict.WAIT
        if self.policy.shed_at_max_wait or self.is_seed:
            return Verdict.SHED
        if is_behind_load or nesting.is_loading(self.engine, name, with_lock=self.is_batch):
            self.wait_until = now + _GRACE
        return Verdict.WAIT if now < self.wait_until else await self._at_max_wait(name)

    async def _at_max_wait(self, name: bytes) -> Verdict:
        """A key that is busy with no lock is in a gate's queue, which a load must not jump."""
        fields = await inspect(self.engine, name)
        if fields is None or fields.get(b"lock-ms"):
            return Verdict.LOAD
        if self._has_seen_no_lock:
            return Verdict.SHED
        self._has_seen_no_lock = True  # Or the load has just ended, and the answer is on its way.
        self.wait_until = time.monotonic() + _GRACE
        return Verdict.WAIT

    def value_of(self, key: Key, outcome: Served | Private) -> Any:
        """A miss gives what a hit would, and each caller gets an object of its own."""
        if isinstance(outcome, Private):
            nesting.taint()
            return outcome.value
        if outcome.was_read:
            value = self.decode_stored(key, outcome.data)
        else:
            value = None if outcome.data is None else self.policy.codec.decode(outcome.data)
        if outcome.taints and value is not UNREADABLE:
            nesting.taint()
        return value

    def decode_stored(self, key: Key, data: bytes | None) -> Any:
        """Returns UNREADABLE if the key has to be loaded again."""
        try:
            return None if data is None else self.policy.codec.decode(data)
        except Exception as error:
            if key not in self._discards:
                self._discards[key] = 0
                self.engine.reporter.fault(
                    "%r cannot be decoded, so it is loaded again", key, error
                )
            return UNREADABLE

    async def discard(self, target: Target) -> Answer | None:
        """Removes a value that cannot be decoded, so that its key can be locked."""
        self._discards[target.key] += 1
        if self._discards[target.key] > _MOST_DISCARDS:
            cause = "another writer keeps storing what the codec cannot decode"
            return Answer(b"error", error=CodecError(f"{target.key!r} cannot be read: {cause}"))
        [reply] = await self.engine.link.send([("CACHE.INVALIDATE", target.name)])
        return Answer(b"error", error=reply) if isinstance(reply, Exception) else None

    async def shed(self, key: Key, shed: Shed) -> Any:
        nesting.taint()
        if self.is_late():
            raise TimeoutError(f"the timeout passed while waiting for {key!r}")
        error = ShedError(shed.retry_after)
        self.engine.reporter.emit("shed", key, error=error)
        if self.policy.fallback is None:
            raise error
        return await self.engine.runtime.call(self.policy.fallback, key, error)

    def survive(self, key: Key, name: bytes, error: Exception, since: float) -> None:
        """Raises a failure of Redis, unless the call is to load directly."""
        engine = self.engine
        engine.reporter.emit("error", key, error=error)
        if self.is_seed or not (engine.settings.direct_loads and is_outage(error)):
            nesting.taint()
            raise error
        # A server that only refuses writes answers at once, and still has hits to give.
        if is_unreachable(error) and engine.outages.note_down(name, time.monotonic() - since):
            log.warning("loading directly, since Redis failed: %s", error)
