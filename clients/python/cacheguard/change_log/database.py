"""What the follower asks of a database."""

from collections.abc import Generator
from typing import Protocol

from .changes import Log, Position, Row
from .mapping import Table


class Database(Protocol):
    kind: str  # Its section in the file.
    name: str  # The follower's, unless the file gives one.
    errors: tuple[type[Exception], ...]  # Those after which it connects again.

    def connect(self) -> str:
        """Proves that the user may read the log. Gives a name that no other server has."""

    def prove(self) -> dict[str, str]:
        """Proves that the log will tell of every change to the tables, and gives their shapes.

        A table's shape changes with anything that may have changed its rows, or hidden a change,
        and that the log does not show.
        """

    def is_replica(self) -> bool: ...

    def open(self, start: Position | None) -> Log:
        """With no `start`, it begins wherever it can."""

    def writers(self, table: Table) -> set[int]:
        """Transactions that a sweep must wait for, as their changes may have been passed over."""

    def close(self) -> None: ...

    # These two run on any thread, with connections of their own.

    def count(self, table: Table) -> int: ...

    def rows(self, table: Table, columns: list[str]) -> Generator[Row, None, None]: ...
