"""Asks a database which of its functions may write, since a SELECT that calls one is a write.

It is asked only when a statement has a name that is new to the process. Other databases than these
let no function in a query write.
"""

import contextlib
from collections.abc import Hashable
from typing import Any

from .statements import names_called

_POSTGRESQL = """
SELECT proname::text FROM pg_catalog.pg_proc JOIN pg_catalog.pg_namespace n ON n.oid = pronamespace
WHERE provolatile = 'v' AND (nspname <> 'pg_catalog' OR proname ~ '^lo_?(put|write|unlink|trunc)')
"""
# Nothing enforces a stored function's READS SQL DATA.
_MYSQL = "SELECT routine_name FROM information_schema.routines WHERE routine_type = 'FUNCTION'"
_WRITERS = {"postgresql": _POSTGRESQL, "mysql": _MYSQL, "mariadb": _MYSQL}
_ABOUT_THE_LAST_QUERY = frozenset(("found_rows", "row_count"))
_MOST_NAMES = 10_000

_writes: dict[tuple[Hashable, str], bool] = {}


def any_writes(database: Hashable, vendor: str, connection: Any, names: frozenset[str]) -> bool:
    """`connection` is the driver's. It is in a transaction, and about to run the statement."""
    if vendor not in _WRITERS:
        return False
    known = [_writes.get((database, name)) for name in names]
    if None not in known:
        return any(known)
    if names & _ABOUT_THE_LAST_QUERY:  # Asking would change its result.
        return bool(names - _ABOUT_THE_LAST_QUERY)
    try:
        writers = _ask(connection, vendor)
    except Exception:
        return True
    if len(_writes) > _MOST_NAMES:
        _writes.clear()
    _writes.update({(database, name): name in writers for name in names})
    return not writers.isdisjoint(names)


def _ask(connection: Any, vendor: str) -> frozenset[str]:
    with contextlib.closing(connection.cursor()) as cursor, contextlib.ExitStack() as ending:
        if vendor == "postgresql":  # A refusal would otherwise abort the transaction.
            cursor.execute("SAVEPOINT cacheguard")
            ending.callback(cursor.execute, "RELEASE cacheguard")
            ending.callback(cursor.execute, "ROLLBACK TO cacheguard")
        cursor.execute(_WRITERS[vendor])
        return names_called("".join(f"{row[0]}()" for row in cursor.fetchall()))
