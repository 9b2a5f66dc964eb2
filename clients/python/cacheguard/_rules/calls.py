"""What a fetch of one key and a fetch of many have in common."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import CodecError, ShedError
from ..events import Key
from ..options import Policy
from .engine import Engine
from .faults import is_outage, is_unreachable
from .loads import Loading, Results
from .nesting import is_in_direct_load
from .outcomes import Raised, Shed
from .reads import Answer, Reader, Target

log = logging.getLogger("cacheguard")

UNREADABLE = object()
_MOST_DISCARDS = 3
_DIRECT_RETRY_AFTER = 1.0


class Call:
    def __init__(
        self,
        engine: Engine,
        policy: Policy,
        loader: Callable[..., Any],
        deadline: float | None,
        is_batch: bool = False,
    ) -> None:
        self.engine = engine
        self.policy = policy
        self.loading = Loading(engine, policy, loader, deadline, is_batch)
        self.reader = Reader(engine, policy)
        self.may_load_directly = engine.settings.direct_loads > 0
        self.began = time.monotonic()
        self._discards: dict[Key, int] = {}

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

    def decode_loaded(self, data: bytes | None) -> Any:
        """A miss gives what a hit would, and each caller gets an object of its own."""
        return None if data is None else self.policy.codec.decode(data)

    async def shed(self, key: Key, shed: Shed) -> Any:
        if self.loading.is_late():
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
        if not (self.may_load_directly and is_outage(error)):
            raise error
        # A server that only refuses writes answers at once, and still has hits to give.
        if is_unreachable(error) and engine.outages.note_down(name, time.monotonic() - since):
            log.warning("loading directly, since Redis failed: %s", error)
        engine.review_shortcut()

    async def load_directly(
        self, keys: Sequence[Key], starting: Callable[[], None] = lambda: None
    ) -> Results | Raised | Shed:
        if is_in_direct_load(self.engine):  # It runs in the slot of the loader that called it.
            return await self.loading.load_directly(keys)
        slots = self.engine.direct_loads
        if not await slots.take(self.loading.wait_until - time.monotonic()):
            return Shed(_DIRECT_RETRY_AFTER)
        try:
            starting()
            return await self.loading.load_directly(keys)
        finally:
            slots.release()
