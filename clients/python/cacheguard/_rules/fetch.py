"""Read-through for one key."""

import contextlib
import math
import time
from collections.abc import Awaitable, Callable, Hashable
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
from .lines import Caller, Lead, Line, Turn, newest_view
from .loads import log_failed_refresh
from .outcomes import LoadFailed, Outcome, Private, Raised, RedisFailed, Served, Shed, Step
from .reads import can_do_without_fresh, fresh, target_of
from .skipping import OFTEN
from .transactions import is_changed

NOT_SENT = object()

_TRACKING_PAUSE = 1.0
_SHORTEST_WAIT = 1.0  # In the server. Callers leave at their own times, and do not cut it short.

Round = Callable[[Line, list[Caller]], Awaitable[None]]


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
        if changing and is_changed(engine, name):
            return await Fetch(engine, key, name, policy, loader, deadline).alone()
        if (engine.outbox.unsent and engine.outbox.blocks(name)) or (
            engine.outages.down and engine.outages.should_skip(name)
        ):
            return await Fetch(engine, key, name, policy, loader, deadline).without_redis()
        # A filter in another slot is asked before the locking read, which a hit must not pay for.
        asks_filter = policy.guard and engine.client.is_cluster
        if engine.misses.skips_fresh() and not (engine.copies or asks_filter):
            call = Fetch(engine, key, name, policy, loader, deadline)
            if call.may_lock and (value := await call.through_redis(skipped=True)) is not NOT_SENT:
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
        return await call.through_redis()
    if policy.early:  # This caller cannot refresh, so a value that is due is still a hit.
        return await fetch(engine, key, policy.changed({"early": 0}), loader, deadline)
    return await call.alone()


async def _read_fresh(engine: Engine, key: Key, name: bytes, policy: Policy) -> bytes | Copy | None:
    copy = engine.copies and await _copy(engine, engine.copies, key, name, policy)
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
        self.may_lock = self.view.may_lock(engine.settings.lag)

    async def alone(self) -> Any:
        """Loads with no lock, and shares nothing."""
        return await self._deliver(await self._lead(Lead()))

    async def without_redis(self) -> Any:
        """The load takes the place of the read: those who arrive during one share the next."""
        self._note_miss()
        # The line may be waiting for the very slot that this caller is running in.
        if not self.may_lock or nesting.has_slot(self.engine):
            return await self.alone()
        self._is_direct = True
        return await self._share(self._target.name, self._offer_slot)

    async def through_redis(self, skipped: bool = False) -> Any:
        """Returns NOT_SENT if FRESH was skipped, and should be tried after all."""
        policy, target = self.policy, self._target
        # Callers share a read only if it is the one that each would have sent.
        guard = policy.guard and (policy.guard.filter, target.item)
        kind = (target.name, bool(policy.stale), policy.early, guard)
        return await self._share(kind, self._read, skipped)

    # The caller's part.

    async def _share(self, kind: Hashable, serve: Round, skipped: bool = False) -> Any:
        name = kind
        while True:
            self.engine.check_open()
            turn = await self._take_turn(name, serve)
            if turn is Step.LOAD_ALONE:
                turn = Lead()
            if isinstance(turn, Lead):
                turn = await self._lead(turn)
            elif isinstance(turn, Served) and turn.view < min(self.view.began, self.began):
                turn = Step.REJOIN
            if isinstance(turn, Step):
                name = (kind, self) if turn is Step.READ_ALONE else kind
            elif isinstance(turn, RedisFailed):
                if skipped:
                    return NOT_SENT
                self.survive(self._key, self._target.name, turn.rewound(), self.began)
                return await self.without_redis()
            elif (value := await self._deliver(turn)) is not UNREADABLE:
                return value
            else:  # Those who cannot decode it have a line of their own, which removes the value.
                name = kind = (self._target.name, bool(self.policy.stale), self.policy.codec)

    async def _take_turn(self, name: Hashable, serve: Round) -> Turn:
        engine = self.engine
        caller = Caller(self.view.began, self.view.holds_connection, self.wait_until)
        try:
            if engine.lines.join(name, caller):
                await engine.runtime.detach(self._open(caller.line, serve))
            turn = caller.turn or await self._wait(caller)
        except BaseException:
            if isinstance(lead := engine.lines.leave(caller), Lead):
                await self._decline(lead)
            raise
        if caller.has_waited:
            self._note_miss(waited=True)
        return turn

    async def _wait(self, caller: Caller) -> Turn:
        """`max_wait` bounds the wait for a load, not that for the round trip of a command."""
        engine = self.engine
        while not await caller.wait(
            engine.runtime, max(self.next_check() - time.monotonic(), 0.005)
        ):
            line = caller.line
            if line.busy_until is None and not self.is_late():
                continue
            verdict = await self.verdict(self._target.name, is_behind_load=line.is_group)
            if verdict is Verdict.LOAD_ON_OWN_CONNECTION:
                connected = [it for it in line.callers.copy() if it.holds_connection]
                engine.lines.appoint(line, connected, Lead())
            elif verdict is Verdict.LOAD and line is caller.line and caller.turn is None:
                engine.lines.appoint(line, None, Lead())
            elif verdict is Verdict.SHED:
                caller.has_waited = True
                retry_after = (line.busy_until or 0.0) - time.monotonic()
                return engine.lines.leave(caller) or Shed(max(retry_after, CHECK))
        assert caller.turn
        return caller.turn

    async def _at_max_wait(self, name: bytes) -> Verdict:
        """With no Redis, what holds a caller back is the limit on direct loads."""
        return Verdict.SHED if self._is_direct else await super()._at_max_wait(name)

    async def _lead(self, lead: Lead) -> Outcome:
        engine, old, group = self.engine, lead.old, lead.group
        locks = [lead.lock] if lead.lock else []
        shared: Turn = Step.REJOIN
        try:
            if old and self.decode_stored(self._key, old.data) is UNREADABLE:
                old = None
            if old and await self.refresh_in_background([self._target], locks):
                return old
            if not old:
                self._note_miss()
            if group and locks:
                locks[0].on_give_up = partial(engine.lines.settle, group, Step.REJOIN)
            engine.misses.note(True)
            ending = await self.load([self._target], locks, has_slot=bool(lead.ended))
            outcome = ending[0] if isinstance(ending, list) else ending
            if old and isinstance(outcome, LoadFailed):
                log_failed_refresh(self._key, outcome)
                return old
            self._note_miss()
            if not isinstance(outcome, Private) and outcome.is_shared:
                shared = outcome
            else:
                shared = Step.READ_ALONE if locks or lead.ended else Step.LOAD_ALONE
            return outcome
        finally:
            if group:
                engine.lines.settle(group, shared)
            if lead.ended:
                lead.ended.set()

    async def _decline(self, lead: Lead) -> None:
        """The caller left just as it was told to load."""
        if lead.group:
            self.engine.lines.settle(lead.group, Step.REJOIN)
        if lead.ended:
            lead.ended.set()
        if lead.lock:
            await self.engine.locks.unlock([lead.lock])

    async def _deliver(self, outcome: Outcome) -> Any:
        if isinstance(outcome, Raised):
            raise outcome.rewound()
        if isinstance(outcome, Shed):
            self._note_miss()
            return await self.shed(self._key, outcome)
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

    # The line's part. It goes on whatever becomes of the caller that opened the line.

    async def _open(self, line: Line, serve: Round) -> None:
        """Serves the first round, which never waits, and leaves the rest to the background."""
        engine = self.engine
        try:
            await self._round(line, serve, engine.lines.board(line))
        finally:
            if engine.lines.board(line) and not engine.runtime.spawn(
                self._serve(line, serve), "cacheguard-line"
            ):
                while engine.lines.board(line):
                    engine.lines.settle(line, Step.LOAD_ALONE)

    async def _serve(self, line: Line, serve: Round) -> None:
        lines = self.engine.lines
        line.is_in_background = True
        try:
            while callers := lines.board(line):
                await self._round(line, serve, callers)
        except BaseException:
            while lines.board(line):
                lines.settle(line, Step.REJOIN)
            raise

    async def _round(self, line: Line, serve: Round, callers: list[Caller]) -> None:
        try:
            if callers:
                await serve(line, callers)
        except Exception as error:
            self.engine.lines.settle(line, Raised(error), callers)

    async def _read(self, line: Line, callers: list[Caller]) -> None:
        """Sends one locking read, which waits in the server if the last one was told `busy`."""
        lines, answer = self.engine.lines, None
        if line.may_park:
            until = max(time.monotonic() + _SHORTEST_WAIT, *(it.until for it in callers))
            answer = await self.reader.wait(self._target, until, newest_view(callers))
            line.may_park = False
            if answer is None:
                return
        else:
            answer = await self.reader.read_one(self._target, newest_view(callers))
        if answer.status == b"busy":
            line.may_park, line.busy_until = True, time.monotonic() + answer.seconds
            return
        is_unreadable = self._discards and self.decode_stored(self._key, answer.data) is UNREADABLE
        if is_unreadable and not answer.lock and not (answer := await self.discard(self._target)):
            return
        if not answer.lock:
            lines.settle(line, answer.outcome(), callers)
        elif not lines.appoint(line, callers, Lead(answer.lock, answer.served())):
            await self.engine.locks.unlock([answer.lock])
        line.busy_until = None

    async def _offer_slot(self, line: Line, _: list[Caller]) -> None:
        """Has one of the callers load directly, and holds a slot until it has."""
        engine = self.engine
        if not line.is_in_background:
            return
        if not await engine.direct_loads.take():
            line.busy_until = time.monotonic() + DIRECT_RETRY_AFTER
            if not await engine.direct_loads.take(DIRECT_RETRY_AFTER, rank=self.began):
                return
        try:
            ended = engine.runtime.signal()
            if engine.lines.appoint(line, None, Lead(ended=ended)):
                line.busy_until = time.monotonic()
                await ended.wait(math.inf)
        finally:
            engine.direct_loads.release()
