"""How a read or a load can end. Callers share these, so a value in them is bytes."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any


class Step(Enum):
    """What a caller that has no outcome yet does next."""

    LEAD = auto()
    REJOIN = auto()
    READ_ALONE = auto()


@dataclass(frozen=True, slots=True)
class Served:
    """A value from Redis or from a load, or None for a missing row."""

    data: bytes | None
    is_stored: bool = False
    waited: bool = False


@dataclass(frozen=True, slots=True)
class Private:
    """A result that is not cached, and so is for the loader's own caller."""

    value: Any


@dataclass(frozen=True, slots=True)
class Shed:
    retry_after: float
    waited: bool = False


class Raised:
    def __init__(self, error: Exception) -> None:
        self.error = error
        self._traceback = error.__traceback__

    def rewound(self) -> Exception:
        """Starts from the first traceback, which would otherwise grow with each caller."""
        return self.error.with_traceback(self._traceback)


class LoadFailed(Raised):
    """The database failed. A stale value can be served instead."""


class Refused(Raised):
    """An exception that is not to be cached, or a mistake: for the loader's own caller."""


class RedisFailed(Raised):
    pass


Outcome = Served | Private | Shed | Raised
