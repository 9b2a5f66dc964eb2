"""Follows the transaction of each Django connection. Importing this module starts that.

Django has no signal for a transaction's start, nor one before its commit, and `execute_wrapper`
cannot reach the connections that other threads already have. So their own methods are wrapped.
"""

import math
import time
from functools import partial
from typing import Any

from django.conf import settings
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorDebugWrapper, CursorWrapper
from django.db.transaction import Atomic, get_connection

from .._rules.transactions import Transaction, add_source
from .functions import any_writes
from .patching import Hook, around
from .statements import is_read_committed, understood
from .watch import Watch

_POSTGRESQL_IDLE = 0


class _Watch(Watch):
    """What is known of one connection."""

    def __init__(self, connection: Any) -> None:
        super().__init__()
        self.first_statement: float | None = None
        self.keeps_snapshot: bool | None = None
        # The library may be imported in mid-transaction, as on a worker's first request.
        status = getattr(getattr(connection.connection, "info", None), "transaction_status", None)
        if is_in_transaction(connection) and status != _POSTGRESQL_IDLE:
            self.first_statement, self.has_written = -math.inf, True

    def begun(self) -> Transaction:
        if self.transaction is None:
            self.transaction = Transaction()
        return self.transaction

    def end(self, committed: bool) -> None:
        transaction, committed = self.transaction, committed and not self.has_failed
        self.transaction = self.first_statement = None
        self.forget_statements()
        if transaction:
            transaction.end(committed)


def _watch(connection: Any) -> _Watch:
    watch: _Watch | None = vars(connection).get("_cacheguard")
    if watch is None:
        watch = connection._cacheguard = _Watch(connection)
    return watch


def is_in_transaction(connection: Any) -> bool:
    """The blocks around a `TestCase` never commit, and stand for no transaction in production."""
    if connection.in_atomic_block:
        blocks = connection.atomic_blocks
        return not (blocks and blocks[-1]._from_testcase)
    return connection.connection is not None and not connection.autocommit


def _current() -> list[Transaction]:
    found = []
    for connection in connections.all(initialized_only=True) if settings.configured else ():
        if is_in_transaction(connection):
            watch = _watch(connection)
            transaction = watch.begun()
            began = watch.first_statement
            # A writer waits for nobody, so it needs no query, which might interrupt a COPY.
            if began is not None and watch.keeps_snapshot is None and not watch.has_written:
                watch.keeps_snapshot = _keeps_snapshot(connection)
            transaction.began = None if watch.keeps_snapshot is False else began
            transaction.has_written |= watch.has_written
            # With autocommit off, a transaction that only reads may never be ended.
            transaction.opens_at_once = not (connection.in_atomic_block or watch.has_written)
            found.append(transaction)
    return found


def open_changes() -> None:
    """Sends this thread's invalidations now, for a call that knows nothing of transactions."""
    for connection in connections.all(initialized_only=True):
        if transaction := _watch(connection).transaction:
            transaction.before_commit()


def _keeps_snapshot(connection: Any) -> bool:
    if connection.vendor != "postgresql":
        return not is_read_committed(getattr(connection, "isolation_level", None))
    # Django assumes READ COMMITTED, but the server, the database or the role may set another.
    try:
        with connection.connection.cursor() as cursor:
            cursor.execute("SHOW transaction_isolation")
            return not is_read_committed(cursor.fetchone()[0])
    except connection.Database.Error:
        return True


def _run(cursor: Any, sql: object, call: Hook, *args: Any, **kwargs: Any) -> Any:
    connection = cursor.db
    watch, statement = _watch(connection), understood(sql)
    if statement.sets_isolation:
        watch.keeps_snapshot = True
    if not is_in_transaction(connection):
        return call(cursor, *args, **kwargs)
    if watch.first_statement is None:
        watch.first_statement = time.monotonic()
    database = connection.alias, connection.settings_dict["NAME"]
    watch.note(statement, partial(any_writes, database, connection.vendor, connection.connection))
    try:
        return call(cursor, *args, **kwargs)
    except Exception:
        watch.has_failed = True
        raise


@around(CursorWrapper, "execute", "executemany")
def _execute(execute: Hook, cursor: Any, sql: object, *args: Any, **kwargs: Any) -> Any:
    return _run(cursor, sql, execute, sql, *args, **kwargs)


@around(CursorWrapper, "callproc")
def _call(call: Hook, cursor: Any, *args: Any, **kwargs: Any) -> Any:
    return _run(cursor, "CALL", call, *args, **kwargs)


@around(CursorWrapper, "__getattr__")
def _reach_the_driver(reach: Hook, cursor: Any, name: str) -> Any:
    return _run(cursor, "COPY", reach, name) if name.startswith("copy") else reach(cursor, name)


@around(CursorDebugWrapper, "debug_sql")
def _log(log: Hook, cursor: Any, *args: Any, **kwargs: Any) -> Any:
    """With DEBUG, a COPY goes straight to the driver. Only other statements give these options."""
    if kwargs.get("use_last_executed_query") or kwargs.get("many"):
        return log(cursor, *args, **kwargs)
    return _run(cursor, "COPY", log, *args, **kwargs)


@around(BaseDatabaseWrapper, "connect")
def _connect(connect: Hook, connection: Any) -> None:
    watch = _watch(connection)
    watch.end(committed=False)
    watch.keeps_snapshot = None
    connect(connection)


@around(BaseDatabaseWrapper, "set_autocommit")
def _set_autocommit(set_autocommit: Hook, connection: Any, *args: Any, **kwargs: Any) -> None:
    watch = _watch(connection)
    set_autocommit(connection, *args, **kwargs)
    if connection.autocommit:
        watch.end(committed=False)


@around(BaseDatabaseWrapper, "commit")
def _commit(commit: Hook, connection: Any) -> None:
    if connection.in_atomic_block:
        return commit(connection)  # type: ignore[no-any-return]  # Django refuses it.
    watch, committed = _watch(connection), False
    try:
        if watch.transaction:
            watch.transaction.before_commit()
        commit(connection)
        committed = True
    finally:
        watch.end(committed)


@around(BaseDatabaseWrapper, "rollback", "close")
def _abandon(abandon: Hook, connection: Any) -> None:
    try:
        abandon(connection)
    finally:
        if not connection.in_atomic_block:
            _watch(connection).end(committed=False)


@around(Atomic, "__exit__")
def _leave(leave: Hook, block: Any, kind: object, *error: object) -> None:
    """Ends what no commit or rollback has: a block in a `TestCase`, or on a lost connection."""
    connection = get_connection(block.using)
    committed = kind is None and not connection.needs_rollback
    try:
        leave(block, kind, *error)
    finally:
        if not is_in_transaction(connection):
            watch = _watch(connection)
            if committed and watch.transaction:
                watch.transaction.before_commit()
            watch.end(committed)


add_source(_current)
