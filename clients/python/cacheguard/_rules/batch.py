"""Read-through for many keys, with one query for the misses."""

import secrets
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..events import Key
from ..options import Policy
from .calls import UNREADABLE, Call
from .engine import Engine
from .loads import Results, log_failed_refresh
from .nesting import own_lock
from .outcomes import LoadFailed, Private, Raised, Shed
from .reads import Answer, Target, can_do_without_fresh, locks_of, read_fresh, target_of

Answers = dict[Target, Answer]


async def fetch_many(
    engine: Engine,
    keys: Iterable[Key],
    policy: Policy,
    loader: Callable[..., Any],
    deadline: float | None,
) -> dict[Any, Any]:
    if isinstance(keys, str | bytes):
        raise TypeError(f"keys must be a list: write [{keys!r}]")
    engine.check_open()
    return await Batch(engine, policy, loader, deadline).fetch(list(keys))


class Batch(Call):
    def __init__(
        self, engine: Engine, policy: Policy, loader: Callable[..., Any], deadline: float | None
    ) -> None:
        super().__init__(engine, policy, loader, deadline, is_batch=True)
        self._values: dict[Key, Any] = {}
        self._missed: set[Key] = set()
        self._shed: dict[Key, Shed] = {}
        self._direct: list[Key] = []
        self._is_abandoned = False

    async def fetch(self, keys: list[Key]) -> dict[Key, Any]:
        pending = await self._load_own(await self._take_fresh(keys))
        must_wait = False
        # Each round fills what it holds before the next one waits, so batches cannot deadlock.
        while pending:
            try:
                reading = self._read(pending, must_wait)
                answers = await self.engine.runtime.shield(reading, self._abandon)
            except BaseException:
                self._is_abandoned = True
                raise
            if must_wait:
                self.engine.reporter.emit("wait", pending[0].key, time.monotonic() - self.began)
            pending = await self._settle(answers)
            must_wait = all(answers[target].status == b"busy" for target in pending)
        if self._direct:
            await self._load_without_redis()
        for key, shed in self._shed.items():
            self._values[key] = await self.shed(key, shed)
        return {key: self._values[key] for key in keys}

    async def _take_fresh(self, keys: list[Key]) -> list[Target]:
        """Returns the keys that need a locking read."""
        engine, policy = self.engine, self.policy
        names = {key: engine.link.name(key) for key in keys}
        if engine.outages.down:
            self._direct = [key for key, name in names.items() if engine.outages.should_skip(name)]
            for key in self._direct:
                del names[key]
        replies = await read_fresh(engine, list(names.values()), policy)
        pending = []
        for (key, name), reply in zip(names.items(), replies, strict=True):
            if isinstance(reply, bytes) and self._take(key, reply):
                engine.outages.note_up(name)
            elif isinstance(reply, Exception) and not can_do_without_fresh(engine, reply):
                self._fail_over(key, name, reply)
            else:
                pending.append(target_of(engine, key, policy))
        return pending

    async def _load_own(self, targets: list[Target]) -> list[Target]:
        """Loads the keys that an enclosing loader has locked, and returns the others."""
        own = {it.key: lock for it in targets if (lock := own_lock(self.engine, it.name))}
        if own:
            for key in own:
                self._note_miss(key)
            self._take_loaded(list(own), await self.loading.load_within(own))
        return [target for target in targets if target.key not in own]

    async def _read(self, targets: list[Target], must_wait: bool) -> Answers:
        """Waits for the first key only. By then the others of its load are usually filled too."""
        self.reader.batch = secrets.token_hex(16)
        answers: Answers = {}
        if must_wait and (first := await self.reader.wait(targets[0], self.loading.wait_until)):
            answers[targets[0]] = first
        rest = [] if self._is_abandoned else targets[len(answers) :]
        return answers | dict(zip(rest, await self.reader.read(rest), strict=True))

    async def _abandon(self, answers: Answers | None) -> None:
        await self.engine.locks.unlock(locks_of(list((answers or {}).values())))

    async def _settle(self, answers: Answers) -> list[Target]:
        """Acts on one round's answers, and returns the keys to ask for again."""
        locks = locks_of(list(answers.values()))
        try:
            again = [it for it, answer in answers.items() if not await self._accept(it, answer)]
        except BaseException:
            await self.engine.locks.unlock(locks)
            raise
        keys = [lock.key for lock in locks]
        is_refresh = all(key in self._values for key in keys)
        if locks and is_refresh and self.engine.settings.background_refresh:
            await self.loading.refresh_in_background(locks)
        elif locks:
            ending = await self.loading.load(locks)
            if is_refresh and isinstance(ending, LoadFailed):
                log_failed_refresh(keys[0], ending)
            else:
                self._take_loaded(keys, ending)
        return again

    async def _accept(self, target: Target, answer: Answer) -> bool:
        """Returns False if the key has to be asked for again."""
        if answer.serves and self._take(target.key, answer.data):
            return True
        if answer.serves and not answer.lock:
            failure = await self.discard(target)
            return failure is not None and await self._accept(target, failure)
        if answer.error:
            self._fail_over(target.key, target.name, answer.error)
            return True
        self._note_miss(target.key)
        if answer.status == b"busy" and time.monotonic() < self.loading.wait_until:
            return False
        if not answer.lock:
            self._shed[target.key] = Shed(answer.seconds)
        return True

    def _take(self, key: Key, data: bytes | None) -> bool:
        value = self.decode_stored(key, data)
        if value is UNREADABLE:
            return False
        self._values[key] = value
        if key not in self._missed:
            self.engine.reporter.emit("hit", key)
        return True

    def _take_loaded(self, keys: Sequence[Key], ending: Results | Raised) -> None:
        if isinstance(ending, Raised):
            raise ending.error
        for key, it in zip(keys, ending, strict=True):
            self._values[key] = it.value if isinstance(it, Private) else self.decode_loaded(it.data)

    def _fail_over(self, key: Key, name: bytes, error: Exception) -> None:
        self.survive(key, name, error, self.began)
        self._direct.append(key)

    async def _load_without_redis(self) -> None:
        for key in self._direct:
            self._note_miss(key)
        ending = await self.load_directly(self._direct)
        if isinstance(ending, Shed):
            self._shed |= dict.fromkeys(self._direct, ending)
        else:
            self._take_loaded(self._direct, ending)

    def _note_miss(self, key: Key) -> None:
        if key not in self._missed:
            self._missed.add(key)
            self.engine.reporter.emit("miss", key)
