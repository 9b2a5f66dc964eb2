"""Turns the events of a binary log into changes."""

import logging
import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from .changes import Change, Row
from .mysql_rows import UNREADABLE, Encoding, Layout, split_rows, table_name
from .mysql_statements import Statement

log = logging.getLogger(__name__)

_QUERY, _COMPRESSED_QUERY, _TABLE_MAP, _PARTIAL_UPDATE, _XA_PREPARE = 2, 165, 19, 39, 38
_INSERTS, _UPDATES, _DELETES = (23, 30, 166, 169), (24, 31, 39, 167, 170), (25, 32, 168, 171)
_ROWS = {*_INSERTS, *_UPDATES, *_DELETES}
_WITH_EXTRA = {30, 31, 32, 39, 169, 170, 171}
_FIRST_COMPRESSED = 165
# Events that change no row: the log's own records, and what only goes with a statement.
_HARMLESS = {3, 4, 5, 9, 11, 13, 14, 15, 16, 17, 27, 28, 29, 33, 34, 35, 36, 37, 41, 42}
_HARMLESS |= {160, 161, 162, 163, 164}
_KNOWN = {
    18: "LOAD DATA was logged as a statement",
    26: "the server reports changes that it could not log",
    40: "a session has binlog_transaction_compression on",
}
_MOST_KEPT = 10_000  # Changes of a transaction, and prepared transactions.
_QUIET = 60  # Seconds between two warnings that are the same.


@dataclass
class Source:
    """A table in the log, and the file's tables that it changes. Cascades are not logged."""

    tables: list[str] = field(default_factory=list)
    columns: dict[str, Encoding] = field(default_factory=dict)
    on_delete: set[str] = field(default_factory=set)
    on_update: dict[str, set[str]] = field(default_factory=dict)  # By column.

    def everything(self) -> set[str]:
        return {*self.tables, *self.on_delete}.union(*self.on_update.values())


Sources = dict[tuple[str, str], Source]


class Events:
    def __init__(self, folds_case: bool) -> None:
        self.commit = 0
        self._folds_case = folds_case
        self._sources: Sources = {}
        # By table id: the table map, and what it gave, or why it could not be read.
        self._maps: dict[bytes, tuple[bytes, Source | None, Layout | str]] = {}
        self._kept: list[Change] = []
        self._prepared: dict[bytes, list[Change]] = {}
        self._warned: dict[tuple[str, str], float] = {}

    def follow(self, sources: Sources) -> None:
        if sources != self._sources:
            self._sources = sources
            for body, _, _ in list(self._maps.values()):
                self._map(body)

    def begin(self, commit: int) -> None:
        self.commit, self._kept = commit, []
        if len(self._maps) > _MOST_KEPT:
            self._maps.clear()

    def changes(self, kind: int, body: bytes) -> Iterator[Change]:
        if kind in _HARMLESS:
            return
        try:
            for change in self._changes(kind, body):
                if len(self._kept) < _MOST_KEPT:
                    self._kept.append(change)
                yield change
        except (*UNREADABLE, zlib.error) as error:
            self._kept += (changes := self._all(f"an event cannot be read: {error!r}"))
            yield from changes

    def _changes(self, kind: int, body: bytes) -> Iterator[Change]:
        if kind == _TABLE_MAP:
            known = self._maps.get(body[:6])
            if not known or known[0] != body:  # Ids are used again after a restart.
                self._map(body)
        elif kind in _ROWS:
            id, at = split_rows(body, kind in _WITH_EXTRA)
            _, source, layout = self._maps[id]
            if source:
                try:
                    if isinstance(layout, str):
                        raise ValueError(layout)
                    yield from self._rows(kind, body[at:], source, layout)
                except UNREADABLE as error:
                    yield from self._unknown(source.everything(), f"a row cannot be read: {error}")
        elif kind in (_QUERY, _COMPRESSED_QUERY):
            at = 13 + int.from_bytes(body[11:13], "little")
            schema, text = body[at : at + body[8]], body[at + body[8] + 1 :]
            yield from self._statement(text if kind == _QUERY else _inflate(text), schema)
        elif kind == _XA_PREPARE:
            if body[0] and self._prepared:  # It commits in one phase.
                self._prepared.popitem()
        else:
            yield from self._all(_KNOWN.get(kind, f"an event has the unknown type {kind}"))

    def _map(self, body: bytes) -> None:
        schema, table, _ = table_name(body)
        name = (schema.lower(), table.lower()) if self._folds_case else (schema, table)
        source = self._sources.get(name)
        try:
            layout: Layout | str = Layout(body, source.columns) if source else ""
        except UNREADABLE as error:
            layout = str(error)
        self._maps[body[:6]] = body, source, layout

    def _rows(self, kind: int, data: bytes, source: Source, layout: Layout) -> Iterator[Change]:
        images = 2 if kind in _UPDATES else 1
        if kind >= _FIRST_COMPRESSED:
            at = images * layout.bitmap_size
            data = data[:at] + _inflate(data[at:])
        for rows in layout.rows(data, images, kind == _PARTIAL_UPDATE):
            old: Row | None = None if kind in _INSERTS else rows[0]
            new: Row | None = None if kind in _DELETES else rows[-1]
            if len(rows[0]) < len(source.columns):
                self._warn(source.tables, "a session's binlog_row_image is not FULL")
            for table in source.tables:
                yield Change(table, old, new, self.commit)
            if new is None:
                for table in source.on_delete:
                    yield Change(table, {}, None, self.commit)
            elif old is not None:
                for column, tables in source.on_update.items():
                    if column in new and (column not in old or old[column] != new[column]):
                        yield from (Change(table, {}, {}, self.commit) for table in tables)

    def _statement(self, text: bytes, schema: bytes) -> Iterator[Change]:
        if text == b"BEGIN":
            return
        # The rows of an XA transaction are logged when it is prepared, and show when it commits.
        if text.startswith(b"XA "):
            _, verb, id = text.split(b" ", 2)
            if verb == b"END" and max(len(self._kept), len(self._prepared)) < _MOST_KEPT:
                self._prepared[id] = list(self._kept)
            elif verb in (b"COMMIT", b"ROLLBACK"):
                changes = self._prepared.pop(id.removesuffix(b" ONE PHASE"), None)
                if verb == b"COMMIT" and changes is None:
                    yield from self._all("the rows of an XA transaction are not known")
                elif verb == b"COMMIT":
                    yield from (
                        Change(it.table, it.old, it.new, self.commit) for it in changes or ()
                    )
            return
        statement = Statement(text.decode(errors="replace"), schema.decode())
        for name, source in self._sources.items():
            if statement.may_change(*name):
                if statement.verb == "TRUNCATE":  # It adds no row, and nothing cascades from it.
                    yield from (Change(table, {}, None, self.commit) for table in source.tables)
                else:
                    cause = f"the log has the statement {statement.verb}, and not its rows"
                    yield from self._unknown(source.everything(), cause)

    def _all(self, cause: str) -> list[Change]:
        return self._unknown(
            {it for source in self._sources.values() for it in source.tables}, cause
        )

    def _unknown(self, tables: set[str], cause: str) -> list[Change]:
        self._warn(tables, cause)
        return [Change(table, {}, {}, self.commit) for table in tables]

    def _warn(self, tables: Iterable[str], cause: str) -> None:
        for table in tables:
            if time.monotonic() >= self._warned.get((table, cause), 0):
                self._warned[table, cause] = time.monotonic() + _QUIET
                log.warning("%s: invalidating everything, as %s", table, cause)


def _inflate(data: bytes) -> bytes:
    """MariaDB's log_bin_compress. The first byte gives the size of a length that follows it."""
    return zlib.decompress(data[1 + (data[0] & 7) :])
