"""The loads that a call is made from. A loader may fetch, and must not then wait for itself."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from .engine import Engine
from .locks import Lock


@dataclass(slots=True)
class _Frame:
    engine: Engine | None
    """None once the loader has ended, since a task that it started keeps its context."""
    locks: dict[bytes, Lock]
    is_direct: bool


_frames: ContextVar[tuple[_Frame, ...]] = ContextVar("cacheguard.nesting", default=())


@contextmanager
def loading(engine: Engine, locks: Sequence[Lock], is_direct: bool) -> Iterator[None]:
    frame = _Frame(engine, {lock.name: lock for lock in locks}, is_direct)
    token = _frames.set((*(outer for outer in _frames.get() if outer.engine), frame))
    try:
        yield
    finally:
        frame.engine, frame.locks = None, {}
        _frames.reset(token)


def own_lock(engine: Engine, name: bytes) -> Lock | None:
    """The key's lock, if the caller is inside the loader that holds it."""
    for frame in _frames.get():
        if frame.engine is engine and (lock := frame.locks.get(name)):
            return lock
    return None


def is_in_direct_load(engine: Engine) -> bool:
    return any(frame.engine is engine and frame.is_direct for frame in _frames.get())
