"""Follows each SQLAlchemy session's transaction and view. Importing this module starts that.

A session belongs to each context that has made or used it, and to the copies of that context.
"""

import math
import sys
import time
from contextvars import ContextVar
from functools import wraps
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary, ref

from sqlalchemy import Connection, Engine, event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.orm import Session, SessionTransaction, SessionTransactionOrigin
from sqlalchemy.util import await_only

from .._rules.transactions import Transaction, add_source
from .patching import Hook, around, once_imported
from .statements import is_read_committed, may_set_isolation, may_write


class _Watch:
    """What is known of one session."""

    def __init__(self, session: Session) -> None:
        self.session = ref(session)
        self.since = -math.inf
        """When the oldest row that the session may remember was read."""
        self.follows_a_write = False
        self.reset(None)

    def reset(self, root: SessionTransaction | None) -> None:
        self.transaction: Transaction | None = None
        self.is_open = root is not None
        self.is_implicit = bool(root and root.origin is SessionTransactionOrigin.AUTOBEGIN)
        self.marks: list[int] = []
        self.has_written = self.has_failed = self.has_committed = False
        self.keeps_snapshot = self.commits_each_statement = False

    def is_in_use(self) -> bool:
        session = self.session()
        return session is not None and (self.is_open or _remembers_rows(session))

    def current(self) -> Transaction | None:
        session = self.session()
        if session is None:
            return None
        has_old_view = self.keeps_snapshot or _remembers_rows(session)
        if not (self.is_open or has_old_view):
            return None
        if self.transaction is None:
            asyncio = sys.modules.get("sqlalchemy.ext.asyncio")
            is_async = asyncio and asyncio.async_session(session)
            self.transaction = Transaction(wait=await_only if is_async else None)
        # A loader would flush a changed object, or read it from the identity map.
        if session.new or session.deleted or session.identity_map.check_modified():
            self.has_written = True
        transaction = self.transaction
        transaction.began = self.since if has_old_view else None
        transaction.is_open = self.is_open
        transaction.has_written |= self.has_written
        # Reading a row after `commit()` begins a transaction, which may outlast the response.
        only_reads = self.is_implicit and not self.has_written
        transaction.opens_at_once = only_reads or self.commits_each_statement
        return transaction


_sessions: WeakKeyDictionary[Session, _Watch] = WeakKeyDictionary()
_connections: WeakKeyDictionary[Connection, _Watch] = WeakKeyDictionary()
_ours: ContextVar[tuple[_Watch, ...]] = ContextVar("cacheguard.sessions", default=())


def _remembers_rows(session: Session) -> bool:
    return any(not row.expired for row in session.identity_map.all_states())


def _adopt(watch: _Watch) -> None:
    ours = _ours.get()
    if watch not in ours:
        _ours.set((*(it for it in ours if it.is_in_use()), watch))


def _watch(session: Session) -> _Watch:
    return _sessions.get(session) or _sessions.setdefault(session, _Watch(session))


def _current() -> list[Transaction]:
    return [transaction for watch in _ours.get() if (transaction := watch.current())]


@around(Session, "__init__")
def _make(make: Hook, session: Session, *args: Any, **kwargs: Any) -> None:
    """Its maker may leave every query to `asyncio.to_thread` or `wait_for`, which copy contexts."""
    make(session, *args, **kwargs)
    _adopt(_watch(session))


@event.listens_for(Session, "after_transaction_create")
def _begin(session: Session, transaction: SessionTransaction) -> None:
    watch = _watch(session)
    if transaction.parent is None:
        watch.reset(transaction)
        if not _remembers_rows(session):
            watch.since = time.monotonic()
    elif transaction.nested:
        watch.marks.append(watch.transaction.savepoint() if watch.transaction else 0)
    _adopt(watch)


@event.listens_for(Session, "after_begin")
def _connect(session: Session, _: SessionTransaction, connection: Connection) -> None:
    watch = _connections[connection] = _watch(session)
    level = connection.get_execution_options().get("isolation_level")
    level = level or getattr(connection.dialect, "_on_connect_isolation_level", None)
    level = level or connection.default_isolation_level
    watch.keeps_snapshot |= not is_read_committed(level) or "cacheguard" in connection.info
    watch.commits_each_statement |= level == "AUTOCOMMIT"


@event.listens_for(Engine, "before_cursor_execute")
def _execute(connection: Connection, _: object, statement: str, *rest: object) -> None:
    sets_isolation = may_set_isolation(statement)
    if sets_isolation:
        connection.info["cacheguard"] = "may keep a snapshot"
    if watch := _connections.get(connection):
        watch.keeps_snapshot |= sets_isolation
        watch.has_written = watch.has_written or may_write(statement)
        _adopt(watch)


@event.listens_for(Engine, "handle_error")
def _fail(context: ExceptionContext) -> None:
    """PostgreSQL now answers a COMMIT by rolling back, with no error."""
    watch = context.connection and _connections.get(context.connection)
    if watch and context.dialect.name == "postgresql" and not watch.commits_each_statement:
        watch.has_failed = True


@event.listens_for(Engine, "commit")
@event.listens_for(Engine, "commit_twophase")
def _before_commit(connection: Connection, *_: object) -> None:
    """The session's own event comes before its last flush, whose listeners may invalidate."""
    if (watch := _connections.get(connection)) and watch.transaction:
        watch.transaction.before_commit()


@event.listens_for(Session, "after_commit")
def _commit(session: Session) -> None:
    _watch(session).has_committed = True


@event.listens_for(Session, "after_transaction_end")
def _end(session: Session, ended: SessionTransaction) -> None:
    watch = _watch(session)
    transaction = watch.transaction
    if ended.parent is None:
        committed = watch.has_committed and not watch.has_failed
        # A put after `commit()` and `refresh()` is about that commit, however this one ends.
        is_true = committed or (watch.follows_a_write and not watch.has_written)
        watch.follows_a_write = committed and watch.has_written
        watch.reset(None)
        if transaction:
            try:
                if is_true:
                    transaction.before_commit()  # For what `after_commit` listeners have put.
            finally:
                transaction.end(is_true)
    elif ended.nested:
        mark = watch.marks.pop() if watch.marks else 0
        if transaction and not watch.has_committed:
            transaction.roll_back_to(mark)
        watch.has_committed = watch.has_failed = False


def _follow_into_threads(to_thread: ModuleType) -> None:
    """FastAPI runs each `def` dependency and handler in its own copy of the request's context.

    So the sessions that one of them has used are handed back to the request, for the next.
    """

    run_sync = to_thread.run_sync

    async def run_and_hand_back(func: Hook, *args: Any, **options: Any) -> Any:
        used: list[_Watch] = []

        def run() -> Any:
            try:
                return func(*args)
            finally:
                used.extend(_ours.get())

        try:
            return await run_sync(run, **options)
        finally:
            for watch in used:
                _adopt(watch)

    vars(to_thread)["run_sync"] = wraps(run_sync)(run_and_hand_back)


once_imported("anyio.to_thread", _follow_into_threads)
add_source(_current)
