"""Follows a database for as long as its set-up holds, or stands by while another copy does."""

import contextlib
import hashlib
import json
import logging
import time
from collections import deque
from dataclasses import replace
from typing import Any

from redis import ConnectionError, RedisError
from redis.exceptions import RedisClusterException

from .changes import Change, Log, NotLoggedError, Position, PositionLostError, SetupError
from .config import Config
from .database import Database
from .guards import FedGuard, check_filter
from .mapping import Invalidations, Table
from .record import LEASE, Record
from .relay import Relay
from .sender import Command, Sender, connect, milliseconds

log = logging.getLogger(__name__)

_REDIS_ERRORS = (RedisError, RedisClusterException)
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_BEAT, _PROOF = 0.25, 1.0  # Seconds from one to the next.


class Follower:
    def __init__(self, config: Config, database: Database) -> None:
        self._config, self._database = config, database
        self._name = config.name or database.name
        self._has_started = False

    def check(self) -> None:
        self._try(only_check=True)

    def run(self) -> None:
        """A failure at the start is a SetupError. After later ones, it connects again."""
        pause = _SHORTEST_PAUSE
        while True:
            began = time.monotonic()
            problem = self._try(only_check=False)
            has_worked = time.monotonic() - began > _LONGEST_PAUSE
            pause = _SHORTEST_PAUSE if has_worked else min(2 * pause, _LONGEST_PAUSE)
            log.warning("%s; trying again in %.1f s", problem, pause)
            time.sleep(pause)

    def _try(self, only_check: bool) -> str | None:
        try:
            with (
                contextlib.closing(connect(self._config.redis)) as client,
                contextlib.closing(self._database),
            ):
                return self._connect(client, only_check)
        except _REDIS_ERRORS + self._database.errors as error:
            place = "redis" if isinstance(error, _REDIS_ERRORS) else self._database.kind
            problem = f"{place}: {' '.join(str(error).split())}"
            if not self._has_started:
                raise SetupError(problem) from None
            return problem

    def _connect(self, client: Any, only_check: bool) -> str | None:
        config = self._config
        options = _option("STALE", config.stale) + _option("AGAIN", config.again)
        hold = () if config.hold is None else _option("HOLD", config.hold) or ("HOLD", 0)
        sender = Sender(client, options, hold, lambda: record.keep_alive())
        sender.check()
        record = Record(client, self._name)
        record.check_rights([it for table in config.tables for it in _commands(table)])
        for table in config.tables:
            check_filter(table, client)
        try:
            server = self._database.connect()
            _prove(self._database, config.tables)
            if not only_check:
                self._has_started = True
                self._stand_by(record, server)
                _Session(config, self._database, client, sender, record).run()
        except (NotLoggedError, PositionLostError) as error:
            if not only_check:
                record.forget_progress()
            if isinstance(error, NotLoggedError):
                raise
            return f"{self._database.kind}: {error}, so everything will be invalidated"
        return None

    def _stand_by(self, record: Record, server: str) -> None:
        announced, differs_since = None, time.monotonic()
        tables = {_digest(table): table for table in self._config.tables}
        while not record.claim(server, list(tables)):
            if record.holder and record.holder != announced:
                announced = record.holder
                log.info("standing by for %s", announced)
            if record.server != server:  # As may be, for a moment, after the database's failover.
                self._database.close()
                server = self._database.connect()
            unfollowed = [table for digest, table in tables.items() if digest not in record.tables]
            if record.server == server and not unfollowed:
                differs_since = time.monotonic()
            elif time.monotonic() - differs_since > 2 * LEASE:
                if record.server != server:
                    raise SetupError(
                        f"name: {announced} follows another database under the name {self._name}."
                        " Give each database's file a name of its own"
                    )
                raise SetupError(
                    f"{unfollowed[0].place}: {announced} follows as {self._name}, and its file"
                    " lacks this section or has another. Restart it with this file, or give this"
                    " file a slot or server_id, and a name, of its own"
                )
            time.sleep(_BEAT)


class _Session:
    """Following, from the position in the record until something fails."""

    def __init__(
        self, config: Config, database: Database, client: Any, sender: Sender, record: Record
    ) -> None:
        self._config, self._database, self._sender, self._record = config, database, sender, record
        self._tables = {table.name: table for table in config.tables}
        self._guards = [
            FedGuard(it, it.guard, database, client) for it in config.tables if it.guard
        ]
        self._saved: deque[tuple[float, Position]] = deque()
        self._histories = sender.histories()
        self._beat_at = self._prove_at = self._renewed_as_of = 0.0

    def run(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self._leave)
            saved = self._record.progress
            self._database.prove()  # It may have stood by for months.
            self._log: Log = self._database.open(saved.position if saved else None)
            stack.callback(self._log.close)
            shapes = saved.shapes if saved else {}
            self._relay = Relay(
                self._log, self._invalidate, self._sender, shapes, self._config.again
            )
            self._beat()
            log.info("following %s", ", ".join(self._tables))
            self._relay.run(self._between_batches)

    def _leave(self) -> None:
        for guard in self._guards:
            guard.stop_rebuilding()
        with contextlib.suppress(*_REDIS_ERRORS):
            if not self._record.holder:
                for guard in self._guards:
                    guard.stop_guarding()
                self._record.release()

    def _invalidate(self, change: Change, pending: Invalidations) -> None:
        self._tables[change.table].invalidate(change, pending)

    def _between_batches(self) -> None:
        as_of = self._relay.as_of
        if as_of and as_of > self._renewed_as_of:
            self._renewed_as_of = as_of
            for guard in self._guards:
                guard.renew(as_of, self._record.server_time(as_of))
        if time.monotonic() - self._beat_at >= _BEAT:
            self._beat()

    def _beat(self) -> None:
        now, relay = time.monotonic(), self._relay
        self._beat_at = now
        if now >= self._prove_at:
            self._prove(now)
            pause = _BEAT if self._guards else _PROOF  # A guard lasts only as long as its proof.
            # With hundreds of tables, proofs must not keep the database or the follower busy.
            self._prove_at = now + max(pause, 4 * (time.monotonic() - now))
        done = relay.progress, None if relay.has_missed_keys else relay.as_of
        safe, as_of = self._sender.marks.release(done) or (None, None)
        # A server that is alone gives no marks, and can come back from a snapshot.
        if self._sender.histories() != self._histories:
            raise ConnectionError("the server has restarted or failed over")
        self._record.save(safe, as_of, sent=relay.as_of)
        # The log is kept for longer, in case Redis goes back to an older record.
        if safe:
            self._saved.append((now, safe.position))
        while self._saved and self._saved[0][0] <= now - self._config.replay:
            self._log.confirm(self._saved.popleft()[1])

    def _prove(self, now: float) -> None:
        relay = self._relay
        shapes = {
            name: f"{_digest((self._tables[name], shape))} {json.dumps(self._tables[name].forms)}"
            for name, shape in _prove(self._database, self._config.tables).items()
        }
        for name, shape in shapes.items():
            if shape != relay.shapes.get(name):
                table, everything = self._tables[name], Change(name, {}, {})
                cause = "its set-up has changed" if name in relay.shapes else "it has no position"
                log.warning("%s: invalidating everything, as %s", table.place, cause)
                for commit in {0, *self._database.writers(table)}:
                    relay.add(replace(everything, commit=commit))
                # Keys were cached while the columns had their earlier types, too.
                earlier = json.loads(relay.shapes.get(name, "").partition(" ")[2] or "{}")
                replace(table, forms=table.forms | earlier).invalidate(everything, relay.pending)
        relay.shapes = shapes
        end = self._log.end()
        if end < relay.position.point:
            raise PositionLostError("the log now ends before the follower's position")
        relay.probe(end, now)


def _prove(database: Database, tables: list[Table]) -> dict[str, str]:
    shapes = database.prove()
    if (guarded := [it for it in tables if it.guard]) and database.is_replica():
        raise SetupError(
            f"{guarded[0].place}.guard: the database is a replica, so the guard would reject the"
            " rows that have not reached it. Follow the primary"
        )
    return shapes


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _option(keyword: str, seconds: float) -> Command:
    return (keyword, milliseconds(seconds)) if seconds else ()


def _commands(table: Table) -> list[tuple[str, ...]]:
    """An example of each command that the table can need."""
    row: Any = dict.fromkeys(table.columns, "1")
    keys, tags = ([str(it.name(row)) for it in each] for each in (table.keys, table.tags))
    commands: list[tuple[str, ...]] = [("SCAN", "0"), ("CACHE.FENCE", "")]
    commands += [("CACHE.INVALIDATE", key) for key in keys]
    commands += [("CACHE.INVALIDATETAG", tag) for tag in tags]
    commands += [("CACHE.CONFIRM", name, "") for name in keys + tags]
    if not table.sweep:
        commands += [("CACHE.INSPECT", tag) for tag in tags]
    if table.guard:
        name = table.guard.filter
        commands += [("CACHE.BFMADD", name, ""), ("CACHE.BFREBUILD", name, "ABORT", "")]
        commands += [("CACHE.BFGUARD", name), ("UNLINK", name)]
    return commands
