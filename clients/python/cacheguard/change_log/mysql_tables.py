"""Proves that a table of MySQL or MariaDB can be followed, and finds what cascades into it."""

import re
from typing import Any

import pymysql

from .changes import SetupError
from .mapping import Column, Spelling, Table
from .mysql_events import Source, Sources
from .mysql_log import query
from .mysql_rows import LATIN1, Encoding
from .mysql_statements import unquote

_Name = tuple[str, str]

_NO_SUCH_TABLE = (1044, 1049, 1102, 1103, 1142, 1146)  # Or none that the user may read.
_INTEGERS = {"tinyint", "smallint", "mediumint", "int", "bigint"}
_NUMBERS = _INTEGERS | {"decimal", "year"}
_TEXTS = {"char", "varchar", "tinytext", "text", "mediumtext", "longtext"}
_CODECS = {
    **dict.fromkeys(["utf8mb4", "utf8mb3", "utf8", "ascii"], "utf-8"),
    **dict.fromkeys(["utf16", "ucs2"], "utf-16-be"),
    **{name: name for name in ("latin2", "cp1250", "cp1251", "cp1256", "cp1257")},
    **{"latin1": LATIN1, "utf16le": "utf-16-le", "utf32": "utf-32-be"},
}
# Others, such as MERGE and FEDERATED, hold rows that are changed under another name.
_ENGINES = {"innodb", "myisam", "aria", "rocksdb"}
_COLUMNS = """
SELECT column_name, data_type, column_type, character_set_name, collation_name
FROM information_schema.columns WHERE table_schema = %s AND table_name = %s
ORDER BY ordinal_position
"""
_QUOTED = r"`(?:[^`]|``)+`"
_FOREIGN_KEY = re.compile(
    rf"^  CONSTRAINT .* REFERENCES (?:({_QUOTED})\.)?({_QUOTED}) \(((?:{_QUOTED}|[, ])+)\)(.*)",
    re.M,
)
_ROW_END = re.compile(rf"^  PERIOD FOR SYSTEM_TIME \({_QUOTED}, ({_QUOTED})\)", re.M)


def quote(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


class Catalog:
    """What one proof finds."""

    def __init__(self, control: Any, schema: str, folds_case: bool) -> None:
        self._control, self._schema, self.folds_case = control, schema, folds_case
        self._definitions: dict[_Name, str] = {}
        self.sources: Sources = {}
        self.names: dict[str, tuple[str, set[str]]] = {}  # For SQL, with its numeric columns.
        self.warnings: set[str] = set()

    def prove(self, table: Table) -> str:
        """Gives its shape."""
        schema, _, own = table.name.rpartition(".")
        name = (schema or self._schema, own)
        definition = self._definition(name)
        if not definition:
            where = name[0] or "mysql.url, which names no database,"
            raise SetupError(f"{table.place}: {where} has no such table that this user may read")
        engine = re.search(r"^\) .*?ENGINE=(\w+)", definition, re.M)
        if not engine or engine[1].lower() not in _ENGINES:
            raise SetupError(f"{table.place}: it is a view, or its engine does not log its changes")
        columns = {column: rest for column, *rest in query(self._control, _COLUMNS, *name)}
        table.check_columns({column: _column(*rest) for column, rest in columns.items()})
        numbers = {column for column, (kind, *_) in columns.items() if kind in _NUMBERS}
        self.names[table.name] = ".".join(map(quote, name)), numbers

        source = self._source(name)
        source.tables.append(table.name)
        for column in table.columns:
            _, full_type, charset, _ = columns[column]
            source.columns[column] = Encoding(
                "unsigned" in full_type, _CODECS.get(charset, "ascii")
            )
        # All columns count, since a schema is often changed with sql_log_bin = 0.
        return repr((columns, self._follow_cascades(table, name, {name})))

    def _source(self, name: _Name) -> Source:
        folded = (name[0].lower(), name[1].lower()) if self.folds_case else name
        return self.sources.setdefault(folded, Source())

    def _definition(self, name: _Name) -> str:
        """On MariaDB, information_schema hides foreign keys from a user who may only read."""
        if name not in self._definitions:
            try:
                found = query(self._control, f"SHOW CREATE TABLE {'.'.join(map(quote, name))}")
            except pymysql.MySQLError as error:
                if error.args[0] not in _NO_SUCH_TABLE:
                    raise
                return ""
            self._definitions[name] = found[0][1]
        return self._definitions[name]

    def _follow_cascades(self, table: Table, child: _Name, seen: set[_Name]) -> list[Any]:
        cascades: list[Any] = []
        for schema, own, columns, rules in _FOREIGN_KEY.findall(self._definition(child)):
            actions = re.findall(r"ON (DELETE|UPDATE) (?:CASCADE|SET)", rules)
            if not actions:
                continue
            parent = (unquote(schema) if schema else child[0], unquote(own))
            if not self._definition(parent):
                raise SetupError(
                    f"{table.place}: changes cascade into it from {'.'.join(parent)}, which is"
                    " missing or which this user may not read"
                )
            source, cascading = self._source(parent), []
            if "DELETE" in actions:
                # With MariaDB's system versioning, a delete is logged as an update of this column.
                if re.search(r"^\) .*WITH SYSTEM VERSIONING", self._definition(parent), re.M):
                    named = _ROW_END.search(self._definition(parent))
                    cascading.append(unquote(named[1]) if named else "row_end")
                source.on_delete.add(table.name)
                self.warnings.add(
                    f"{table.place}: cascades are not logged, so each delete from {parent[1]}"
                    " invalidates everything that this table feeds"
                )
            # A key that was made before its parent, as by a dump, may have names in another case.
            referenced = {unquote(it).lower() for it in re.findall(_QUOTED, columns)}
            if "UPDATE" in actions:
                found = query(self._control, _COLUMNS, *parent)
                cascading += [column for column, *_ in found if column.lower() in referenced]
            for column in cascading:
                source.on_update.setdefault(column, set()).add(table.name)
                source.columns.setdefault(column, Encoding(False, None))
            cascades.append((parent, columns, actions))
            if parent not in seen:
                seen.add(parent)
                cascades += self._follow_cascades(table, parent, seen)
        return cascades


def _column(kind: str, full_type: str, charset: str | None, collation: str | None) -> Column:
    is_text = kind in _TEXTS and "COMPRESSED" not in full_type
    if kind == "enum" and charset in _CODECS:
        spelling = Spelling.SURE
    elif is_text and charset in _CODECS:
        is_exact = re.search(r"(?<!_ai)_(bin|cs|cs_ks)$", collation or "")
        spelling = Spelling.SURE if is_exact else Spelling.CASELESS
    elif kind not in _NUMBERS and kind != "date":
        spelling = Spelling.UNREADABLE
    elif "zerofill" in full_type:
        spelling = Spelling.ZEROFILL
    elif full_type.startswith("tinyint(1)"):
        spelling = Spelling.BOOLEAN
    else:
        spelling = Spelling.OTHER if kind == "decimal" and ",0)" not in full_type else Spelling.SURE
    is_version = kind in _INTEGERS or kind in ("datetime", "timestamp")
    form = "integer" if kind in _INTEGERS and spelling is not Spelling.BOOLEAN else "any"
    return Column(full_type, spelling, is_version, form)
