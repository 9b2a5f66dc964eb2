"""How a read or a load can end. Callers share these, so a value in them is bytes."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any


class Step(Enum):
    """What a caller that has no outcome yet does next."""

    REJOIN = auto()
    READ_ALONE = auto()
    LOAD_ALONE = auto()


@dataclass(slots=True)
class Served:
    """A value from Redis or from a load, or None for a missing row."""

    data: bytes | None
    was_read: bool = False
    """It comes from Redis, and not from a load in this process."""
    taints: bool = False
    """It is not stored as fresh, so nor may anything be that is built from it."""
    is_shared: bool = True
    view: float = math.inf
    """It is only for callers whose views began no later."""


@dataclass(slots=True)
class Private:
    """A result that is not cached, and so is for the loader's own caller."""

    value: Any
    is_shared = False


@dataclass(slots=True)
class Shed:
    retry_after: float


class Raised:
    def __init__(self, error: Exception, *, is_shared: bool = True) -> None:
        self.error = error
        self.is_shared = is_shared
        self._traceback = error.__traceback__

    def rewound(self) -> Exception:
        """Starts from the first traceback, which would otherwise grow with each caller."""
        return self.error.with_traceback(self._traceback)


class LoadFailed(Raised):
    """The database failed, so a stale value can be served instead. An answer is not one."""


class RedisFailed(Raised):
    pass


Outcome = Served | Private | Shed | Raised
