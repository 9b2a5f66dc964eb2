"""Checks that PostgreSQL will publish everything that the file's tables need."""

import contextlib
from typing import Any

import psycopg2

from .changes import SetupError
from .config import PostgresqlSettings
from .mapping import Table
from .postgresql import PostgresqlLog

_VERSION_TYPES = {"int2", "int4", "int8", "timestamp", "timestamptz"}
_TIMES_AS_ISO_IN_UTC = "SET DateStyle = ISO; SET TimeZone = UTC"

_TABLE = """
SELECT c.oid, nspname || '.' || relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE c.oid = to_regclass(%s) AND relkind IN ('r', 'p')
"""
_COLUMNS = """
SELECT attname, typname, attgenerated <> '' FROM pg_attribute
JOIN pg_type t ON t.oid = atttypid WHERE attrelid = %s AND attnum > 0 ORDER BY attnum
"""
# The tables that hold a table's rows: whether old rows are logged whole, else which columns are.
_LEAVES = """
SELECT c.oid, c.oid::regclass::text, relreplident = 'f', ARRAY(
    SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid
    WHERE indrelid = c.oid AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1])
    AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END)
FROM pg_class c WHERE relkind = 'r'
AND (c.oid = %(oid)s OR c.oid IN (SELECT relid FROM pg_partition_tree(%(oid)s::oid::regclass)))
"""
# How a leaf is published: as itself or as a table above it. Column lists came in PostgreSQL 15.
_PUBLISHED = """
SELECT c.oid, to_jsonb(p) -> 'attnames' FROM pg_publication_tables p
JOIN pg_namespace n ON nspname = schemaname
JOIN pg_class c ON relnamespace = n.oid AND relname = tablename
WHERE pubname = %(name)s
AND (c.oid = %(oid)s OR c.oid IN (SELECT relid FROM pg_partition_ancestors(%(oid)s::oid::regclass)))
"""


class Postgresql:
    errors: tuple[type[Exception], ...] = (psycopg2.Error,)

    def __init__(self, settings: PostgresqlSettings) -> None:
        self._settings = settings

    def check(self, tables: list[Table]) -> list[str]:
        """Gives the name under which the log reports each table."""
        try:
            connection = psycopg2.connect(self._settings.dsn, client_encoding="UTF8")
        except psycopg2.ProgrammingError:  # Its text would show the password.
            raise SetupError(
                "postgresql.dsn: expected postgresql://... or key=value pairs"
            ) from None
        with contextlib.closing(connection):
            self._cursor = connection.cursor()
            self._check_publication()
            self._check_slot()
            return [self._check_table(table) for table in tables]

    def open(self) -> PostgresqlLog:
        return PostgresqlLog(
            self._settings.dsn,
            self._settings.slot,
            self._settings.publication,
            lambda lineage: [name for name, _ in lineage],
            _TIMES_AS_ISO_IN_UTC,
        )

    def _query(self, query: str, values: Any) -> list[Any]:
        self._cursor.execute(query, values)
        return self._cursor.fetchall()

    def _check_publication(self) -> None:
        name = self._settings.publication
        everything = "pubinsert AND pubupdate AND pubdelete AND pubtruncate"
        found = self._query(f"SELECT {everything} FROM pg_publication WHERE pubname = %s", [name])
        if not found:
            fix = f"CREATE PUBLICATION {name} FOR TABLE ..."
            raise SetupError(f"postgresql.publication: there is no {name!r}. Run: {fix}")
        if not found[0][0]:
            raise SetupError(
                f"postgresql.publication: {name} must publish insert, update, delete and truncate"
            )

    def _check_slot(self) -> None:
        name = self._settings.slot
        found = self._query(
            "SELECT to_jsonb(s) ->> 'wal_status' FROM pg_replication_slots s"
            " WHERE slot_name = %s AND plugin = 'pgoutput' AND database = current_database()",
            [name],
        )
        if not found:
            raise SetupError(
                f"postgresql.slot: this database has no pgoutput slot {name!r}. With wal_level ="
                f" logical, run: SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')"
            )
        if found[0][0] == "lost":
            raise SetupError(
                f"postgresql.slot: {name} has lost changes. Create it again, then empty the cache"
            )

    def _check_table(self, table: Table) -> str:
        try:
            found = self._query(_TABLE, [table.name])
        except (psycopg2.ProgrammingError, psycopg2.NotSupportedError):
            found = []
        if not found:
            raise SetupError(f"{table.place}: the database has no such table")
        ((oid, name),) = found
        columns = self._query(_COLUMNS, [oid])
        table.check_columns({column: kind for column, kind, _ in columns}, _VERSION_TYPES)
        for column, _, is_generated in columns:
            if is_generated and column in table.columns:
                raise SetupError(f"{table.place}: {column} is generated, so it is not published")
        for leaf, leaf_name, is_full, identity in self._query(_LEAVES, {"oid": oid}):
            self._check_published(table, oid, leaf)
            if not is_full and (missing := table.columns - set(identity)):
                raise SetupError(
                    f"{table.place}: PostgreSQL does not log the old value of"
                    f" {', '.join(sorted(missing))}."
                    f" Run: ALTER TABLE {leaf_name} REPLICA IDENTITY FULL"
                )
        return str(name)

    def _check_published(self, table: Table, oid: int, leaf: int) -> None:
        name = self._settings.publication
        found = self._query(_PUBLISHED, {"name": name, "oid": leaf})
        if not found:
            fix = f"ALTER PUBLICATION {name} ADD TABLE {table.name}"
            raise SetupError(f"{table.place}: the table is not published. Run: {fix}")
        published, columns = found[0]
        above = "SELECT FROM pg_partition_ancestors(%s::oid::regclass) WHERE relid = %s::oid"
        if published != oid and self._query(above, [oid, published]):
            raise SetupError(f"{table.place}: this partition is published as its parent; name that")
        if columns is not None and (missing := table.columns - set(columns)):
            raise SetupError(f"{table.place}: {name} does not publish {', '.join(sorted(missing))}")
