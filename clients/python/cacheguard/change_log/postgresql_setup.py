"""Proves that PostgreSQL publishes everything that the file's tables need, and is not harmed."""

import logging
import re
from collections.abc import Generator

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

from .changes import Position, Row, SetupError
from .config import PostgresqlSettings
from .mapping import Table
from .pgoutput import Decoder, Interest
from .postgresql_log import Connection, PostgresqlLog, connect, identify
from .postgresql_tables import ProvedTable, prove_table
from .record import LEASE

log = logging.getLogger(__name__)

_TIMES_AS_ISO_IN_UTC = "SET DateStyle = ISO; SET TimeZone = UTC"
_SERVER = """
SELECT current_setting('wal_level'), current_setting('synchronous_standby_names'),
    current_setting('application_name'),
    (SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate FROM pg_publication
        WHERE pubname = %(publication)s),
    (SELECT to_jsonb(s) FROM pg_replication_slots s
        WHERE slot_name = %(slot)s AND plugin = 'pgoutput' AND database = current_database())
"""
# A transaction keeps its locks until its commit shows.
_WRITERS = """
WITH locks AS (SELECT * FROM pg_locks WHERE granted)
SELECT own.transactionid::text::bigint FROM locks held JOIN locks own USING (virtualtransaction)
WHERE held.relation = ANY (%s::oid[]) AND held.mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
    AND held.database = (SELECT oid FROM pg_database WHERE datname = current_database())
    AND own.locktype = 'transactionid'
"""


class Postgresql:
    kind = "postgresql"
    errors: tuple[type[Exception], ...] = (psycopg.Error,)

    def __init__(self, settings: PostgresqlSettings, tables: list[Table]) -> None:
        self._settings, self._tables = settings, tables
        try:
            database = conninfo_to_dict(settings.dsn).get("dbname")
        except psycopg.ProgrammingError:  # Its text would show the password.
            raise SetupError(
                "postgresql.dsn: expected postgresql://... or key=value pairs"
            ) from None
        self.name = f"{database or self.kind}.{settings.slot}"
        self._control: Connection | None = None
        self._proved: dict[str, ProvedTable] = {}
        self._decoder = Decoder(self._interest)

    def connect(self) -> str:
        self._control = control = connect(self._settings.dsn)
        control.execute("SET jit = off")  # Compiling a proof would take far longer than running it.
        limit = "SELECT current_setting('max_slot_wal_keep_size', true) = '-1'"
        if not self._proved and control.execute(limit).fetchall()[0][0]:
            log.warning("postgresql: set max_slot_wal_keep_size, or the slot can fill the disk")
        try:
            with connect(self._settings.dsn, replication="database") as replication:
                return f"{identify(replication).partition('/')[0]}/{control.info.dbname}"
        except psycopg.OperationalError as error:
            role = "SELECT quote_ident(rolname) FROM pg_roles WHERE rolname = session_user"
            for (user,) in control.execute(f"{role} AND NOT rolreplication AND NOT rolsuper"):
                raise SetupError(
                    f"postgresql.dsn: {' '.join(str(error).split())}."
                    f" Run: ALTER ROLE {user} REPLICATION"
                ) from None
            raise

    def prove(self) -> dict[str, str]:
        assert self._control
        settings = self._settings
        if self.is_replica():
            raise SetupError(
                "postgresql.dsn: the server is a standby, which does not show the transactions"
                " that a sweep must wait for. Follow the primary"
            )
        prove_server(self._control, settings.slot, settings.publication)
        self._proved = {
            table.name: prove_table(self._control, settings.publication, table)
            for table in self._tables
        }
        self._decoder.ask_again()
        return {name: table.shape for name, table in self._proved.items()}

    def is_replica(self) -> bool:
        assert self._control
        return bool(self._control.execute("SELECT pg_is_in_recovery()").fetchall()[0][0])

    def open(self, start: Position | None) -> PostgresqlLog:
        assert self._control
        settings, self._decoder = self._settings, Decoder(self._interest)
        # If this copy's machine dies, its slot is free by the time that another takes over.
        setup = f"{_TIMES_AS_ISO_IN_UTC}; SET wal_sender_timeout = '{LEASE}s'"
        names = settings.slot, settings.publication
        return PostgresqlLog(settings.dsn, self._control, *names, self._decoder, start, setup)

    def writers(self, table: Table) -> set[int]:
        """What they wrote before the table was published is not in the log, even at the commit."""
        assert self._control
        relations = list(self._proved[table.name].relations)
        ids = {id for (id,) in self._control.execute(_WRITERS, [relations])}
        if ids:
            listed = ", ".join(map(str, sorted(ids)))
            log.warning("%s: its sweep waits for transactions to end: %s", table.place, listed)
        return ids

    def close(self) -> None:
        if self._control:
            self._control.close()

    def count(self, table: Table) -> int:
        with connect(self._settings.dsn) as connection:
            [(count,)] = connection.execute(f"SELECT count(*) FROM {self._proved[table.name].name}")
            return int(count)

    def rows(self, table: Table, columns: list[str]) -> Generator[Row, None, None]:
        names = sql.SQL(", ").join(map(sql.Identifier, columns)).as_string()
        query = f"COPY (SELECT {names} FROM {self._proved[table.name].name}) TO STDOUT"
        with connect(self._settings.dsn) as connection:
            # A policy then fails the query, and does not hide rows.
            connection.execute(f"{_TIMES_AS_ISO_IN_UTC}; SET row_security = off")
            with connection.cursor().copy(query) as copy:
                for values in copy.rows():
                    yield dict(zip(columns, values, strict=True))

    def _interest(self, oid: int, _: str) -> Interest:
        tables = [it for it in self._tables if oid in self._proved[it.name].relations]
        return [it.name for it in tables], {column for it in tables for column in it.columns}


def prove_server(control: Connection, slot: str, publication: str) -> None:
    names = {"slot": slot, "publication": publication}
    [(level, standbys, own_name, publishes_all, state)] = control.execute(_SERVER, names)
    if level != "logical":
        raise SetupError("postgresql: the server needs wal_level = logical, and then a restart")
    for quoted, plain in re.findall(r'"((?:[^"]|"")*)"|([^\s,()]+)', standbys):
        if (quoted.replace('""', '"') or plain).lower() in ("*", own_name.lower()):
            raise SetupError(
                f"postgresql: with synchronous_standby_names = '{standbys}', commits would wait"
                " for the follower, and not for a standby. List only the real standbys, by name"
            )
    if publishes_all is None:
        fix = f"CREATE PUBLICATION {sql.Identifier(publication).as_string()}"
        raise SetupError(f"postgresql.publication: there is no {publication!r}. Run: {fix}")
    if not publishes_all:  # Changing it could stop the updates of a table that has no key.
        raise SetupError(
            f"postgresql.publication: {publication} must publish insert, update, delete and"
            " truncate. Give the follower a new publication of its own"
        )
    create = f"SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"
    if state is None:
        raise SetupError(
            f"postgresql.slot: this database has no pgoutput slot {slot!r}. Run: {create}"
        )
    if state.get("wal_status") == "lost" or state.get("invalidation_reason"):
        raise SetupError(
            f"postgresql.slot: {slot} has been given up by the server."
            f" Run: SELECT pg_drop_replication_slot('{slot}'); {create}"
        )
    if state.get("two_phase"):
        raise SetupError(f"postgresql.slot: {slot} is two-phase. Drop it, and run: {create}")
