"""What a change log gives, whatever its database."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

# Values are text, and None is NULL. A column whose value the log does not tell is left out.
Row = dict[str, str | None]


class SetupError(Exception):
    """A mistake in the file or in a server's set-up, which trying again cannot cure."""


@dataclass(slots=True)
class Change:
    """An insert has no old row, a delete has no new one, and a TRUNCATE has neither."""

    table: str
    old: Row | None = None
    new: Row | None = None


@dataclass(slots=True)
class Position:
    """A point between transactions, from which the log can be resumed."""

    value: Any


class Log(Protocol):
    """An open change log, which resumes from the position that was last confirmed."""

    def read(self) -> Iterator[Change | Position | None]:
        """Never ends. None says to send what has been read, and comes often while idle."""

    def confirm(self, position: Position) -> None: ...

    def close(self) -> None: ...
