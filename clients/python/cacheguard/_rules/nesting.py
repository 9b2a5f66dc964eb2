"""The loads that are running, and those that a call is made from."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..errors import OwnKeyError
from ..events import Key
from ..loaders import Load, running
from .engine import Engine
from .locks import Lock
from .reads import Target


@dataclass(eq=False, slots=True)
class Frame:
    engine: Engine
    targets: Sequence[Target]
    locks: Sequence[Lock]
    outer: object
    deadline: float | None
    give_up_at: float
    in_background: bool
    has_slot: bool
    """It runs in one of the slots for direct loads."""
    holds_connection: bool
    is_tainted: bool = False
    """Its loader has used a result that is not stored as fresh, so neither is its own."""
    _names: set[bytes] | None = None

    def __call__(self) -> Load:
        floors = {it.key: None for it in self.targets} | {it.key: it.floor for it in self.locks}
        return Load(floors, self.deadline, self.in_background)

    def loads(self, engine: Engine, name: bytes) -> bool:
        self._names = self._names or {it.name for it in self.targets}
        return self.engine is engine and name in self._names


frames: set[Frame] = set()
"""The loads that are running, for any cache."""


def enclosing() -> Iterator[Frame]:
    """Innermost first. A task keeps the context of the loader that started it, beyond its end."""
    frame: object = running.get()
    while isinstance(frame, Frame):
        if frame in frames:
            yield frame
        frame = frame.outer


def refuse_own_key(engine: Engine, key: Key, name: bytes) -> None:
    if any(it.loads(engine, name) for it in enclosing()):
        raise OwnKeyError(f"a loader fetched its own key, {key!r}: call the query itself instead")


def taint() -> None:
    for frame in enclosing():
        frame.is_tainted = True


def has_slot(engine: Engine) -> bool:
    return any(it.engine is engine and it.has_slot for it in enclosing())


def is_loading(engine: Engine, name: bytes, *, with_lock: bool) -> bool:
    now = time.monotonic()
    return any(
        it.loads(engine, name) and now < it.give_up_at
        for it in frames.copy()
        if it.locks or not with_lock
    )


def may_need_a_connection() -> bool:
    """Whether a load in this process may be waiting for a connection to the database."""
    pid, own = os.getpid(), set(enclosing())
    return any(not it.holds_connection and it.engine.pid == pid for it in frames.copy() - own)
