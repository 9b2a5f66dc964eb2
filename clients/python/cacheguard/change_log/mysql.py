"""The binary log of MySQL and MariaDB, read by mysql-replication."""

import json
import os
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import pymysql
from pymysqlreplication import BinLogStreamReader
from pymysqlreplication.event import HeartbeatLogEvent, QueryEvent, RotateEvent, XidEvent
from pymysqlreplication.row_event import DeleteRowsEvent, UpdateRowsEvent, WriteRowsEvent

from .changes import Change, Position, Row, SetupError

_HEARTBEAT = 0.02  # Seconds of quiet after which the server says so, and a batch is sent.
_LOG_IS_GONE = 1236  # ER_MASTER_FATAL_ERROR_READING_BINLOG
_GAP = r"(?:\s|/\*(?:[^*]|\*(?!/))*\*/|(?:--|#)[^\n]*\n)"
_NAME = r"""(`(?:[^`]|``)+`|"(?:[^"]|"")+"|[\w$]+)"""
_TRUNCATE = re.compile(
    rf"{_GAP}*truncate\b{_GAP}*(?:table\b{_GAP}*)?(?:{_NAME}\s*\.\s*)?{_NAME}",
    re.IGNORECASE,
)


class PositionFile:
    """Where the follower has got to. A position means something only on the server that gave it."""

    def __init__(self, path: Path, server_id: int) -> None:
        self._path, self._server_id = path, server_id

    def read(self) -> Position | None:
        try:
            fields = json.loads(self._path.read_bytes())
            server_id, position = fields["server_id"], (fields["file"], fields["offset"])
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise SetupError(f"mysql.position_file: cannot read {self._path}: {error!r}") from None
        if server_id != self._server_id:
            raise self.lost(f"it is for server {server_id}, and this is server {self._server_id}")
        return Position(position)

    def write(self, position: Position) -> None:
        file, offset = position.value
        draft = self._path.with_name(f"{self._path.name}.new")
        try:
            with draft.open("w") as output:
                json.dump({"server_id": self._server_id, "file": file, "offset": offset}, output)
                output.flush()
                os.fsync(output.fileno())
            draft.replace(self._path)
        except OSError as error:
            raise SetupError(f"mysql.position_file: {error}") from None

    def lost(self, cause: str) -> SetupError:
        fix = f"Delete {self._path}, start again, and then empty the cache"
        return SetupError(f"mysql.position_file: changes may have been missed: {cause}. {fix}")


class MysqlLog:
    """`tables` gives the columns that are wanted of each (schema, table)."""

    def __init__(
        self,
        connection: dict[str, Any],
        server_id: int,
        file: PositionFile,
        start: Position,
        tables: dict[tuple[str, str], set[str]],
        folds_case: bool,
    ) -> None:
        self._file, self._confirmed = file, start
        self._tables, self._folds_case = tables, folds_case
        self._connections: list[Any] = []
        rows = [WriteRowsEvent, UpdateRowsEvent, DeleteRowsEvent]
        self._stream = BinLogStreamReader(
            # The server must not give up on us while we scan Redis for a TRUNCATE.
            connection | {"init_command": "SET net_write_timeout = 86400"},
            server_id,
            resume_stream=True,
            log_file=start.value[0],
            log_pos=start.value[1],
            blocking=True,
            slave_heartbeat=_HEARTBEAT,
            only_events=[*rows, QueryEvent, RotateEvent, XidEvent, HeartbeatLogEvent],
            only_schemas={schema for schema, _ in tables},
            only_tables={table for _, table in tables},
            freeze_schema=True,  # Describes a table once for each id. ALTER TABLE gives a new id.
            ignore_decode_errors=True,
            enable_logging=False,
            pymysql_wrapper=self._connect,
        )

    def _connect(self, **settings: Any) -> Any:
        # The reader makes two connections. It would replace a broken one and go on from the middle
        # of a transaction, with table ids from before the server's restart.
        if len(self._connections) == 2:
            raise pymysql.OperationalError("the connection to the binary log was lost")
        settings["database"] = settings.pop("db", None)
        self._connections.append(pymysql.connect(**settings))
        return self._connections[-1]

    def read(self) -> Iterator[Change | Position | None]:
        try:
            for event in self._stream:
                if isinstance(event, RotateEvent):
                    # The reader keeps table ids across a restart of the server, which reuses them.
                    self._stream.table_map.clear()
                elif isinstance(event, QueryEvent) and event.query != "COMMIT":
                    yield from self._truncation(event)
                elif isinstance(event, WriteRowsEvent | UpdateRowsEvent | DeleteRowsEvent):
                    yield from self._changes(event)
                else:
                    yield Position((self._stream.log_file, self._stream.log_pos))
                    if isinstance(event, HeartbeatLogEvent):
                        yield None
        except pymysql.OperationalError as error:
            if error.args[0] == _LOG_IS_GONE:
                raise self._file.lost(error.args[1]) from None
            raise
        raise pymysql.OperationalError("the server ended the binary log")

    def confirm(self, position: Position) -> None:
        if position != self._confirmed:
            self._file.write(position)
            self._confirmed = position

    def close(self) -> None:
        for connection in self._connections:
            if connection.open:
                connection.close()

    def _changes(self, event: Any) -> Iterator[Change]:
        columns = self._tables.get((event.schema, event.table))
        if columns is None:
            return
        name = f"{event.schema}.{event.table}"
        for row in event.rows:
            if isinstance(event, UpdateRowsEvent):
                old = _row(row["before_values"], row["before_none_sources"], columns)
                yield Change(
                    name, old, _row(row["after_values"], row["after_none_sources"], columns)
                )
            else:
                only = _row(row["values"], row["none_sources"], columns)
                is_delete = isinstance(event, DeleteRowsEvent)
                yield Change(name, old=only) if is_delete else Change(name, new=only)

    def _truncation(self, event: Any) -> Iterator[Change]:
        if match := _TRUNCATE.match(event.query):
            schema = _unquote(match[1]) if match[1] else event.schema.decode()
            name = f"{schema}.{_unquote(match[2])}"
            yield Change(name.lower() if self._folds_case else name)


def _unquote(name: str) -> str:
    return name[1:-1].replace(name[0] * 2, name[0]) if name[0] in '`"' else name


def _row(values: dict[str, Any], none_sources: dict[str, str], columns: set[str]) -> Row:
    """A session with its own binlog_row_image can leave columns out."""
    return {
        column: _text(values[column])
        for column in columns
        if column in values and none_sources.get(column) != "cols bitmap"
    }


def _text(value: object) -> str | None:
    if value is None:
        return None
    return f"{value:f}" if isinstance(value, Decimal) else str(value)
