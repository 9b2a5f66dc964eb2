"""Writes to a queue, and the worker that moves them to the database."""

import time
from collections.abc import Callable
from typing import Any

from .._io.base import REDIS_ERRORS, Command
from ..codecs import TEXT
from ..errors import ShedError
from ..events import Key
from ..loaders import Write
from ..options import HOUR, Duration, Policy, as_argument, count, seconds
from .engine import Engine
from .faults import is_outage
from .fetch import Fetch
from .pacing import pauses
from .parking import Parking
from .transactions import NO_VIEW, current

_CLAIM_WAIT = 0.25  # A wait is never cut short, which could lose a claim, so this bounds a stop.


class Queue:
    def __init__(self, engine: Engine, key: Key, policy: Policy) -> None:
        engine.check_open()
        self.engine = engine
        self.key = key
        self.name = engine.link.name(key)
        self.policy = policy

    async def set(self, key: Key, value: Any) -> None:
        if value is None:
            raise TypeError("None is not a value: call delete() to remove the row")
        await self._write("CACHE.WBSET", key, self.policy.codec.dump(value))

    async def delete(self, key: Key) -> None:
        await self._write("CACHE.WBDEL", key)

    async def increment(self, key: Key, by: int, seed: Callable[[], Any]) -> int:
        count("by", by, -(2**63))
        engine, name = self.engine, self.engine.link.name(key)
        # The seed must be fresh and in Redis, whatever the cache may serve to its readers.
        plain = {"stale": 0, "early": 0, "guard": None, "fallback": None, "tags": (), "lag": 0}
        policy = self.policy.changed({**plain, "codec": TEXT, "timeout": None})

        async def load() -> str:
            start = await engine.runtime.call(seed)
            return str(0 if start is None else count("the seed", start, -(2**63)))

        give_up_at = float("inf")
        backoff = pauses(0.001, 0.1)
        while (total := await self._write("CACHE.WBINCRBY", key, by)) is None:
            if any(it.has_changed(name) for it in current()):
                raise RuntimeError(
                    f"this transaction has changed {key!r}, so its seed may yet be rolled back: "
                    "increment it after the commit"
                )
            if time.monotonic() > give_up_at:
                raise ShedError(next(backoff))
            seeding = Fetch(engine, key, name, policy, engine.runtime.as_callback(load), None)
            seeding.is_seed, seeding.view = True, NO_VIEW
            if await seeding.in_line() is None:
                # A reader has cached the row as missing, and a null marker cannot be locked.
                await engine.link.call(("CACHE.INVALIDATE", name))
            if give_up_at < float("inf"):
                await engine.runtime.sleep(next(backoff))
            give_up_at = min(give_up_at, time.monotonic() + max(1, policy.max_wait))
        return int(total)

    async def _write(self, verb: str, key: Key, *arguments: bytes | int) -> Any:
        engine, name = self.engine, self.engine.link.name(key)
        if not engine.client.share_slot(self.name, name):
            raise ValueError(
                f"{key!r} and its queue {self.key!r} are in different slots: give them one hash tag"
            )
        try:
            command = (verb, self.name, name, *arguments)
            return await engine.link.call(command, resend=False)
        except REDIS_ERRORS as error:
            engine.reporter.emit("error", key, error=error)
            raise
        finally:
            if engine.copies:
                engine.copies.forget([name])


class Flusher:
    def __init__(
        self, queue: Queue, flush: Callable[..., Any], size: int, claim: Duration | None
    ) -> None:
        self._queue = queue
        self._engine = queue.engine
        self._flush = flush
        lasts = [] if claim is None else [as_argument(seconds("claim", claim, most=HOUR))]
        self._claim: Command = ("CACHE.WBCLAIM", queue.name, count("count", size, 1), *lasts)
        self._parking = Parking(queue.engine.client, queue.engine.runtime, 1)
        self._is_stopping = False
        self._stopping = queue.engine.runtime.signal()

    async def start(self) -> None:
        """The first claim is the caller's, so that a mistake is an error at once."""
        try:
            claimed = await self._engine.link.call(self._claim)
        except REDIS_ERRORS as error:
            if not is_outage(error):
                raise
            claimed = []
        self._engine.workers.add(self._ask_to_stop)
        if not self._engine.runtime.spawn(self._work(claimed), "cacheguard-worker"):
            self._engine.workers.discard(self._ask_to_stop)
            raise RuntimeError("the worker's thread did not start")
        if self._engine.is_closed:
            self._ask_to_stop()

    async def stop(self) -> None:
        self._ask_to_stop()
        while self._ask_to_stop in self._engine.workers:
            await self._engine.runtime.sleep(0.005)

    def _ask_to_stop(self) -> None:
        self._is_stopping = True
        self._stopping.set()

    async def _work(self, claimed: list[Any]) -> None:
        backoff = pauses(0.1, 5)
        try:
            while claimed or not self._is_stopping:
                try:
                    batch, claimed = claimed or await self._next_claim(), []
                    if batch:
                        await self._deliver(batch)
                        backoff = pauses(0.1, 5)
                except Exception as error:
                    message = "the worker of %r failed, and will try again"
                    self._engine.reporter.fault(message, self._queue.key, error)
                    await self._stopping.wait(next(backoff))
        finally:
            try:
                await self._parking.close()
            finally:
                self._engine.workers.discard(self._ask_to_stop)

    async def _next_claim(self) -> list[Any]:
        resume_at = time.monotonic() + _CLAIM_WAIT
        claimed = await self._parking.wait(self._queue.name, lambda: self._claim, resume_at, 0)
        if claimed is None:
            claimed = await self._engine.link.call(self._claim)
        if not claimed:
            await self._stopping.wait(max(0, resume_at - time.monotonic()))
        return list(claimed)

    async def _deliver(self, claimed: list[Any]) -> None:
        engine, policy = self._engine, self._queue.policy
        writes, receipts = [], []
        for name, data, sequence in claimed:
            key = name.removeprefix(engine.link.prefix).decode(errors="surrogateescape")
            try:
                value = None if data is None else policy.codec.decode(data)
            except Exception as error:
                engine.reporter.fault("%r cannot be decoded, and stays in its queue", key, error)
            else:
                writes.append(Write(key, value, sequence))
                receipts += [name, sequence]
        if writes:
            await engine.runtime.call(self._flush, writes)
            assert policy.ttl is not None
            ack: Command = ("CACHE.WBACK", self._queue.name, as_argument(policy.ttl), *receipts)
            await engine.link.insist(engine.link.send, [ack], engine.settings.max_retry)
