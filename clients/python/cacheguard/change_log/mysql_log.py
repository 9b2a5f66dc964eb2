"""The binary log of MySQL and MariaDB, read as a replica reads it."""

import struct
from collections.abc import Callable, Iterator
from typing import Any

import pymysql
from pymysql.constants.COMMAND import COM_BINLOG_DUMP

from .changes import MOST_UNTOLD, Change, Position, PositionLostError
from .mysql_events import Events

_HEARTBEAT_NS = 20_000_000  # After this much quiet the server says so, and a batch is sent.
_CANNOT_READ_LOG = 1236
_HEADER = struct.Struct("<xIB8xI2x")  # The time, the type, and where the event ends.
_ROTATE, _FORMAT, _COMMIT, _HEARTBEAT = 4, 15, 16, 27
_BEGINNINGS = {33, 34, 42, 162}  # Each transaction opens with a GTID event, even with no GTID.
_OFFSET_BITS = 40
# It is patient, since the follower reads nothing while it sweeps Redis.
_SETUP = f"""
SET net_write_timeout = 86400, @mariadb_slave_capability = 4,
@master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE',
@master_heartbeat_period = {_HEARTBEAT_NS}, @source_heartbeat_period = {_HEARTBEAT_NS}
"""


def query(connection: Any, text: str, *values: str) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(text, values or None)
        return [decoded(row) for row in cursor.fetchall()]


def decoded(row: Any) -> tuple[Any, ...]:
    """MariaDB prints a binary default as it is, which PyMySQL would fail to decode."""
    return tuple(it.decode(errors="surrogateescape") if type(it) is bytes else it for it in row)


def is_mariadb(connection: Any) -> bool:
    return "MariaDB" in connection.get_server_info()


def log_status(connection: Any) -> Any:
    """The newest file, its size, and the schemas that are logged and are not."""
    version = tuple(map(int, connection.get_server_info().split(".")[:2]))
    is_renamed = not is_mariadb(connection) and version >= (8, 2)
    return query(connection, "SHOW BINARY LOG STATUS" if is_renamed else "SHOW MASTER STATUS")[0]


def dump(connection: Any, server_id: int, file: str, offset: int) -> Iterator[bytes]:
    """The events from there on. With a `server_id` of 0, it disturbs no other reader."""
    query(connection, _SETUP)
    # PyMySQL has no public way to send this command.
    connection._execute_command(
        COM_BINLOG_DUMP, struct.pack("<IHI", offset % 2**32, 0, server_id) + file.encode()
    )
    try:
        while (packet := connection._read_packet().get_all_data())[0] == 0:
            yield packet
    except pymysql.MySQLError as error:
        code, *rest = error.args
        if code == _CANNOT_READ_LOG and "same server" not in rest[0]:
            raise PositionLostError(f"the binary log was purged or is damaged: {rest[0]}") from None
        raise
    raise pymysql.OperationalError("the server ended the binary log")


def _point(file: str, offset: int | str) -> int:
    return int(file.rpartition(".")[2]) << _OFFSET_BITS | int(offset)


class MysqlLog:
    """A position's origin is its file's time and name. `stream` is closed along with this."""

    def __init__(
        self, stream: Any, control: Any, server_id: int, events: Events, start: Position | None
    ) -> None:
        self._stream, self._control, self._events = stream, control, events
        self._is_mariadb = is_mariadb(control)
        self._transactions = 0
        self._ends: set[int] = set()  # Where the log was seen to end, since the last one began.
        try:
            if start:
                file, offset = start.origin.partition(" ")[2], start.point % 2**_OFFSET_BITS
            else:
                file, offset = self._last_commit() if self._is_mariadb else log_status(control)[:2]
            self._packets = dump(stream, server_id, file, int(offset))
            self._file, self._point = file, _point(file, offset)
            self._open_file(next(it for it in self._packets if it[5] == _FORMAT))
            self.start = Position(self._point, self._origin)
            if start and start != self.start:
                raise PositionLostError("the binary log has been reset, or is another server's")
        except BaseException:
            self.close()
            raise

    def _open_file(self, format: bytes) -> None:
        time, _, server_id = struct.unpack_from("<xIBI", format)
        self._origin = f"{server_id}@{time} {self._file}"
        self._end = -4 if format[-5] else None  # Whether its events end in a checksum.

    def read(self) -> Iterator[Change | Position | None]:
        events, reached = self._events, self.start
        for count, packet in enumerate(self._packets, 1):
            if count % MOST_UNTOLD == 0:
                yield reached
            _, kind, offset = _HEADER.unpack_from(packet)
            body = packet[_HEADER.size : self._end]
            if kind == _ROTATE:
                self._file = body[8:].decode()
                continue
            if kind == _FORMAT:
                self._open_file(packet)
                self._point = _point(self._file, 4)
            elif kind in _BEGINNINGS:
                yield (reached := Position(self._point, self._origin))
            # MariaDB 11.4 gives no offset to the events inside a transaction.
            if kind != _HEARTBEAT or body == self._file.encode():
                self._point = max(self._point, self._point >> _OFFSET_BITS << _OFFSET_BITS | offset)
            if kind in _BEGINNINGS:
                self._transactions += 1
                self._ends.clear()
                events.begin(self._point if self._is_mariadb else self._transactions)
            elif kind in (_COMMIT, _HEARTBEAT):
                yield (reached := Position(self._point, self._origin))
                if kind == _HEARTBEAT:
                    yield None
            else:
                yield from events.changes(kind, body)

    def end(self) -> int:
        return _point(*log_status(self._control)[:2])

    def visible(self) -> Callable[[int], bool]:
        if self._is_mariadb:
            last = _point(*self._last_commit())
        else:
            # Transactions commit in the log's order, so those still under way are its last ones.
            [(_, anonymous)] = self._status("Ongoing_anonymous_transaction_count")
            [(with_gtid,)] = query(self._control, "SELECT @@global.gtid_owned")
            # On a busy server there always are some, but each later end shows one that is unread.
            logged = self._transactions + max(0, len(self._ends) - 1)
            last = logged - int(anonymous) - with_gtid.count("#")
            if last < self._transactions:
                self._ends.add(self.end())
        return lambda commit: commit <= last

    def _last_commit(self) -> tuple[str, str]:
        (_, file), (_, offset) = sorted(self._status(r"Binlog\_snapshot\_%"))
        return file, offset

    def _status(self, pattern: str) -> list[Any]:
        return query(self._control, "SHOW STATUS LIKE %s", pattern)

    def confirm(self, position: Position) -> None:
        """The server purges its log by age."""

    def close(self) -> None:
        if self._stream.open:
            self._stream.close()
