"""PostgreSQL's change log, by the "Streaming Replication Protocol" in its manual.

psycopg2 speaks that protocol, but confirms positions of its own accord. psycopg 3 leaves it to us.
"""

import contextlib
import itertools
import select
import struct
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import psycopg
from psycopg import pq, sql
from psycopg.conninfo import conninfo_to_dict

from .changes import MOST_UNTOLD, Change, Position, PositionLostError, SetupError
from .pgoutput import Decoder

Connection = psycopg.Connection[tuple[Any, ...]]

_HEARTBEAT, _IDLE, _GATHER = 0.2, 0.05, 0.005  # Seconds.
_DATA, _COMMIT = b"wC"
_POINT = struct.Struct("!Q").unpack_from
# The dsn can override these. Without them, a server that has vanished would be waited for for ever.
_DEFAULTS = {
    "fallback_application_name": "cacheguard-follow",
    "connect_timeout": 10,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15_000,
}
_END = """
SELECT (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
    ELSE pg_current_wal_flush_lsn() END - '0/0')::bigint
"""
_CONFIRMED = (
    "SELECT (confirmed_flush_lsn - '0/0')::bigint FROM pg_replication_slots WHERE slot_name = %s"
)


def connect(dsn: str, **more: Any) -> Connection:
    settings: Any = _DEFAULTS | conninfo_to_dict(dsn) | {"client_encoding": "UTF8"} | more
    return psycopg.connect(**settings, autocommit=True)


def identify(replication: Connection) -> str:
    """The cluster and its timeline."""
    [(system, timeline, *_)] = replication.execute("IDENTIFY_SYSTEM")
    return f"{system}/{timeline}"


class PostgresqlLog:
    """`control` is an ordinary connection, and `setup` is run on the one that is made here."""

    def __init__(
        self,
        dsn: str,
        control: Connection,
        slot: str,
        publication: str,
        decoder: Decoder,
        start: Position | None = None,
        setup: str = "",
    ) -> None:
        self._control, self._decoder = control, decoder
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._connection = connect(dsn, replication="database")
        try:
            origin = identify(self._connection)
            [(self._confirmed,)] = control.execute(_CONFIRMED, [slot])
            self.start = start or Position(self._confirmed, origin)
            if self.start.origin != origin:
                raise PositionLostError("the database has been restored or has failed over")
            if self.start.point < self._confirmed:
                raise PositionLostError("the slot has moved past the position in Redis")
            self._begin(slot, publication, setup)
        except BaseException:
            self._connection.close()
            raise
        self._heart = threading.Thread(target=self._beat, name="cacheguard-heartbeat", daemon=True)
        self._heart.start()

    def _begin(self, slot: str, publication: str, setup: str) -> None:
        connection, point = self._connection, self.start.point
        command = sql.SQL(
            "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', publication_names {})"
        ).format(
            sql.Identifier(slot),
            sql.SQL(f"{point >> 32:X}/{point & 0xFFFFFFFF:X}"),
            sql.SQL("'" + sql.Identifier(publication).as_string().replace("'", "''") + "'"),
        )
        encoded = command.as_bytes(connection)
        if connection.info.parameter_status("server_encoding") == "SQL_ASCII":
            setup += "; SET client_encoding = SQL_ASCII"  # Or one stray byte would end the log.
        connection.execute(setup)
        result = connection.pgconn.exec_(encoded)
        if result.status != pq.ExecStatus.COPY_BOTH:
            raise psycopg.OperationalError(result.get_error_message())

    def read(self) -> Iterator[Change | Position | None]:
        server, (reached, origin) = self._connection.pgconn, self.start
        for count in itertools.count(1):
            if count % MOST_UNTOLD == 0:
                yield Position(reached, origin)
            with self._lock:
                size, data = server.get_copy_data(1)
                if size == 0:
                    server.consume_input()
                    size, data = server.get_copy_data(1)
                if size < 0:
                    raise self._why_it_ended()
            if size == 0:
                yield None
                time.sleep(_GATHER)  # Each batch costs the database a query.
                select.select([server.socket], [], [], _IDLE)
            elif data[0] == _DATA and data[25] != _COMMIT:
                yield from self._decoder.changes(bytes(data[25:]))
            elif (point := _POINT(data, 1)[0]) > reached:  # A commit's end, or a keepalive's point.
                reached = point
                yield Position(point, origin)

    def _why_it_ended(self) -> Exception:
        result = self._connection.pgconn.get_result()
        if not result or result.status != pq.ExecStatus.FATAL_ERROR:
            return psycopg.OperationalError("the server ended the log")
        if result.error_field(pq.DiagnosticField.SQLSTATE) == b"42704":  # undefined_object
            return SetupError(
                "postgresql.slot: it holds changes from a time when the publication did not exist,"
                " and PostgreSQL cannot read past them. Drop the slot and create it again"
            )
        return psycopg.OperationalError(result.get_error_message())

    def end(self) -> int:
        [(point,)] = self._control.execute(_END)
        return int(point)

    def visible(self) -> Callable[[int], bool]:
        [(snapshot,)] = self._control.execute("SELECT txid_current_snapshot()::text")
        _, first_unfinished, others = snapshot.split(":")
        # The log has only the low 32 bits of a transaction's id.
        running = {int(id) % 2**32 for id in others.split(",") if id}
        limit = int(first_unfinished)
        return lambda id: not id or ((id - limit) % 2**32 >= 2**31 and id not in running)

    def confirm(self, position: Position) -> None:
        self._confirmed = position.point
        self._report()

    def close(self) -> None:
        self._closing.set()
        self._heart.join()
        self._connection.close()

    def _beat(self) -> None:
        """PostgreSQL drops a follower that is silent for wal_sender_timeout, however busy it is."""
        with contextlib.suppress(psycopg.Error):  # The reader meets the failure too.
            while not self._closing.wait(_HEARTBEAT):
                self._report()

    def _report(self) -> None:
        """It asks for a keepalive in return, which tells how far an idle log has got."""
        with self._lock:
            point, server = self._confirmed, self._connection.pgconn
            server.put_copy_data(struct.pack("!cQQQQ?", b"r", point, point, point, 0, True))
            server.flush()
