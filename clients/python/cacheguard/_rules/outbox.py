"""Sends invalidations and puts, and keeps them until no outage or failover can lose them."""

import contextvars
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._io.base import Runtime
from .copies import Copies
from .faults import is_outage
from .invalidations import Invalidation, Subject, Write
from .link import Link
from .reporter import Reporter

log = logging.getLogger("cacheguard")

_MOST_KEYS = 100_000  # Of those unsent, and of those unconfirmed from each origin.
_TICK = 1.0
_DRAINING_TICK = 0.05
_REPEAT_AFTER = (2, 30)


@dataclass
class _Origin:
    """The writes that one node has taken, each with the number of its mark."""

    writes: dict[Subject, tuple[int, Invalidation]] = field(default_factory=dict)
    newest: tuple[int, bytes] = (-1, b"")
    """A mark's number, and the name that routes it."""
    earlier: tuple[int, bytes] | None = None
    """A mark that was pending. Under steady writes, the newest may never be safe."""


class Outbox:
    def __init__(
        self, link: Link, runtime: Runtime, reporter: Reporter, copies: Copies | None
    ) -> None:
        self._link = link
        self._runtime = runtime
        self._reporter = reporter
        self._copies = copies
        self._mutex = threading.Lock()
        self._origins: dict[bytes, _Origin] = {}
        self._unsent_tags: set[bytes] = set()
        self._chores: set[Callable[[], Awaitable[None]]] = set()
        self._wake = runtime.signal()
        self._tick = _TICK
        self._is_running = False
        self._is_closed = False
        self._quiet_until = 0.0
        self.unsent: dict[Subject, Invalidation] = {}

    def blocks(self, name: bytes) -> bool:
        """Whether Redis may still hold a value of this key that the process has invalidated."""
        return bool(self._unsent_tags) or (name, False) in self.unsent

    async def send(self, writes: Sequence[Write], *, resend: bool) -> list[Any]:
        """Makes one attempt, and returns a reply or an exception for each write."""
        try:
            replies = await self._link.send([it.command() for it in writes], resend=resend)
        except BaseException:
            self.retry(it.invalidation for it in writes)
            raise
        finally:
            self.forget_copies([it.invalidation for it in writes])
        failed = []
        for index, (write, reply) in enumerate(zip(writes, replies, strict=True)):
            if not isinstance(reply, Exception):
                replies[index], mark = reply
                self._note_sent(write.invalidation, mark)
            elif is_outage(reply) or (write.put and write.invalidation.change):
                failed.append(write.invalidation)
            else:
                self._note_sent(write.invalidation, None)
        self.retry(failed)
        return replies

    def retry(self, invalidations: Iterable[Invalidation]) -> None:
        """Takes invalidations that Redis may not have."""
        dropped = []
        for it in invalidations:
            with self._mutex:
                earlier = self.unsent.get(it.subject)
                if self._is_closed or (not earlier and len(self.unsent) >= _MOST_KEYS):
                    dropped.append(it)
                    continue
                self.unsent[it.subject] = (
                    it.merged(earlier) if earlier and earlier is not it else it
                )
                if it.is_tag:
                    self._unsent_tags.add(it.name)
            self._start()
        self._drop(dropped)

    def repeat(self, invalidations: Sequence[Invalidation]) -> None:
        """Sends them again later, unless the cache has closed by then."""
        times = [time.monotonic() + it for it in _REPEAT_AFTER]

        async def send_if_due() -> None:
            if time.monotonic() >= times[0]:
                del times[0]
                self.retry(invalidations)
            if not times:
                self.remove_chore(send_if_due)

        self.add_chore(send_if_due)

    def forget_copies(self, invalidations: Sequence[Invalidation]) -> None:
        """The server reports a tag's keys only as it sweeps them, and a copy has no tags."""
        if self._copies:
            has_tag = any(it.is_tag for it in invalidations)
            self._copies.forget(None if has_tag else [it.name for it in invalidations])

    def add_chore(self, chore: Callable[[], Awaitable[None]]) -> None:
        """Has it run at each tick, until it is removed."""
        self._chores.add(chore)
        self._start()

    def remove_chore(self, chore: Callable[[], Awaitable[None]]) -> None:
        self._chores.discard(chore)

    async def drain(self, timeout: float, *, close: bool) -> None:
        """Waits until all is sent and confirmed, and drops what is left."""
        deadline = time.monotonic() + timeout
        self._tick = _DRAINING_TICK
        self._wake.set()
        while (self.unsent or self._origins) and time.monotonic() < deadline:
            self._start()
            await self._runtime.sleep(0.005)
        with self._mutex:
            self._is_closed = close
            left = {s: it for o in self._origins.values() for s, (_, it) in o.writes.items()}
            left |= self.unsent
            for kept in (self.unsent, self._unsent_tags, self._origins, self._chores):
                kept.clear()
        self._wake.set()
        self._quiet_until = 0.0
        self._drop(list(left.values()), "was closed")

    def _note_sent(self, it: Invalidation, mark: bytes | None) -> None:
        with self._mutex:
            # Only the very same one is known to have been sent after its row changed.
            if self.unsent.get(it.subject) is it:
                del self.unsent[it.subject]
                if it.is_tag:
                    self._unsent_tags.discard(it.name)
            if mark is None or self._is_closed:
                return
            node, _, digits = mark.rpartition(b":")
            origin, number = self._origins.get(node), int(digits)
            if origin is None:
                origin = self._origins[node] = _Origin()
            if earlier := origin.writes.get(it.subject):
                number, it = max(number, earlier[0]), it.merged(earlier[1])
            if has_room := earlier or len(origin.writes) < _MOST_KEYS:
                origin.writes[it.subject] = number, it
                origin.newest = max(origin.newest, (number, it.name))
        if has_room:
            self._start()
        else:
            self._drop([it])

    def _drop(self, dropped: Sequence[Invalidation], cause: str = "is full") -> None:
        if dropped and time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _TICK
            log.error(
                "the outbox %s, and dropped invalidations that Redis may lack: %r and %d more",
                "was closed" if self._is_closed else cause,
                dropped[0].key,
                len(dropped) - 1,
            )
        for it in dropped:
            self._reporter.emit("dropped", it.key)

    def _start(self) -> None:
        with self._mutex:
            if self._is_running or self._is_closed:
                return
            self._is_running = True
        # In an empty context, so that it keeps no caller's transaction alive.
        if not contextvars.Context().run(self._runtime.spawn, self._work(), "cacheguard-outbox"):
            self._is_running = False

    async def _work(self) -> None:
        try:
            while True:
                await self._wake.wait(self._tick)
                self._wake.clear()
                with self._mutex:
                    if not (self.unsent or self._origins or self._chores):
                        self._is_running = False
                        return
                for chore in self._chores.copy():
                    await chore()
                for node, origin in self._origins.copy().items():
                    await self._confirm(node, origin)
                await self._resend()
        except BaseException:
            self._is_running = False
            if self.unsent:
                log.error("the outbox stopped with %d invalidations unsent", len(self.unsent))
            raise

    async def _resend(self) -> None:
        """Node by node, so that one that is down does not fail the pipeline of the others."""
        by_node: dict[str, list[Write]] = {}
        for it in self.unsent.copy().values():
            by_node.setdefault(self._link.client.address(it.name), []).append(Write(it))
        for writes in by_node.values():
            # The first one alone finds out whether the node is back.
            for part in (writes[:1], writes[1:]):
                replies = await self.send(part, resend=True)
                for write, reply in zip(part, replies, strict=True):
                    if isinstance(reply, Exception) and not is_outage(reply):
                        self._reporter.fault(
                            "%r was not invalidated", write.invalidation.key, reply
                        )
                if any(map(is_outage, replies)) and not part[0].invalidation.is_tag:
                    break

    async def _confirm(self, node: bytes, origin: _Origin) -> None:
        newest = origin.newest
        for number, name in filter(None, (newest, origin.earlier)):
            [reply] = await self._link.send([("CACHE.CONFIRM", name, b"%s:%d" % (node, number))])
            if is_outage(reply):
                return
            if reply == b"pending":
                origin.earlier = origin.earlier or newest
                if origin.earlier == newest:
                    return
                continue
            if isinstance(reply, Exception):
                self._reporter.fault("the write of %r cannot be confirmed", name, reply)
            with self._mutex:
                writes = origin.writes
                is_lost = reply == b"lost"
                done = [s for s, (n, _) in writes.items() if is_lost or n <= number]
                settled = [writes.pop(subject)[1] for subject in done]
                origin.earlier = newest if number < newest[0] and writes else None
            if is_lost:
                self.retry(settled)
            with self._mutex:
                if not origin.writes and self._origins.get(node) is origin:
                    del self._origins[node]
            return
