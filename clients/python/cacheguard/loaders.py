"""What the application's loaders and workers are given, and what they can return."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from .events import Key

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class Loaded(Generic[T_co]):
    """A value, or None for a missing row, with tags to add and the row's version."""

    value: T_co
    tags: Iterable[Key] = ()
    version: int | None = None


@dataclass(frozen=True)
class Uncached(Generic[T_co]):
    """A result for this caller alone. Other callers of the key load side by side."""

    value: T_co


@dataclass(frozen=True)
class Load:
    """The load that a loader is running for."""

    floors: Mapping[Key, int | None]
    """Each key's floor. A key has one if its row has just changed."""
    deadline: float | None = None
    """When the caller's `timeout` ends, by `time.monotonic`."""
    in_background: bool = False

    @property
    def floor(self) -> int | None:
        """The key's floor; in a batch, the highest."""
        return max((floor for floor in self.floors.values() if floor is not None), default=None)

    @property
    def time_left(self) -> float | None:
        """The seconds left of the caller's `timeout`, to pass on to the database."""
        return None if self.deadline is None else max(0.0, self.deadline - time.monotonic())


class Write(NamedTuple):
    """A dirty key that a write-behind worker is to flush."""

    key: str
    value: Any
    """None if the row is to be deleted."""
    sequence: int
    """The database must refuse a write whose sequence is lower than the row's."""


running: ContextVar[Callable[[], Load] | None] = ContextVar("cacheguard.load", default=None)
"""Describes the load on demand, since few loaders ask."""


def current_load() -> Load:
    """Describes the load in progress. Only a loader can call it."""
    if describe := running.get():
        return describe()
    raise RuntimeError("current_load() was called outside a loader")
