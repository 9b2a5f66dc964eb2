"""Read-through for one key."""

import contextlib
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from redis import ResponseError

from .._io.base import REDIS_ERRORS
from ..events import Key
from ..options import Policy
from .calls import UNREADABLE, Call
from .copies import Copies, Copy
from .engine import Engine
from .lines import Caller, Line
from .loads import log_failed_refresh
from .nesting import is_in_direct_load, own_lock
from .outcomes import LoadFailed, Outcome, Private, Raised, RedisFailed, Served, Shed, Step
from .reads import Answer, can_do_without_fresh, fresh, locks_of, target_of

NOT_SENT = object()
_TRACKING_PAUSE = 1.0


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
    engine.review_shortcut()
    link = engine.link
    name = link.name(key)
    if reply is NOT_SENT and engine.outages.down and engine.outages.should_skip(name):
        return await Fetch(engine, key, policy, loader, deadline).without_redis()
    began = time.monotonic()
    try:
        if isinstance(reply, Exception):
            command = fresh(name, policy)
            reply = await link.recover(reply, partial(engine.client.call, command), command)
        elif reply is NOT_SENT:
            reply = await _read_fresh(engine, key, name, policy)
    except REDIS_ERRORS as error:
        reply = error
    if isinstance(reply, bytes | Copy):
        data = reply.data if isinstance(reply, Copy) else reply
        # The locking read meets bytes that cannot be decoded again, and reports them.
        with contextlib.suppress(Exception):
            value = None if data is None else policy.codec.decode(data)
            engine.reporter.emit("hit", key)
            return value
    call = Fetch(engine, key, policy, loader, deadline)
    if isinstance(reply, Exception) and not can_do_without_fresh(engine, reply):
        call.survive(key, name, reply, began)
        return await call.without_redis()
    return await call.through_redis()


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
    """A call that found nothing fresh."""

    def __init__(
        self,
        engine: Engine,
        key: Key,
        policy: Policy,
        loader: Callable[[], Any],
        deadline: float | None,
    ) -> None:
        super().__init__(engine, policy, loader, deadline)
        self._key = key
        self._target = target_of(engine, key, policy)
        self._has_missed = False
        self._has_waited = False
        self._is_abandoned = False

    async def through_redis(self) -> Any:
        policy, target = self.policy, self._target
        if lock := own_lock(self.engine, target.name):
            self._note_miss()
            ending = await self.loading.load_within({self._key: lock})
            return await self._deliver(ending[0] if isinstance(ending, list) else ending)
        # Callers share a read only if it is the one that each would have sent.
        guard = policy.guard and (policy.guard.filter, target.item)
        kind = (target.name, bool(policy.stale), policy.early, guard)
        step = Step.REJOIN
        while True:
            turn: Line | Outcome | Step = Line()
            if step is Step.REJOIN:
                turn = await self.engine.lines.follow(kind, self.loading.wait_until)
            if isinstance(turn, Line):
                outcome: Outcome | Step = await self._lead(turn)
            else:
                outcome = turn
                if not isinstance(outcome, RedisFailed) and _took_a_load(outcome):
                    self._note_miss(waited=True)
            if isinstance(outcome, Step):
                step = outcome
            elif isinstance(outcome, RedisFailed):
                self.survive(self._key, target.name, outcome.rewound(), self.began)
                return await self.without_redis()
            elif (value := await self._deliver(outcome)) is not UNREADABLE:
                return value

    async def without_redis(self) -> Any:
        """The load takes the place of the read: those who arrive during one share the next."""
        lines = self.engine.direct_lines
        self._note_miss()
        # A line's leader may be waiting for the very slot that this caller is running in.
        step = Step.READ_ALONE if is_in_direct_load(self.engine) else Step.REJOIN
        while True:
            turn: Line | Outcome | Step = Line()
            if step is Step.REJOIN:
                turn = await lines.follow(self._target.name, self.loading.wait_until)
            if isinstance(turn, Line):
                line, turn = turn, Step.REJOIN
                line.busy_until = time.monotonic()
                try:
                    ending = await self.load_directly([self._key], partial(lines.board, line))
                    turn = ending[0] if isinstance(ending, list) else ending
                finally:
                    lines.settle(lines.depart(line), _for_the_group(turn))
            if not isinstance(turn, Step):
                return await self._deliver(turn)
            step = turn

    async def _deliver(self, outcome: Outcome) -> Any:
        if isinstance(outcome, Raised):
            raise outcome.rewound()
        if isinstance(outcome, Shed):
            self._note_miss()
            return await self.shed(self._key, outcome)
        if isinstance(outcome, Private):
            return outcome.value
        if not outcome.is_stored:
            return self.decode_loaded(outcome.data)
        value = self.decode_stored(self._key, outcome.data)
        if value is not UNREADABLE and not self._has_missed:
            self.engine.reporter.emit("hit", self._key)
        return value

    async def _lead(self, line: Line) -> Outcome:
        lines = self.engine.lines
        try:
            abandoned = partial(self._abandon, line)
            answer = await self.engine.runtime.shield(self._read(line), abandoned)
        except Exception:
            lines.step_down(line)
            raise
        except BaseException:
            self._is_abandoned = True
            raise
        if answer.status == b"busy":
            lines.step_down(line)
            self._note_miss(waited=True)
            return Shed(answer.seconds)
        has_waited = line.busy_until is not None
        group = lines.depart(line)
        if not answer.serves and answer.lock:
            self._note_miss(has_waited)
            return await self._load(answer, group)
        outcome = _outcome_of(answer, has_waited)
        lines.settle(group, outcome)
        if has_waited:
            self._note_miss(waited=True)
        return await self._refresh(answer, outcome) if answer.lock else outcome

    async def _read(self, line: Line) -> Answer:
        """Reads until there is an answer, or it is time to give up."""
        lines, until = self.engine.lines, self.loading.wait_until
        while True:
            lines.board(line)
            [answer] = await self.reader.read([self._target])
            if answer.status == b"busy":
                line.busy_until = time.monotonic() + answer.seconds
                if self._is_abandoned or time.monotonic() >= until:
                    return answer
                lines.board(line)
                answer = await self.reader.wait(self._target, until) or answer
            if self.decode_stored(self._key, answer.data) is UNREADABLE:
                if answer.lock:
                    return answer._replace(status=b"miss", data=None)
                if failure := await self.discard(self._target):
                    return failure
            elif answer.status != b"busy" or self._is_abandoned:
                return answer

    async def _abandon(self, line: Line, answer: Answer | None) -> None:
        """The leader was cancelled while its read was under way."""
        lines = self.engine.lines
        try:
            await self.engine.locks.unlock(locks_of([answer] if answer else []))
        finally:
            if answer and answer.serves:
                outcome = _outcome_of(answer, line.busy_until is not None)
                lines.settle(lines.depart(line), outcome)
            else:
                lines.step_down(line)

    async def _load(self, answer: Answer, group: list[Caller]) -> Outcome:
        assert answer.lock
        lines = self.engine.lines
        for caller in group:
            caller.is_behind_load = True
        answer.lock.on_give_up = partial(lines.settle, group, Step.REJOIN)
        shared: Outcome | Step = Step.REJOIN
        try:
            ending = await self.loading.load([answer.lock])
            outcome = ending[0] if isinstance(ending, list) else ending
            shared = _for_the_group(outcome)
            return outcome
        finally:
            lines.settle(group, shared)

    async def _refresh(self, answer: Answer, old: Outcome) -> Outcome:
        if self.engine.settings.background_refresh:
            await self.loading.refresh_in_background(locks_of([answer]))
            return old
        ending = await self.loading.load(locks_of([answer]))
        if isinstance(ending, LoadFailed):
            log_failed_refresh(self._key, ending)
            return old
        self._note_miss()
        return ending[0] if isinstance(ending, list) else ending

    def _note_miss(self, waited: bool = False) -> None:
        """Reports each at most once for a call."""
        if not self._has_missed:
            self.engine.reporter.emit("miss", self._key)
        if waited and not self._has_waited:
            self.engine.reporter.emit("wait", self._key, time.monotonic() - self.began)
        self._has_missed = True
        self._has_waited |= waited


def _outcome_of(answer: Answer, waited: bool) -> Outcome:
    if answer.error:
        return RedisFailed(answer.error)
    if answer.serves:
        return Served(answer.data, is_stored=True, waited=waited)
    return Shed(answer.seconds, waited)


def _took_a_load(outcome: Outcome | Step) -> bool:
    """Whether a caller that shared this outcome has waited for someone's load."""
    if isinstance(outcome, Served):
        return outcome.waited or not outcome.is_stored
    return not isinstance(outcome, Shed) or outcome.waited


def _for_the_group(outcome: Outcome | Step) -> Outcome | Step:
    """What a load's outcome means to the callers who shared it."""
    if isinstance(outcome, Served | LoadFailed | Step):
        return outcome
    return Step.REJOIN if isinstance(outcome, Shed) else Step.READ_ALONE
