"""Version 1 of the "Logical Replication Message Formats" in PostgreSQL's manual."""

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from .changes import Change, Row

_INT16, _INT32 = struct.Struct("!H").unpack_from, struct.Struct("!I").unpack_from
_TEXT, _NULL, _KEY, _NEW = b"tnKN"
_BEGIN, _RELATION, _TRUNCATE, _UPDATE = b"BRTU"

# The names under which a relation's changes are reported, and the columns wanted, or None for all.
Interest = tuple[Sequence[str], set[str] | None]


@dataclass(slots=True)
class _Relation:
    name: str
    columns: list[str]
    identity: list[str]
    interest: Interest


class Decoder:
    """`interest(oid, name)` is asked about each relation."""

    def __init__(self, interest: Callable[[int, str], Interest]) -> None:
        self._interest = interest
        self._relations: dict[int, _Relation] = {}
        self._transaction = 0

    def ask_again(self) -> None:
        for oid, relation in self._relations.items():
            relation.interest = self._interest(oid, relation.name)

    def changes(self, message: bytes) -> Iterator[Change]:
        kind = message[0]
        if kind in b"IUD":
            relation = self._relations[_INT32(message, 1)[0]]
            names, wanted = relation.interest
            if names:
                old, new = _rows(message, relation)
                # An update that leaves the identity alone comes with no old row.
                if (
                    kind == _UPDATE
                    and old is None
                    and not set(wanted or ()) <= {*relation.identity}
                ):
                    old = _only(new or {}, relation.identity)
                for name in names:
                    yield Change(name, old, new, self._transaction)
        elif kind == _BEGIN:
            (self._transaction,) = _INT32(message, 17)
        elif kind == _RELATION:
            self._describe(message)
        elif kind == _TRUNCATE:
            for index in range(_INT32(message, 1)[0]):
                for name in self._relations[_INT32(message, 6 + 4 * index)[0]].interest[0]:
                    yield Change(name, {}, None, self._transaction)

    def _describe(self, message: bytes) -> None:
        schema, table, rest = message[5:].split(b"\0", 2)
        columns, identity, at = [], [], 3
        for _ in range(_INT16(rest, 1)[0]):
            end = rest.index(b"\0", at + 1)
            columns.append(_text(rest[at + 1 : end]))
            if rest[at] & 1:
                identity.append(columns[-1])
            at = end + 9  # Past the type and its modifier.
        (oid,), name = _INT32(message, 1), _text(schema + b"." + table)
        self._relations[oid] = _Relation(name, columns, identity, self._interest(oid, name))


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def _only(row: Row, columns: list[str]) -> Row:
    return {column: row[column] for column in columns if column in row}


def _rows(message: bytes, relation: _Relation) -> tuple[Row | None, Row | None]:
    old: Row | None = None
    at, wanted = 5, relation.interest[1]
    while at < len(message):
        part = message[at]
        at += 3
        # A large value that an update left alone is sent only in the old row.
        row = dict(old or ())
        for column in relation.columns:
            kind = message[at]
            at += 1
            if kind == _TEXT:
                start = at + 4
                at = start + _INT32(message, at)[0]
                if wanted is None or column in wanted:
                    row[column] = _text(message[start:at])
            elif kind == _NULL:
                row[column] = None
        if part == _NEW:
            return old, row
        # An old key is padded with nulls that say nothing.
        old = _only(row, relation.identity) if part == _KEY else row
    return old, None
