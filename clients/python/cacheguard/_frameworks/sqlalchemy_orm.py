"""Follows SQLAlchemy's sessions and transactions. Importing this module starts that.

Each belongs to every context that has made or used it, and to the copies of that context.
"""

import math
import sys
import time
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary, ref

from sqlalchemy import Connection, Engine, RootTransaction, event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.orm import Session, SessionTransaction, SessionTransactionOrigin
from sqlalchemy.util import await_only

from .._rules.transactions import Transaction, add_source
from .anyio_threads import hand_back
from .functions import any_writes
from .patching import Hook, around
from .statements import Statement, is_read_committed, understood
from .watch import Watch

_MOST_IDLE = 8


class _Watch(Watch):
    """What is known of a session, or of a transaction that a connection has begun."""

    def __init__(self, owner: Session | RootTransaction) -> None:
        super().__init__()
        self.owner = ref(owner, self._abandon)
        self.since = -math.inf
        """When the snapshot was taken, or the oldest row that a session may remember was read."""
        self.follows_a_write = False
        self.reset(is_open=False)

    def reset(self, is_open: bool, is_implicit: bool = True) -> None:
        self.is_open, self.is_implicit = is_open, is_implicit
        self.forget_statements()
        self.has_committed = False
        self.keeps_snapshot = self.commits_each_statement = self.is_guest = False

    def note_level(self, connection: Connection) -> None:
        level = connection.get_execution_options().get("isolation_level")
        level = level or getattr(connection.dialect, "_on_connect_isolation_level", None)
        level = level or connection.default_isolation_level
        self.keeps_snapshot |= not is_read_committed(level) or "cacheguard" in connection.info
        by_driver = getattr(connection.connection.dbapi_connection, "autocommit", None) is True
        self.commits_each_statement |= level == "AUTOCOMMIT" or by_driver

    def is_in_use(self) -> bool:
        owner = self.owner()
        return owner is not None and (self.is_open or _remembers_rows(owner))

    def current(self) -> Transaction | None:
        owner = self.owner()
        if owner is None or not (self.is_open or isinstance(owner, Session)):
            return None
        if self.transaction is None:
            self.transaction = Transaction(wait=await_only if _is_async(owner) else None)
        transaction = self.transaction
        if isinstance(owner, Session):
            # A loader would flush a changed object, or read it from the identity map.
            if self.is_open and (owner.new or owner.deleted or owner.identity_map.check_modified()):
                self.has_written = True
            # Reading a row after `commit()` begins a transaction, which may outlast the response.
            only_reads = self.is_implicit and not self.has_written
            transaction.opens_at_once = only_reads or self.commits_each_statement
            transaction.is_tentative = not self.is_open
        else:
            # Outside a `with`, a connection may be kept for the life of the process.
            transaction.opens_at_once = self.is_implicit
            transaction.is_tentative = self.is_implicit and not self.has_written
        transaction.began = self.since if self.keeps_snapshot or _remembers_rows(owner) else None
        transaction.is_open = self.is_open
        transaction.has_written |= self.has_written
        transaction.follows_a_write = self.follows_a_write
        return transaction

    def end(self, committed: bool) -> None:
        transaction, self.transaction = self.transaction, None
        committed = committed and not self.has_failed
        # A put after `commit()` and `refresh()` is about that commit, however this one ends.
        is_true = committed or (self.follows_a_write and not self.has_written)
        is_true &= not self.is_guest
        self.follows_a_write = committed and self.has_written and not self.is_guest
        self.reset(is_open=False)
        if transaction:
            try:
                if is_true:
                    transaction.before_commit()  # For what `after_commit` listeners have put.
            finally:
                transaction.end(is_true)

    def _abandon(self, _: object) -> None:
        """A context may keep this for ever, and the changes stay open while it has them."""
        self.transaction = None


_watches: WeakKeyDictionary[Session | RootTransaction, _Watch] = WeakKeyDictionary()
_connections: WeakKeyDictionary[Connection, list[_Watch]] = WeakKeyDictionary()
_ours: ContextVar[tuple[_Watch, ...]] = ContextVar("cacheguard.sessions", default=())


def _remembers_rows(owner: object) -> bool:
    rows = owner.identity_map.all_states() if isinstance(owner, Session) else ()
    return any(not row.expired for row in rows)


def _is_async(owner: Session | RootTransaction) -> bool:
    if isinstance(owner, RootTransaction):
        return owner.connection.dialect.is_async
    asyncio = sys.modules.get("sqlalchemy.ext.asyncio")
    return bool(asyncio and asyncio.async_session(owner))


def _adopt(watch: _Watch) -> None:
    """An idle session may be used again, or closed. Nothing tells which, so the newest stay."""
    ours = _ours.get()
    if watch not in ours:
        sessions = [it for it in ours if isinstance(it.owner(), Session)][-_MOST_IDLE:]
        _ours.set((*(it for it in ours if it in sessions or it.is_in_use()), watch))


def _watch(owner: Session | RootTransaction) -> _Watch:
    return _watches.get(owner) or _watches.setdefault(owner, _Watch(owner))


def _watching(connection: Connection | None) -> list[_Watch]:
    return [it for it in _connections.get(connection, ()) if it.is_open] if connection else []


def _current() -> list[Transaction]:
    return [transaction for watch in _ours.get() if (transaction := watch.current())]


@around(Session, "__init__")
def _make(make: Hook, session: Session, *args: Any, **kwargs: Any) -> None:
    """Its maker may leave every query to `asyncio.to_thread` or `wait_for`, which copy contexts."""
    make(session, *args, **kwargs)
    _adopt(_watch(session))


@around(Session, "get", "add", "add_all", "delete")
def _use(use: Hook, session: Session, *args: Any, **kwargs: Any) -> Any:
    """These may send no statement, in a thread that has been handed the session."""
    _adopt(_watch(session))
    return use(session, *args, **kwargs)


@event.listens_for(Session, "after_transaction_create")
def _begin(session: Session, transaction: SessionTransaction) -> None:
    watch = _watch(session)
    if transaction.parent is None:
        watch.reset(True, transaction.origin is SessionTransactionOrigin.AUTOBEGIN)
        if not _remembers_rows(session):
            watch.since = time.monotonic()
    elif transaction.nested:
        # Its SAVEPOINT waits for its first query. The object itself would keep the session alive.
        watch.begin_savepoint(id(transaction))
    _adopt(watch)


@event.listens_for(Session, "after_begin")
def _connect(session: Session, transaction: SessionTransaction, connection: Connection) -> None:
    """A session takes the place of the connection's transaction, unless it has only joined that."""
    if transaction.parent is None:
        watch, root = _watch(session), connection.get_transaction()
        watch.note_level(connection)
        _, its_own, commits_it, *_ = transaction._connections[connection]
        if not (its_own is root and commits_it):
            watch.is_guest = True
        elif (host := _watches.get(its_own)) and not (host.transaction or host.savepoints):
            watch.has_written |= host.has_written
            watch.since = min(watch.since, host.since)
            host.reset(is_open=False)
        _connections[connection] = [*(it for it in _watching(connection) if it is not watch), watch]


@event.listens_for(Session, "after_commit")
def _commit(session: Session) -> None:
    _watch(session).has_committed = True


@event.listens_for(Session, "after_transaction_end")
def _end(session: Session, ended: SessionTransaction) -> None:
    watch = _watch(session)
    if ended.parent is None:
        watch.end(watch.has_committed)
    elif ended.nested:
        if not watch.has_committed:
            watch.roll_back_to(id(ended))
        watch.savepoints.pop(id(ended), None)
        watch.has_committed = False


@event.listens_for(Engine, "before_cursor_execute")
def _execute(connection: Connection, _: object, sql: str, *rest: object) -> None:
    def calls_a_writer(statement: Statement) -> bool:
        url = connection.engine.url
        database = url.host, url.port, url.database
        try:
            return any_writes(database, connection.dialect.name, connection.connection, statement)
        except BaseException as interruption:  # SQLAlchemy 2.0 would pool it, in an unknown state.
            connection.invalidate(interruption)
            raise

    statement = understood(sql)
    if statement.sets_isolation:
        connection.info["cacheguard"] = "may keep a snapshot"
    for watch in _watching(connection):
        watch.keeps_snapshot |= statement.sets_isolation
        if watch.commits_each_statement:
            watch.has_written |= statement.writes
        else:
            watch.note(statement, calls_a_writer)
        if watch.has_written and watch.transaction:
            watch.transaction.take_over_earlier_changes()
        _adopt(watch)


@event.listens_for(Engine, "handle_error")
def _fail(context: ExceptionContext) -> None:
    for watch in _watching(context.connection):
        watch.has_failed = not watch.commits_each_statement


# A connection has no event after its commit, and `begin` comes before there is a transaction.
@around(RootTransaction, "__init__")
def _begin_root(begin: Hook, root: RootTransaction, *args: Any, **kwargs: Any) -> None:
    since = time.monotonic()
    begin(root, *args, **kwargs)
    watch = _watch(root)
    watch.note_level(root.connection)
    watch.since, watch.is_open = since, not watch.commits_each_statement
    _connections[root.connection] = [watch]
    _adopt(watch)


@around(RootTransaction, "__enter__")
def _enter_root(enter: Hook, root: RootTransaction) -> Any:
    _watch(root).is_implicit = False
    return enter(root)


@around(RootTransaction, "commit")
def _commit_root(commit: Hook, root: RootTransaction) -> None:
    """No event will do. The session's comes before its last flush, whose listeners may invalidate.

    If a task is cancelled in the engine's, its connection returns to the pool with no rollback.
    """
    for watch in _watching(root.connection):
        if watch.transaction:
            watch.transaction.before_commit()
    committed = False
    try:
        commit(root)
        committed = True
    finally:
        _watch(root).end(committed)


@around(RootTransaction, "rollback", "close")
def _abandon_root(abandon: Hook, root: RootTransaction) -> None:
    try:
        abandon(root)
    finally:
        _watch(root).end(committed=False)


hand_back(_ours, _adopt)
add_source(_current)
