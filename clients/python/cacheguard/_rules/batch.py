"""Read-through for many keys, with one query for the misses."""

import secrets
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..events import Key
from ..loaders import running
from ..options import Policy, several
from . import nesting
from .calls import CHECK, DIRECT_RETRY_AFTER, UNREADABLE, Call, Verdict
from .changes import changing
from .engine import Engine
from .loads import Results, log_failed_refresh
from .outcomes import LoadFailed, Raised, Served, Shed
from .reads import (
    Answer,
    Target,
    can_do_without_fresh,
    find_deleted,
    locks_of,
    read_fresh,
    target_of,
)

Answers = dict[Target, Answer]


class Batch(Call):
    is_batch = True

    def __init__(
        self, engine: Engine, policy: Policy, loader: Callable[..., Any], deadline: float | None
    ) -> None:
        super().__init__(engine, policy, loader, deadline)
        self._values: dict[Key, Any] = {}
        self._old: dict[Key, Served] = {}
        """The values to serve unless their refresh brings new ones."""
        self._missed: set[Key] = set()
        self._shed: dict[Key, Shed] = {}
        self._unlocked: list[Target] = []
        """The keys to load with no token."""
        self._needs_slot = False
        self._is_abandoned = False

    async def fetch(self, keys: Iterable[Key]) -> dict[Key, Any]:
        keys = several("keys", keys)
        self.engine.check_open()
        pending = await self._take_fresh(keys)
        must_wait = False
        # Each round fills what it holds before the next one waits, so batches cannot deadlock.
        while pending:
            try:
                reading = self._read(pending, must_wait)
                answers = await self.engine.runtime.shield(reading, self._abandon)
            except BaseException:
                self._is_abandoned = True
                raise
            pending = await self._settle(answers)
            had_to_wait, must_wait = must_wait, all(answers[it].status == b"busy" for it in pending)
            if pending and must_wait:
                pending = await self._go_on_waiting(pending, answers)
            if had_to_wait and not pending:
                self.engine.reporter.emit("wait", next(iter(answers)).key, self._age())
        if self._unlocked:
            await self._load_with_no_token()
        for key, shed in self._shed.items():
            self._values[key] = await self.shed(key, shed)
        return {key: self._values[key] for key in keys}

    def _age(self) -> float:
        return time.monotonic() - self.began

    async def _take_fresh(self, keys: Iterable[Key]) -> list[Target]:
        """Returns the keys that need a locking read."""
        engine = self.engine
        names = {key: engine.link.name(key) for key in keys}
        if running.get() or changing or engine.outbox.unsent or engine.outages.down:
            names = {key: name for key, name in names.items() if self._may_read(key, name)}
        may_lock = self.may_lock
        policy = self.policy if may_lock else self.policy.changed({"early": 0})
        replies = await read_fresh(engine, list(names.values()), policy)
        pending: list[Target] = []
        for (key, name), reply in zip(names.items(), replies, strict=True):
            if isinstance(reply, bytes) and self._take(key, self.decode_stored(key, reply)):
                engine.outages.note_up(name)
                continue
            target = target_of(engine, key, name, policy)
            if isinstance(reply, Exception) and not can_do_without_fresh(engine, reply):
                self._fail_over(target, reply)
            else:
                pending.append(target)
        if may_lock:
            return pending
        deleted = await find_deleted(engine, [it.name for it in pending])
        for target in pending:
            if target.name in deleted:
                self._take(target.key, None)
            else:
                self._unlocked.append(target)
        return []

    def _may_read(self, key: Key, name: bytes) -> bool:
        engine = self.engine
        nesting.refuse_own_key(engine, key, name)
        if not any(it.covers(name) for it in self.view.transactions):
            if not (engine.outbox.blocks(name) or engine.outages.should_skip(name)):
                return True
            self._needs_slot = True
        self._unlocked.append(Target(key, name, None))
        return False

    async def _read(self, targets: list[Target], must_wait: bool) -> Answers:
        """Waits for the first key only. By then the others of its load are usually filled too."""
        reader, view = self.reader, self.view.began
        reader.batch = secrets.token_hex(16)
        answers: Answers = {}
        if must_wait and (first := await reader.wait(targets[0], self.next_check(), view)):
            answers[targets[0]] = first
        rest = [] if self._is_abandoned else targets[len(answers) :]
        try:
            return answers | dict(zip(rest, await reader.read(rest, view), strict=True))
        except BaseException:
            await self._abandon(answers)
            raise

    async def _abandon(self, answers: Answers) -> None:
        await self.engine.locks.unlock(locks_of(answers.values()))

    async def _go_on_waiting(self, busy: list[Target], answers: Answers) -> list[Target]:
        """Returns the keys to wait for."""
        is_due = self.is_late() or self._age() >= self.policy.max_wait
        # A caller that holds a connection waits for one check before it may stop.
        if not is_due and self._age() < CHECK:
            return busy
        verdict = await self.verdict(busy[0].name)
        if verdict is Verdict.WAIT:
            return busy
        if verdict is Verdict.SHED:
            self._shed |= {it.key: Shed(answers[it].seconds) for it in busy}
        else:
            self._unlocked += busy
        return []

    async def _settle(self, answers: Answers) -> list[Target]:
        """Acts on one round's answers, and returns the keys to ask for again."""
        targets = [target for target, answer in answers.items() if answer.lock]
        locks = locks_of(answers.values())
        try:
            again = [it for it, answer in answers.items() if not await self._accept(it, answer)]
        except BaseException:
            await self.engine.locks.unlock(locks)
            raise
        is_refresh = all(it.key in self._old for it in targets)
        if locks and not (is_refresh and await self.refresh_in_background(targets, locks)):
            ending = await self.load(targets, locks)
            if not (is_refresh and isinstance(ending, LoadFailed)):
                self._take_loaded(targets, ending)
                return again
            log_failed_refresh(targets[0].key, ending)
        if any(self._old[it.key].taints for it in targets):
            nesting.taint()
        return again

    async def _accept(self, target: Target, answer: Answer) -> bool:
        """Returns False if the key has to be asked for again."""
        key = target.key
        if (served := answer.served()) and answer.lock:
            if self._take(key, self.decode_stored(key, served.data)):
                self._old[key] = served
                return True
        elif served:
            if self._take(key, self.value_of(key, served)):
                return True
            failure = await self.discard(target)
            return failure is not None and await self._accept(target, failure)
        if answer.error:
            self._fail_over(target, answer.error)
            return True
        self._note_miss(key)
        if answer.status == b"shed":
            self._shed[key] = Shed(answer.seconds)
        return answer.status != b"busy"

    def _take(self, key: Key, value: Any) -> bool:
        if value is UNREADABLE:
            return False
        self._values[key] = value
        if key not in self._missed:
            self.engine.reporter.emit("hit", key)
        return True

    def _take_loaded(self, targets: Sequence[Target], ending: Results | Raised) -> None:
        if isinstance(ending, Raised):
            nesting.taint()
            raise ending.error
        for target, outcome in zip(targets, ending, strict=True):
            self._values[target.key] = self.value_of(target.key, outcome)

    def _fail_over(self, target: Target, error: Exception) -> None:
        self.survive(target.key, target.name, error, self.began)
        self._unlocked.append(target)
        self._needs_slot = True

    async def _load_with_no_token(self) -> None:
        targets, slots = self._unlocked, self.engine.direct_loads
        for target in targets:
            self._note_miss(target.key)
        # A nested call runs in the slot of its loader. One with a connection must not hold it idle.
        is_exempt = self.view.holds_connection or nesting.has_slot(self.engine)
        has_slot = self._needs_slot and not is_exempt
        if has_slot and not await slots.take(self.next_check() - time.monotonic()):
            self._shed |= {it.key: Shed(DIRECT_RETRY_AFTER) for it in targets}
            return
        try:
            self._take_loaded(targets, await self.load(targets, has_slot=has_slot))
        finally:
            if has_slot:
                slots.release()

    def _note_miss(self, key: Key) -> None:
        if key not in self._missed:
            self._missed.add(key)
            self.engine.reporter.emit("miss", key)
