"""Locking reads: the commands, and what their answers say."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._io.base import REDIS_ERRORS, Command
from ..errors import ClosedError
from ..events import Key
from ..options import HOUR, Policy
from .engine import Engine
from .faults import is_outage, is_unreachable, refuses_writes
from .locks import Lock
from .outcomes import RedisFailed, Served, Shed
from .pacing import pauses

_MOST_KEYS = 1000
_MFRESH_PAUSE = 60.0


@dataclass(eq=False, slots=True)
class Target:
    key: Key
    name: bytes
    item: bytes | None
    """The key's item in the guard."""


@dataclass(slots=True)
class Answer:
    status: bytes
    data: bytes | None = None
    lock: Lock | None = None
    seconds: float = 0.0
    error: Exception | None = None
    is_handed_over: bool = False

    @property
    def serves(self) -> bool:
        return self.status in (b"hit", b"stale", b"absent")

    def served(self) -> Served | None:
        taints = self.is_handed_over or self.status == b"stale"
        return Served(self.data, True, taints) if self.serves else None

    def outcome(self) -> Served | Shed | RedisFailed:
        """What it means to a caller that does not load."""
        return RedisFailed(self.error) if self.error else self.served() or Shed(self.seconds)


def target_of(engine: Engine, key: Key, name: bytes, policy: Policy) -> Target:
    item = engine.client.encode(policy.guard.item_for(key)) if policy.guard else None
    return Target(key, name, item)


class Reader:
    """The locking reads of one call. Each lock that they win is held until it is given back.

    `view` is when the reader's view of the database began, or infinite if it has none.
    """

    batch: str | None = None
    _pauses: Iterator[float] | None = None

    def __init__(self, engine: Engine, policy: Policy) -> None:
        self._engine = engine
        self._policy = policy
        self._filter = engine.link.name(policy.guard.filter) if policy.guard else None

    async def read_one(self, target: Target, view: float) -> Answer:
        engine = self._engine
        if self._filter is not None and not engine.client.share_slot(self._filter, target.name):
            return (await self.read([target], view))[0]
        engine.check_open()
        asked_at, reply = engine.misses.asking(), None
        try:
            reply = await engine.link.call(self._command(target, view))
        except REDIS_ERRORS as error:
            reply = error
        finally:
            engine.misses.answered(asked_at, has_failed=not isinstance(reply, list))
        answer = self._answer(target, reply)
        if answer.error and refuses_writes(answer.error):
            return (await self._read_without_lock([target])).get(target, answer)
        return (await self._unless_closed([answer]))[0] if engine.is_closed else answer

    async def read(self, targets: Sequence[Target], view: float = math.inf) -> list[Answer]:
        self._engine.check_open()
        known = await self._ask_filter(targets) if self._filter is not None else {}
        asked = [target for target in targets if target not in known]
        replies = await self._engine.link.send([self._command(it, view) for it in asked])
        known |= {it: self._answer(it, reply) for it, reply in zip(asked, replies, strict=True)}
        if refused := [it for it in asked if refuses_writes(known[it].error)]:
            known |= await self._read_without_lock(refused)
        return await self._unless_closed([known[target] for target in targets])

    async def wait(self, target: Target, until: float, view: float) -> Answer | None:
        """Waits in the server. Returns None after a pause instead, if the caller must ask again."""
        self._engine.check_open()
        self._pauses = self._pauses or pauses(0.01, 0.2)
        pause = min(next(self._pauses), until - time.monotonic())
        resume_at = time.monotonic() + pause
        command = partial(self._command, target, view)
        reply = await self._engine.parking.wait(target.name, command, until, pause)
        if reply is not None and reply[0] != b"busy":
            answer = self._answer(target, reply)
            answer.is_handed_over = not answer.seconds
            return (await self._unless_closed([answer]))[0]
        # The server also answers at once when it has no memory for one more waiter.
        await self._engine.runtime.sleep(max(0, resume_at - time.monotonic()))
        return None

    def _command(self, target: Target, view: float) -> Command:
        policy = self._policy
        command: list[str | bytes]
        if self._filter is not None and self._engine.client.share_slot(self._filter, target.name):
            command = ["CACHE.BLOOMGET", target.name, self._filter, target.item or b""]
            command += ["LOGICAL"] if policy.stale else []
        else:
            command = ["CACHE.LOGICALGET" if policy.stale else "CACHE.GETLOCK", target.name]
        command += (b"WITHTTL", b"WITHVERSION")
        if policy.margin:
            command += ["EARLY", policy.margin]
        if self.batch:
            command += ["BATCH", self.batch]
        lag = policy.lag
        # Rounded down, so that the reader is not handed a row that is older than its view.
        if (lag or view < math.inf) and (
            ms := int(min(max(0, time.monotonic() - view) + lag, HOUR) * 1000)
        ):
            command += ["LAG", f"{ms}ms"]
        return command

    def _answer(self, target: Target, reply: Any) -> Answer:
        if isinstance(reply, Exception):
            return Answer(b"error", error=reply)
        self._engine.outages.note_up(target.name)
        status, data, token, ms, version = reply
        lock = None
        if token is not None:
            floor = None if version is None else int(version)
            # With a value, WITHTTL gives that value's time and not the lock's.
            lasts = ms / 1000 if status == b"miss" else None
            lock = self._engine.locks.hold(target.key, target.name, token, floor, lasts)
        return Answer(status, data, lock, ms / 1000)

    async def _ask_filter(self, targets: Sequence[Target]) -> dict[Target, Answer]:
        """BLOOMGET cannot ask a filter in another slot. Like the server, this fails open."""
        assert self._filter is not None
        apart = [it for it in targets if not self._engine.client.share_slot(self._filter, it.name)]
        if not apart:
            return {}
        check: Command = ("CACHE.BFCHECK", self._filter, *(target.item or b"" for target in apart))
        [passed] = await self._engine.link.send([check])
        if is_outage(passed):
            self._engine.reporter.fault("the guard of %r was not asked", apart[0].key, passed)
            return {}
        if isinstance(passed, Exception):
            return dict.fromkeys(apart, Answer(b"error", error=passed))
        # As with BLOOMGET, the filter speaks only for a key that has nothing to serve.
        rejected = [it for it, ok in zip(apart, passed, strict=True) if not ok]
        return dict.fromkeys(rejected, Answer(b"absent")) | await self._read_without_lock(rejected)

    async def _read_without_lock(self, targets: Sequence[Target]) -> dict[Target, Answer]:
        """A server that refuses writes still has its null markers and stale values.

        CACHE.GET also gives a distrusted value, which may be an old row from before a crash.
        """
        states = await self._engine.link.send([("CACHE.INSPECT", it.name) for it in targets])
        targets = [it for it, state in zip(targets, states, strict=True) if _is_trusted(state)]
        replies = await self._engine.link.send([("CACHE.GET", it.name) for it in targets])
        usable = (b"hit", b"absent", b"stale") if self._policy.stale else (b"hit", b"absent")
        return {
            target: Answer(reply[0], reply[1])
            for target, reply in zip(targets, replies, strict=True)
            if not isinstance(reply, Exception) and reply[0] in usable
        }

    async def _unless_closed(self, answers: list[Answer]) -> list[Answer]:
        if self._engine.is_closed:
            await self._engine.locks.unlock(locks_of(answers))
            raise ClosedError
        return answers


def locks_of(answers: Iterable[Answer]) -> list[Lock]:
    return [answer.lock for answer in answers if answer.lock]


async def inspect(engine: Engine, name: bytes) -> dict[bytes, Any] | None:
    """Gives no fields for a missing key, and None if Redis does not tell."""
    [reply] = await engine.link.send([("CACHE.INSPECT", name)])
    return _fields_of(reply)


def _fields_of(reply: Any) -> dict[bytes, Any] | None:
    if isinstance(reply, Exception):
        return None
    return (
        dict(zip(reply[::2], reply[1::2], strict=True)) if isinstance(reply, list) else reply or {}
    )


def _is_trusted(state: Any) -> bool:
    """Whether a reply to CACHE.INSPECT is of a key that exists, and not from before a crash."""
    fields = _fields_of(state)
    return bool(fields and b"distrusted" not in fields)


def fresh(name: bytes, policy: Policy) -> Command:
    return ("CACHE.FRESH", name, policy.margin) if policy.margin else ("CACHE.FRESH", name)


async def read_fresh(engine: Engine, names: Sequence[bytes], policy: Policy) -> list[Any]:
    """Returns what FRESH gives or raises for each key. One MFRESH costs far less, if it will do."""
    link = engine.link
    is_refused = time.monotonic() < engine.mfresh_paused_until
    if names[1:] and not (policy.margin or engine.client.is_cluster or is_refused):
        replies: list[Any] = []
        try:
            for start in range(0, len(names), _MOST_KEYS):
                replies += await link.call(("CACHE.MFRESH", *names[start : start + _MOST_KEYS]))
            return replies
        except REDIS_ERRORS as error:
            # A plain client can be used with a cluster that has one shard.
            is_cross_slot = "hash to the same slot" in str(error)
            is_denied = "'cache.mfresh' command" in str(error).lower()
            if not (is_cross_slot or is_denied):
                return replies + [error] * (len(names) - len(replies))
            engine.mfresh_paused_until = time.monotonic() + _MFRESH_PAUSE
    return await link.send([fresh(name, policy) for name in names])


async def find_deleted(engine: Engine, names: Sequence[bytes]) -> set[bytes]:
    """FRESH hides a null marker. One with no end is a deletion that has yet to be flushed."""
    questions = [(("CACHE.INSPECT", it), ("CACHE.GET", it, "WITHTTL")) for it in names]
    replies = await engine.link.send([command for pair in questions for command in pair])
    return {
        name
        for name, state, reply in zip(names, replies[::2], replies[1::2], strict=True)
        if _is_trusted(state) and isinstance(reply, list) and reply[0] == b"absent" and reply[3] < 0
    }


def can_do_without_fresh(engine: Engine, error: Exception) -> bool:
    """A FRESH that was pinned to its primary was not retried, as a locking read will be."""
    return engine.client.prefers_replicas and is_unreachable(error)
