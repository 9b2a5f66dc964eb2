"""Asks a database which of its functions may write, since a SELECT that calls one is a write.

It is asked when a statement has a name that is new to the process, or the last answer is old.
Other databases than these let no function in a query write.
"""

import contextlib
import math
import time
from collections.abc import Hashable
from typing import Any, NamedTuple

from .statements import Statement, names_called

_POSTGRESQL = """
SELECT proname::text FROM pg_catalog.pg_proc JOIN pg_catalog.pg_namespace n ON n.oid = pronamespace
WHERE provolatile = 'v' AND (nspname <> 'pg_catalog' OR proname ~ '^lo_?(put|write|unlink|trunc)')
"""
# Nothing enforces a stored function's READS SQL DATA.
_MYSQL = "SELECT routine_name FROM information_schema.routines WHERE routine_type = 'FUNCTION'"
_WRITERS = {"postgresql": _POSTGRESQL, "mysql": _MYSQL, "mariadb": _MYSQL}
_ABOUT_THE_LAST_QUERY = frozenset(("found_rows", "row_count"))
_MOST_NAMES = 10_000
_TRUSTED_FOR = 60  # A migration may change a function.


class _Answer(NamedTuple):
    writers: frozenset[str] = frozenset()
    asked_about: frozenset[str] = frozenset()
    at: float = -math.inf


_answers: dict[Hashable, _Answer] = {}


def any_writes(database: Hashable, vendor: str, connection: Any, statement: Statement) -> bool:
    """`connection` is the driver's. It is in a transaction, and about to run the statement."""
    if vendor not in _WRITERS:
        return False
    names, answer, now = statement.calls, _answers.get(database, _Answer()), time.monotonic()
    is_trusted = now - answer.at < _TRUSTED_FOR
    if not (is_trusted and names <= answer.asked_about) and _can_ask_before(statement, vendor):
        try:
            writers = _ask(connection, vendor)
        except Exception:
            return True
        asked_about = names | answer.asked_about if len(answer.asked_about) < _MOST_NAMES else names
        answer = _answers[database] = _Answer(writers, asked_about, now)
    elif not is_trusted:
        return True
    return not answer.writers.isdisjoint(names)


def _can_ask_before(statement: Statement, vendor: str) -> bool:
    """On MySQL, the first read of a table takes the snapshot, so it must not precede GET_LOCK."""
    return vendor == "postgresql" or (
        statement.reads_tables and statement.calls.isdisjoint(_ABOUT_THE_LAST_QUERY)
    )


def _ask(connection: Any, vendor: str) -> frozenset[str]:
    with contextlib.closing(connection.cursor()) as cursor, contextlib.ExitStack() as ending:
        if vendor == "postgresql":  # A refusal would otherwise abort the transaction.
            cursor.execute("SAVEPOINT cacheguard")
            ending.callback(cursor.execute, "RELEASE cacheguard")
            ending.callback(cursor.execute, "ROLLBACK TO cacheguard")
        cursor.execute(_WRITERS[vendor])
        return names_called("".join(f"{row[0]}()" for row in cursor.fetchall()))
