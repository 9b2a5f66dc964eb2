"""Proves that MySQL or MariaDB logs everything that the file's tables need."""

import contextlib
import logging
import re
from collections.abc import Generator
from typing import Any
from urllib.parse import unquote, urlsplit

import pymysql
from pymysql.cursors import SSCursor

from .changes import NotLoggedError, Position, PositionLostError, Row, SetupError
from .config import MysqlSettings
from .mapping import Table
from .mysql_events import Events
from .mysql_log import MysqlLog, decoded, dump, is_mariadb, log_status, query
from .mysql_tables import Catalog, quote

log = logging.getLogger(__name__)

_DENIED = (1045, 1227)
# A setting that this server does not have passes.
_REQUIRED = {
    "binlog_format": "ROW",
    "binlog_row_image": "FULL",
    "binlog_row_metadata": "FULL",
    "binlog_transaction_compression": "OFF",
    "binlog_order_commits": "ON",
    "binlog_storage_engine": "",
}
_OTHERS = (
    "log_bin",
    "log_slave_updates",
    "log_replica_updates",
    "wsrep_on",
    "init_connect",
    "server_id",
    "lower_case_table_names",
)
_VARIABLES = f"SHOW GLOBAL VARIABLES WHERE variable_name IN {(*_REQUIRED, *_OTHERS)}"


class Mysql:
    kind = "mysql"
    errors: tuple[type[Exception], ...] = (pymysql.MySQLError,)

    def __init__(self, settings: MysqlSettings, tables: list[Table]) -> None:
        self._settings, self._tables = settings, tables
        try:
            url = urlsplit(settings.url)
            if url.scheme not in ("mysql", "mariadb") or url.query or url.fragment:
                raise ValueError
            port = url.port or 3306
        except ValueError:
            raise SetupError(
                "mysql.url: expected mysql://user:password@host:port/database"
            ) from None
        self._schema = unquote(url.path.strip("/"))
        self.name = f"{self._schema or self.kind}.{settings.server_id}"
        self._connection: dict[str, Any] = {
            "host": url.hostname,
            "port": port,
            "user": unquote(url.username or ""),
            "password": unquote(url.password or "").encode(),
            "charset": "utf8mb4",
            "use_unicode": False,
            "autocommit": True,
            "read_timeout": 30,
            # The definitions of tables are then printed in one way.
            "init_command": "SET sql_mode = '', sql_quote_show_create = 1",
        }
        if settings.tls_ca:
            if not settings.tls_ca.is_file():
                raise SetupError(f"mysql.tls_ca: there is no file {settings.tls_ca}")
            verified = {"ssl_verify_cert": True, "ssl_verify_identity": True}
            self._connection |= {"ssl_ca": str(settings.tls_ca), **verified}
        self._control: Any = None
        self._events: Events | None = None
        self._warned: set[str] = set()

    def connect(self) -> str:
        self._control = control = pymysql.connect(**self._connection)
        try:
            self._prove_server()
            file, offset, *_ = log_status(control)
            with (
                pymysql.connect(**self._connection) as stream,
                contextlib.suppress(PositionLostError),  # It got as far as reading.
            ):
                next(dump(stream, 0, file, offset))
        except pymysql.MySQLError as error:
            if error.args[0] not in _DENIED:
                raise
            [(account,)] = query(control, "SELECT CURRENT_USER()")
            user, _, host = account.rpartition("@")
            raise SetupError(
                "mysql.url: the user may not read the binary log. Run: GRANT REPLICATION SLAVE,"
                f" REPLICATION CLIENT ON *.* TO {quote(user)}@{quote(host)}"
            ) from None
        [identity] = query(control, "SELECT @@server_id, @@hostname, @@port")
        return "/".join(map(str, identity))

    def prove(self) -> dict[str, str]:
        self._catalog = Catalog(self._control, self._schema, self._prove_server())
        shapes = {table.name: self._catalog.prove(table) for table in self._tables}
        for warning in sorted(self._catalog.warnings - self._warned):
            log.warning("%s", warning)
        self._warned |= self._catalog.warnings
        self._names = self._catalog.names
        if self._events:
            self._events.follow(self._catalog.sources)
        return shapes

    def is_replica(self) -> bool:
        if is_mariadb(self._control):
            return bool(query(self._control, "SHOW STATUS LIKE 'Slaves_running'")[0][1] != "0")
        return bool(query(self._control, "SHOW REPLICA STATUS"))

    def open(self, start: Position | None) -> MysqlLog:
        self._events = Events(self._catalog.folds_case)
        self._events.follow(self._catalog.sources)
        stream = pymysql.connect(**self._connection)
        return MysqlLog(stream, self._control, self._settings.server_id, self._events, start)

    def writers(self, table: Table) -> set[int]:
        """The last one that has been read, since the earlier ones show before it does."""
        assert self._events
        return {self._events.commit}

    def close(self) -> None:
        if self._control and self._control.open:
            self._control.close()

    def count(self, table: Table) -> int:
        patient: Any = self._connection | {"read_timeout": None}
        with pymysql.connect(**patient) as connection:
            return int(
                query(connection, f"SELECT COUNT(*) FROM {self._names[table.name][0]}")[0][0]
            )

    def rows(self, table: Table, columns: list[str]) -> Generator[Row, None, None]:
        name, numbers = self._names[table.name]
        # As text, and with no zeros in front, which is how the log's rows are read.
        values = (f"CAST({quote(it)}{' + 0' * (it in numbers)} AS CHAR)" for it in columns)
        with pymysql.connect(**self._connection, cursorclass=SSCursor) as connection:
            cursor = connection.cursor()
            cursor.execute(f"SELECT {', '.join(values)} FROM {name}")
            for row in cursor:
                yield dict(zip(columns, decoded(row), strict=True))

    def _prove_server(self) -> bool:
        """Tells whether the server ignores the case of tables' names."""
        variables = dict(query(self._control, _VARIABLES))
        if variables["log_bin"] != "ON":
            raise NotLoggedError("mysql: the server needs log_bin = 'ON'")
        variables.setdefault("binlog_row_metadata", "unknown")
        for name, value in _REQUIRED.items():
            if variables.get(name, value) != value:
                raise SetupError(f"mysql: the server needs {name} = '{value}'")
        if int(variables["server_id"]) == self._settings.server_id:
            raise SetupError("mysql.server_id: that is the database's own; choose another")
        # Even a filter for other schemas drops a TRUNCATE by a session that uses one of them.
        if any(log_status(self._control)[2:4]):
            raise NotLoggedError(
                "mysql: binlog-do-db or binlog-ignore-db keeps changes out of the log. Start the"
                " server without them, and filter on its replicas instead"
            )
        if re.search(r"(?i)sql_log_bin\W*=(?!\W*(1|on|true)\b)", variables["init_connect"]):
            raise NotLoggedError(
                "mysql: init_connect sets sql_log_bin, which keeps changes out of the log."
                " Take that out, and end the sessions that began with it"
            )
        relays = variables.get("log_replica_updates") or variables["log_slave_updates"]
        if relays != "ON" and (variables.get("wsrep_on") == "ON" or self.is_replica()):
            raise NotLoggedError("mysql: the server is a replica, so it needs log_slave_updates")
        return bool(variables["lower_case_table_names"] != "0")
