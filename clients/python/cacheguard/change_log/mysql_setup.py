"""Checks that MySQL or MariaDB will log everything that the file's tables need."""

import logging
from typing import Any
from urllib.parse import unquote, urlsplit

import pymysql

from .changes import Position, SetupError
from .config import MysqlSettings
from .mapping import Table
from .mysql import MysqlLog, PositionFile

log = logging.getLogger(__name__)

_INTEGERS = {"tinyint", "smallint", "mediumint", "int", "bigint"}
_VERSION_TYPES = _INTEGERS | {"datetime", "timestamp"}
_TEXTS = {"char", "varchar", "tinytext", "text", "mediumtext", "longtext", "enum"}
_NAME_TYPES = _INTEGERS | _TEXTS | {"decimal", "date", "year"}

_REQUIRED = {
    "log_bin": "ON",
    "binlog_format": "ROW",
    "binlog_row_image": "FULL",
    "binlog_row_metadata": "FULL",
}
# The reader would skip the events that these make. Each exists in only one of the two servers.
_REQUIRED_IF_KNOWN = {
    "log_bin_compress": "OFF",
    "binlog_transaction_compression": "OFF",
    "binlog_row_value_options": "",
}

_COLUMNS = """
SELECT table_schema, table_name, column_name, data_type FROM information_schema.columns
JOIN information_schema.tables USING (table_schema, table_name)
WHERE table_schema = %s AND table_name = %s AND table_type <> 'VIEW' ORDER BY ordinal_position
"""
_CASCADES = """
SELECT referenced_table_name FROM information_schema.referential_constraints
WHERE constraint_schema = %s AND table_name = %s
AND (delete_rule IN ('CASCADE', 'SET NULL') OR update_rule IN ('CASCADE', 'SET NULL'))
"""


class Mysql:
    errors: tuple[type[Exception], ...] = (pymysql.MySQLError,)

    def __init__(self, settings: MysqlSettings) -> None:
        self._settings = settings
        self._tables: dict[tuple[str, str], set[str]] = {}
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
        self._connection: dict[str, Any] = {
            "host": url.hostname,
            "port": port,
            "user": unquote(url.username or ""),
            "password": unquote(url.password or "").encode(),
            "charset": "utf8mb4",
            "read_timeout": 60,
        }
        if settings.tls_ca:
            if not settings.tls_ca.is_file():
                raise SetupError(f"mysql.tls_ca: there is no file {settings.tls_ca}")
            verified = {"ssl_verify_cert": True, "ssl_verify_identity": True}
            self._connection |= {"ssl_ca": str(settings.tls_ca), **verified}

    def check(self, tables: list[Table]) -> list[str]:
        """Gives the name under which the log reports each table."""
        with pymysql.connect(**self._connection) as connection:
            self._cursor = connection.cursor()
            variables = dict(self._query("SHOW GLOBAL VARIABLES"))
            required = _REQUIRED | {k: v for k, v in _REQUIRED_IF_KNOWN.items() if k in variables}
            for name, value in required.items():
                if variables.get(name) != value:
                    raise SetupError(f"mysql: the server needs {name} = '{value}'")
            if int(variables["server_id"]) == self._settings.server_id:
                raise SetupError("mysql.server_id: that is the database's own; choose another")
            self._folds_case = variables["lower_case_table_names"] == "1"
            self._file = PositionFile(self._settings.position_file, int(variables["server_id"]))
            self._start = self._file.read() or self._end_of_log(variables["version"])
            return [self._check_table(table) for table in tables]

    def open(self) -> MysqlLog:
        self._file.write(self._start)
        return MysqlLog(
            self._connection,
            self._settings.server_id,
            self._file,
            self._start,
            self._tables,
            self._folds_case,
        )

    def _query(self, query: str, *values: str) -> list[Any]:
        self._cursor.execute(query, values or None)
        return list(self._cursor.fetchall())

    def _end_of_log(self, version: str) -> Position:
        is_renamed = "MariaDB" not in version and tuple(map(int, version.split(".")[:2])) >= (8, 2)
        status = self._query("SHOW BINARY LOG STATUS" if is_renamed else "SHOW MASTER STATUS")
        return Position(status[0][:2])

    def _check_table(self, table: Table) -> str:
        schema, _, name = table.name.rpartition(".")
        columns = self._query(_COLUMNS, schema or self._schema, name)
        if not columns:
            where = schema or self._schema or "mysql.url, which names no database,"
            raise SetupError(f"{table.place}: {where} has no such table that this user may read")
        schema, name, *_ = columns[0]
        types = {column: kind for _, _, column, kind in columns}
        table.check_columns(types, _VERSION_TYPES)
        for column in sorted(table.name_columns):
            if types[column] not in _NAME_TYPES:
                raise SetupError(f"{table.place}: a name cannot hold {column}, a {types[column]}")
        for (parent,) in self._query(_CASCADES, schema, name):
            log.warning("%s: changes that cascade from %s are not in the log", table.place, parent)
        self._tables.setdefault((schema, name), set()).update(table.columns)
        return f"{schema}.{name}"
