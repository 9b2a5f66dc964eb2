"""What a transaction's statements tell about it, in any framework."""

from collections.abc import Callable

from .._rules.transactions import Transaction
from .statements import Statement


class Watch:
    def __init__(self) -> None:
        self.transaction: Transaction | None = None
        """Made only when a cache asks for it."""
        self.forget_statements()

    def forget_statements(self) -> None:
        self.savepoints: dict[object, int] = {}
        self.has_written = False
        self.has_failed = False
        """A COMMIT may now store nothing, with no error: on PostgreSQL, or after a deadlock."""

    def note(self, statement: Statement, any_writes: Callable[[Statement], bool]) -> None:
        """Call it before the statement runs."""
        if statement.begins is not None:
            self.begin_savepoint(statement.begins)
        elif statement.undoes is not None:
            self.roll_back_to(statement.undoes)
        if not self.has_written:
            self.has_written = statement.writes or bool(statement.calls and any_writes(statement))

    def begin_savepoint(self, savepoint: object) -> None:
        mark = self.transaction.savepoint() if self.transaction else 0
        # SQL can use a name again, and release it. Rolling back too far only stores less.
        self.savepoints.setdefault(savepoint, mark)

    def roll_back_to(self, savepoint: object) -> None:
        self.has_failed &= savepoint not in self.savepoints
        if self.transaction:
            self.transaction.roll_back_to(self.savepoints.get(savepoint, 0))
