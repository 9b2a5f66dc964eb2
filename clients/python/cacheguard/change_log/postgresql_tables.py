"""Proves that a table's every change is published, with the columns that the file uses.

It reads only the catalogs, so it takes no lock on the table. What came with a later version of
PostgreSQL is read through to_jsonb.
"""

from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg import sql
from psycopg.rows import namedtuple_row

from .changes import SetupError
from .mapping import Column, Spelling, Table
from .postgresql_log import Connection

_INTEGERS = {"int2", "int4", "int8"}
_TABLE = """
SELECT oid, oid::regclass::text AS name, relkind = 'p' OR relhassubclass AS has_children,
    row_security_active(oid) AS hides_rows, quote_ident(current_user) AS role
FROM pg_class WHERE oid = coalesce(to_regclass(%s), to_regclass(%s)) AND relkind IN ('r', 'p')
"""
_COLUMNS = """
WITH RECURSIVE types(attnum, type, modifier) AS (
    SELECT attnum, atttypid, atttypmod FROM pg_attribute
    WHERE attrelid = %(oid)s AND attnum > 0 AND NOT attisdropped
    UNION ALL SELECT attnum, typbasetype, typtypmod FROM types JOIN pg_type ON oid = type
    WHERE typtype = 'd')
SELECT attname AS name, typname AS type, format_type(type, modifier) AS full_type, attnum,
    collisdeterministic IS FALSE AS is_caseless,
    has_column_privilege(attrelid, attnum, 'SELECT') AS is_readable,
    ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = type ORDER BY oid) AS labels
FROM types JOIN pg_attribute USING (attnum) JOIN pg_type t ON t.oid = type
LEFT JOIN pg_collation c ON c.oid = attcollation
WHERE attrelid = %(oid)s AND typtype <> 'd' ORDER BY attnum
"""
# The table, all below it, and the partitioned tables above those. In `history`, a rewrite changes
# the file, a column that came and went the count, a rename the row type's xmin, and attaching a
# partition or a child that of the link.
_RELATIONS = """
WITH RECURSIVE below(oid) AS (
    SELECT %(oid)s::oid UNION SELECT inhrelid FROM pg_inherits JOIN below ON inhparent = oid
), family(oid) AS (
    SELECT oid FROM below UNION SELECT inhparent FROM family JOIN pg_class USING (oid)
    JOIN pg_inherits ON inhrelid = oid WHERE relispartition)
SELECT oid, oid::regclass::text AS name, oid IN (SELECT oid FROM below) AS is_below,
    relnamespace AS schema, relkind AS kind, relpersistence = 'p' AS is_logged,
    relreplident = 'f' AS is_full,
    EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate)
        AS has_key,
    (SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid AND relispartition) AS parent,
    ARRAY(SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid
        WHERE indrelid = c.oid AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1])
        AND indimmediate AND indisvalid
        AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
    ) AS identity,
    ARRAY(SELECT attname::text FROM pg_attribute
        WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped) AS generated,
    concat_ws(' ', relfilenode, relnatts, (SELECT xmin FROM pg_type t WHERE t.oid = reltype),
        ARRAY(SELECT xmin FROM pg_inherits WHERE inhrelid = c.oid ORDER BY inhseqno)) AS history
FROM family JOIN pg_class c USING (oid) ORDER BY oid
"""
_PUBLICATION = """
SELECT oid, xmin::text, puballtables AS has_all, to_jsonb(p) -> 'pubviaroot' AS is_via_root
FROM pg_publication p WHERE pubname = %s
"""
# In any publication.
_ENTRIES = """
SELECT prpubid AS publication, prrelid AS relation, oid,
    to_jsonb(r) ->> 'prqual' IS NOT NULL AS has_filter,
    (SELECT array_agg(attname::text) FROM pg_attribute WHERE attrelid = prrelid
        AND translate(to_jsonb(r) ->> 'prattrs', '"', '')::jsonb @> to_jsonb(attnum)) AS columns
FROM pg_publication_rel r WHERE prrelid = ANY (%s::oid[]) ORDER BY oid
"""
_SCHEMAS = """
SELECT pnnspid AS schema, oid FROM pg_publication_namespace
WHERE pnpubid = %s AND pnnspid = ANY (%s::oid[]) ORDER BY oid
"""
# A partition that came and went between two proofs leaves no other trace.
_DETACHED = "SELECT pg_stat_get_tuples_deleted('pg_inherits'::regclass)"


@dataclass
class ProvedTable:
    name: str  # Quoted for SQL.
    relations: set[int]  # Those under which the log can report its changes.
    shape: str


def prove_table(control: Connection, publication: str, table: Table) -> ProvedTable:
    def query(text: str, values: Any = None) -> list[Any]:
        return control.cursor(row_factory=namedtuple_row).execute(text, values).fetchall()

    # Its capitals count, unless only SQL's reading of the name finds a table.
    exact = table.name if '"' in table.name else sql.Identifier(*table.name.split(".")).as_string()
    try:
        [found] = query(_TABLE, [exact, table.name])
    except (ValueError, psycopg.errors.InvalidName, psycopg.errors.SyntaxError):
        raise SetupError(f"{table.place}: the database has no such table") from None
    except (psycopg.errors.InsufficientPrivilege, psycopg.NotSupportedError) as error:
        raise SetupError(f"{table.place}: {error}") from None
    columns = query(_COLUMNS, {"oid": found.oid})
    table.check_columns({column.name: _column(column) for column in columns})
    if table.guard:
        _prove_readable(table, found, columns)

    relations = {it.oid: it for it in query(_RELATIONS, {"oid": found.oid})}
    entries, schemas = query(_ENTRIES, [list(relations)]), []
    if not (publications := query(_PUBLICATION, [publication])):
        raise SetupError(f"postgresql.publication: {publication} has been dropped")
    [ours] = publications
    if control.info.server_version >= 150000:
        schemas = query(_SCHEMAS, [ours.oid, [it.schema for it in relations.values()]])
    _Proof(table, publication, ours, relations, entries, schemas).run()

    below = [it for it in relations.values() if it.is_below]
    shape = (
        [(it.oid, it.history) for it in below],
        [(it.attnum, it.name, it.full_type, it.labels) for it in columns],
        [ours.oid, ours.xmin, *(it.oid for it in schemas)],
        [it.oid for it in entries if it.publication == ours.oid],
        found.has_children and query(_DETACHED)[0][0],
    )
    return ProvedTable(found.name, {it.oid for it in below}, repr(shape))


def _column(column: Any) -> Column:
    is_whole = column.type in _INTEGERS or column.full_type.endswith(",0)")
    if column.type == "citext" or column.is_caseless:
        spelling = Spelling.CASELESS
    elif is_whole or column.labels or column.type in ("text", "varchar", "uuid", "date"):
        spelling = Spelling.SURE
    else:
        spelling = Spelling.BOOLEAN if column.type == "bool" else Spelling.OTHER
    is_version = column.type in _INTEGERS or column.type in ("timestamp", "timestamptz")
    form = "integer" if column.type in _INTEGERS else "uuid" if column.type == "uuid" else "any"
    return Column(column.full_type, spelling, is_version, form)


def _prove_readable(table: Table, found: Any, columns: list[Any]) -> None:
    assert table.guard
    needed = {name for name, _ in table.guard.item.styles}
    if any(column.name in needed and not column.is_readable for column in columns):
        names = sql.SQL(", ").join(map(sql.Identifier, sorted(needed))).as_string()
        raise SetupError(
            f"{table.place}.guard: its filter is built by reading the table."
            f" Run: GRANT SELECT ({names}) ON {found.name} TO {found.role}"
        )
    if found.hides_rows:
        raise SetupError(
            f"{table.place}.guard: row security hides rows from a user with no BYPASSRLS"
        )


@dataclass
class _Proof:
    """Advice is given only where following it cannot make the table's writes fail."""

    table: Table
    publication: str
    ours: Any
    relations: dict[int, Any]
    entries: list[Any]
    schemas: list[Any]

    def run(self) -> None:
        leaves = [it for it in self.relations.values() if it.is_below and it.kind != "p"]
        # Publishing a table publishes all below it, so each needs an identity before any is added.
        for leaf in leaves:
            if leaf.kind != "r" or not leaf.is_logged:
                raise self._error(f"{leaf.name} is foreign or unlogged, so it is not in the log")
            self._prove_identity(leaf)
        for leaf in leaves:
            published = [it for it in self._lineage(leaf) if self._is_published(it)]
            if not published:
                self._refuse_unpublished(leaves, leaf)
            if self.ours.is_via_root:  # Its changes then have the name and identity of that table.
                if not published[-1].is_below:
                    raise self._error(f"it is published as {published[-1].name}, so name that")
                self._prove_identity(published[-1])
        for entry in self.entries:
            if entry.publication != self.ours.oid:
                continue
            subject = f"{self.publication} publishes {self.relations[entry.relation].name}"
            if entry.has_filter:
                raise self._error(f"{subject} with a row filter. Use a publication with none")
            if entry.columns and (missing := self.table.columns - set(entry.columns)):
                raise self._error(f"{subject} without {_listed(missing)}")

    def _error(self, problem: str) -> SetupError:
        return SetupError(f"{self.table.place}: {problem}")

    def _lineage(self, relation: Any) -> list[Any]:
        parent = self.relations.get(relation.parent)
        return [relation, *(self._lineage(parent) if parent else ())]

    def _is_published(self, relation: Any) -> bool:
        return (
            self.ours.has_all
            or any(it.schema == relation.schema for it in self.schemas)
            or any(
                (it.publication, it.relation) == (self.ours.oid, relation.oid)
                for it in self.entries
            )
        )

    def _prove_identity(self, relation: Any) -> None:
        if generated := self.table.columns & set(relation.generated):
            raise self._error(f"{_listed(generated)} is generated, so it is not published")
        missing = self.table.columns - set(relation.identity)
        if relation.is_full or (relation.identity and not missing):
            return
        what = f"the old value of {_listed(missing)} in" if missing else "the old rows of"
        problem = f"PostgreSQL does not log {what} {relation.name}"
        lineage = {it.oid for it in self._lineage(relation)}
        # Such a table takes FULL before PostgreSQL 18, but its writes would fail after the upgrade.
        if relation.generated:
            obstacle = "it has a generated column"
        elif any(entry.columns and entry.relation in lineage for entry in self.entries):
            obstacle = "a publication lists its columns"
        else:
            raise self._error(f"{problem}. Run: ALTER TABLE {relation.name} REPLICA IDENTITY FULL")
        raise self._error(
            f"{problem}. Do not change its replica identity to full: {obstacle}, so updates could"
            " fail. Use only the columns of a primary key, and reach other keys by a tag"
        )

    def _refuse_unpublished(self, leaves: list[Any], leaf: Any) -> None:
        # A partitioned table is added as a whole, which also covers its later partitions. But
        # those inherit no identity except a primary key, and with none their updates would fail.
        top = [leaf, *(it for it in self._lineage(leaf) if it.is_below and it.has_key)][-1]
        problem = f"{top.name} is not published"
        for it in leaves:
            if it.generated and (it.is_full or set(it.generated) & set(it.identity)):
                raise self._error(
                    f"{problem}, and publishing it could make updates fail: the replica identity"
                    f" of {it.name} has a generated column. Give it one that has none"
                )
        publication = sql.Identifier(self.publication).as_string()
        only = "" if top.kind == "p" else "ONLY "
        raise self._error(
            f"{problem}. Run: ALTER PUBLICATION {publication} ADD TABLE {only}{top.name}"
        )


def _listed(columns: set[str]) -> str:
    return ", ".join(sorted(columns))
