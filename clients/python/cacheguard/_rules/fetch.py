"""Read-through for one key."""

import contextlib
import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from redis import ResponseError

from .._io.base import REDIS_ERRORS
from ..events import Key
from ..loaders import running
from ..options import Policy
from . import nesting
from .calls import CHECK, DIRECT_RETRY_AFTER, UNREADABLE, Call, Verdict
from .changes import changing
from .copies import Copies, Copy
from .engine import Engine
from .lines import Caller, Lead, Line, Turn
from .loads import log_failed_refresh
from .outcomes import LoadFailed, Private, Raised, RedisFailed, Served, Shed, Step
from .reads import Answer, can_do_without_fresh, find_deleted, fresh, target_of
from .skipping import OFTEN
from .transactions import is_changed

NOT_SENT = object()

_LINE = "cacheguard-line"
_TICK = 0.005
_TRACKING_PAUSE = 1.0
_SHORTEST_WAIT = 1.0  # In the server. Callers leave at their own times, and do not cut it short.


def begins_with_fresh(engine: Engine) -> bool:
    """Whether a fetch begins with a plain FRESH, which its caller can then send."""
    return (
        engine.is_plain
        and engine.misses.share <= OFTEN
        and not (changing or engine.outbox.unsent or engine.outages.down or running.get())
    )


async def fetch(
    engine: Engine,
    key: Key,
    policy: Policy,
    loader: Callable[[], Any],
    deadline: float | None,
    reply: object = NOT_SENT,
) -> Any:
    """`reply` is what FRESH gave or raised, if the caller has sent it."""
    engine.check_open()
    name = engine.link.name(key)
    if reply is NOT_SENT:
        if running.get():
            nesting.refuse_own_key(engine, key, name)
        if changing and is_changed(name):
            return await Fetch(engine, key, name, policy, loader, deadline).alone()
        if (engine.outbox.unsent and engine.outbox.blocks(name)) or (
            engine.outages.down and engine.outages.should_skip(name)
        ):
            return await Fetch(engine, key, name, policy, loader, deadline).without_redis()
        # A filter in another slot is asked before the locking read, which a hit must not pay for.
        asks_filter = policy.guard and engine.client.is_cluster
        if engine.misses.skips_fresh() and not (engine.copies or asks_filter):
            call = Fetch(engine, key, name, policy, loader, deadline)
            if call.may_lock and (value := await call.in_line(skipped_fresh=True)) is not NOT_SENT:
                return value
    began = time.monotonic()
    try:
        if isinstance(reply, Exception):
            command = fresh(name, policy)
            reply = await engine.link.recover(reply, partial(engine.client.call, command), command)
        elif reply is NOT_SENT:
            reply = await _read_fresh(engine, key, name, policy)
    except REDIS_ERRORS as error:
        reply = error
    if isinstance(reply, bytes | Copy):
        data = reply.data if isinstance(reply, Copy) else reply
        # The locking read meets bytes that cannot be decoded again, and reports them.
        with contextlib.suppress(Exception):
            value = None if data is None else policy.codec.decode(data)
            engine.misses.note(False)
            engine.reporter.emit("hit", key)
            return value
    call = Fetch(engine, key, name, policy, loader, deadline)
    if isinstance(reply, Exception) and not can_do_without_fresh(engine, reply):
        call.survive(key, name, reply, began)
        return await call.without_redis()
    if call.may_lock:
        return await call.in_line()
    if policy.early:  # This caller cannot refresh, so a value that is due is still a hit.
        return await fetch(engine, key, policy.changed({"early": 0}), loader, deadline)
    if await find_deleted(engine, [name]):
        engine.reporter.emit("hit", key)
        return None
    return await call.alone()


async def _read_fresh(engine: Engine, key: Key, name: bytes, policy: Policy) -> bytes | Copy | None:
    # A loader would keep a copy whose message is on its way in its own result, for a whole ttl.
    copies = None if running.get() else engine.copies
    copy = copies and await _copy(engine, copies, key, name, policy)
    if copy:
        return copy if isinstance(copy, Copy) else None
    data: bytes | None = await engine.link.call(fresh(name, policy))
    engine.outages.note_up(name)
    return data


async def _copy(
    engine: Engine, copies: Copies, key: Key, name: bytes, policy: Policy
) -> Copy | bool:
    """Returns a fresh copy, or else whether Redis has been found to have nothing fresh."""
    try:
        if copy := await copies.get(name, policy.early):
            return copy
        if time.monotonic() < engine.copies_paused_until:
            return False
        found = await engine.runtime.shield(copies.read(name))
    except REDIS_ERRORS as error:
        # The application's client follows a key that has moved, and reports an error that lasts.
        if not (isinstance(error, ResponseError) and copies.is_tracking(name)):
            engine.copies_paused_until = time.monotonic() + _TRACKING_PAUSE
            engine.reporter.fault("the local cache lost its tracking, at %r", key, error)
        return False
    if isinstance(found, Copy) and policy.early and found.data is not None:
        return found if time.monotonic() + policy.early < found.fresh_until else True
    return found


class Fetch(Call):
    """A call that has found nothing fresh, or has not looked."""

    _has_missed = False
    _has_waited = False
    _is_direct = False
    _checks_values = False

    def __init__(
        self,
        engine: Engine,
        key: Key,
        name: bytes,
        policy: Policy,
        loader: Callable[[], Any],
        deadline: float | None,
    ) -> None:
        super().__init__(engine, policy, loader, deadline)
        self._key = key
        self._target = target_of(engine, key, name, policy)

    async def alone(self) -> Any:
        """Loads with no lock, and shares nothing."""
        return self._deliver(await self._lead(Lead()))

    async def without_redis(self) -> Any:
        """The load takes the place of the read: those who arrive during one share the next."""
        self._note_miss()
        # The line may be waiting for the very slot that this caller is running in.
        if not self.may_lock or nesting.has_slot(self.engine):
            return await self.alone()
        self._is_direct = True
        return await self.in_line()

    async def in_line(self, skipped_fresh: bool = False) -> Any:
        """Returns NOT_SENT if FRESH was skipped, and should be tried after all."""
        policy, target = self.policy, self._target
        # Callers share a read only if it is the one that each would have sent.
        guard = policy.guard and (policy.guard.filter, target.item)
        read = (not policy.stale, policy.early, guard)
        kind: Hashable = (target.name, policy.lag, self._is_direct or read)
        name = kind
        while True:
            line = None if self._is_direct or self._checks_values else self.engine.lines.open(name)
            turn = (line and await self._read_first(line)) or await self._follow(name, line)
            if isinstance(turn, Lead):
                turn = await self._lead(turn)
            elif turn is Step.LOAD_ALONE:
                turn = await self._lead(Lead())
            elif isinstance(turn, Served) and turn.view < min(self.view.began, self.began):
                turn = Step.REJOIN
            if isinstance(turn, Step):
                name = (kind, self) if turn is Step.READ_ALONE else kind
            elif isinstance(turn, Shed):
                self._note_miss()
                return await self.shed(self._key, turn)
            elif isinstance(turn, RedisFailed):
                if skipped_fresh:
                    return NOT_SENT
                self.survive(self._key, target.name, turn.rewound(), self.began)
                return await self.without_redis()
            elif (value := self._deliver(turn)) is not UNREADABLE:
                return value
            elif not self._checks_values:
                # Those who cannot decode the value have a line of their own, which removes it.
                self._checks_values = True
                name = kind = (kind, policy.codec)

    async def _read_first(self, line: Line) -> Turn | None:
        """The caller that opens a line reads for itself. Returns None if it has to wait."""
        engine, answer = self.engine, None
        try:
            reading = self.reader.read_one(self._target, self.view.began)
            answer = await engine.runtime.shield(reading, self._abandon)
            if answer.status == b"busy":
                line.note_busy(answer.seconds)
                return None
            self._serve_in_background(line)
        except BaseException:
            if answer is None:
                self._serve_in_background(line)
            await self._abandon(answer)
            raise
        return Lead(answer.lock, answer.served()) if answer.lock else answer.outcome()

    async def _abandon(self, answer: Answer | None) -> None:
        if answer and answer.lock:
            await self.engine.locks.unlock([answer.lock])

    async def _follow(self, name: Hashable, opened: Line | None) -> Turn:
        lines = self.engine.lines
        caller = Caller(self.view.began, self.view.holds_connection, self.wait_until)
        try:
            if lines.join(name, caller) or opened:
                self._serve_in_background(caller.line)
            turn = await self._wait(caller)
        except BaseException:
            if isinstance(lead := lines.leave(caller), Lead):
                lead.end(lines, Step.REJOIN)
                await self.engine.locks.unlock([lead.lock] if lead.lock else [])
            raise
        if caller.has_waited:
            self._note_miss(waited=True)
        return turn

    async def _wait(self, caller: Caller) -> Turn:
        """`max_wait` bounds the wait for a load, not that for the round trip of a command."""
        lines, runtime = self.engine.lines, self.engine.runtime
        while not await caller.wait(runtime, max(self.next_check() - time.monotonic(), _TICK)):
            line = caller.line
            if (busy_until := line.busy_until) is None and not self.is_late():
                continue
            left = (busy_until or 0.0) - time.monotonic()
            is_behind_load = line.is_group and -left < self.policy.max_load
            verdict = await self.verdict(self._target.name, is_behind_load=is_behind_load)
            if verdict is Verdict.LOAD_ON_OWN_CONNECTION:
                lines.appoint(line, [it for it in line.callers.copy() if it.is_connected], Lead())
            elif verdict is Verdict.LOAD and line is caller.line and caller.turn is None:
                lines.appoint(line, None, Lead())
            elif verdict is Verdict.SHED:
                caller.has_waited = True
                return lines.leave(caller) or Shed(max(left, CHECK))
        assert caller.turn
        return caller.turn

    async def _at_max_wait(self, name: bytes) -> Verdict:
        """With no Redis, what holds a caller back is the limit on direct loads."""
        return Verdict.SHED if self._is_direct else await super()._at_max_wait(name)

    async def _lead(self, lead: Lead) -> Served | Private | Raised:
        """Loads, for this caller and for its group."""
        engine, old, targets = self.engine, lead.old, [self._target]
        locks = [lead.lock] if lead.lock else []
        shared: Turn = Step.REJOIN
        try:
            if old and self.decode_stored(self._key, old.data) is UNREADABLE:
                old = None
            if not old:
                self._note_miss()
            elif await self.refresh_in_background(targets, locks):
                return old
            if lead.group and lead.lock:
                lead.lock.on_give_up = partial(engine.lines.settle, lead.group, Step.REJOIN)
            engine.misses.note(True)
            ending = await self.load(targets, locks, lead.ended is not None)
            outcome = ending[0] if isinstance(ending, list) else ending
            if old and isinstance(outcome, LoadFailed):
                log_failed_refresh(self._key, outcome)
                return old
            if old:
                self._note_miss()
            if outcome.is_shared:
                shared = outcome
            else:
                shared = Step.READ_ALONE if locks or lead.ended else Step.LOAD_ALONE
            return outcome
        finally:
            lead.end(engine.lines, shared)

    def _deliver(self, outcome: Served | Private | Raised) -> Any:
        if isinstance(outcome, Raised):
            nesting.taint()
            raise outcome.rewound()
        value = self.value_of(self._key, outcome)
        if not self._has_missed and value is not UNREADABLE:
            self.engine.misses.note(value is None)
            self.engine.reporter.emit("hit", self._key)
        return value

    def _note_miss(self, waited: bool = False) -> None:
        """Reports each at most once for a call."""
        if not self._has_missed:
            self.engine.reporter.emit("miss", self._key)
        if waited and not self._has_waited:
            self.engine.reporter.emit("wait", self._key, time.monotonic() - self.began)
        self._has_missed = True
        self._has_waited |= waited

    def _serve_in_background(self, line: Line) -> None:
        """So each caller can leave at its own time, and none is stuck in the server."""
        engine = self.engine
        if engine.lines.board(line) and not engine.runtime.spawn(self._serve(line), _LINE):
            engine.lines.dismiss(line, Step.LOAD_ALONE)

    async def _serve(self, line: Line) -> None:
        lines = self.engine.lines
        try:
            while callers := lines.board(line):
                await (self._offer_slot(line) if self._is_direct else self._read(line, callers))
        except BaseException as error:
            lines.dismiss(line, Raised(error) if isinstance(error, Exception) else Step.REJOIN)
            if not isinstance(error, Exception):
                raise

    async def _read(self, line: Line, callers: list[Caller]) -> None:
        """Sends one locking read, which waits in the server if the last one was told `busy`."""
        lines, view = self.engine.lines, max(it.view for it in callers)
        if line.may_park:
            line.may_park = False
            until = max(time.monotonic() + _SHORTEST_WAIT, *(it.until for it in callers))
            answer = await self.reader.wait(self._target, until, view)
        else:
            answer = await self.reader.read_one(self._target, view)
        if answer and self._checks_values and not answer.lock:
            is_unreadable = self.decode_stored(self._key, answer.data) is UNREADABLE
            answer = await self.discard(self._target) if is_unreadable else answer
        if answer is None:
            return
        if answer.status == b"busy":
            line.note_busy(answer.seconds)
            return
        if not answer.lock:
            lines.settle(line, answer.outcome(), callers)
        elif not lines.appoint(line, callers, Lead(answer.lock, answer.served())):
            await self._abandon(answer)
        line.busy_until = None

    async def _offer_slot(self, line: Line) -> None:
        """Has one of the callers load directly, and holds a slot until it has."""
        engine = self.engine
        engine.check_open()
        if not await engine.direct_loads.take():
            line.note_busy(DIRECT_RETRY_AFTER)
            if not await engine.direct_loads.take(DIRECT_RETRY_AFTER, rank=self.began):
                return
        try:
            ended = engine.runtime.signal()
            if engine.lines.appoint(line, None, Lead(ended=ended)):
                line.note_busy(0)
                while not await ended.wait(CHECK):
                    engine.check_open()
        finally:
            engine.direct_loads.release()
