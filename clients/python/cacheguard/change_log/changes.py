"""What a change log gives, whatever its database."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

# Values are text, and None is NULL. A column whose value the log does not tell is left out.
Row = dict[str, str | None]
MOST_UNTOLD = 100  # Messages that a log reads without giving anything.


class SetupError(Exception):
    """A mistake in the file or in a server's set-up, which trying again cannot cure."""


class NotLoggedError(SetupError):
    """A set-up under which changes pass without a trace, even once it has been mended."""


class PositionLostError(Exception):
    """The log does not go on from the follower's position."""


@dataclass(slots=True)
class Change:
    """An insert has no old row, and a delete no new one. An empty row stands for any rows."""

    table: str
    old: Row | None
    new: Row | None
    commit: int = 0  # For `Log.visible`. 0 is older than anything that has been read.


class Position(NamedTuple):
    """A place between transactions, from which the log can be resumed."""

    point: int
    origin: str  # Tells this log from another that has the same points.


class Log(Protocol):
    """An open change log."""

    start: Position

    def read(self) -> Iterator[Change | Position | None]:
        """Never ends. None says to send what has been read, and comes often while idle.

        Amid changes that it passes over it repeats its position, or the heartbeat would stop.
        """

    def end(self) -> int:
        """The point that the database has written up to."""

    def visible(self) -> Callable[[int], bool]:
        """Tells which of the commits read so far a query would see. They are logged before that."""

    def confirm(self, position: Position) -> None:
        """Lets the database discard what comes before."""

    def close(self) -> None: ...
