"""Version 1 of the "Logical Replication Message Formats" in PostgreSQL's manual."""

import struct
from collections.abc import Callable, Iterator, Sequence

from .changes import Change, Row

_INT16, _INT32 = struct.Struct("!H").unpack_from, struct.Struct("!I").unpack_from
_TEXT, _NULL, _KEY, _NEW = b"tnKN"


class Decoder:
    """`names(oid, name)` gives the names under which a relation's changes are reported."""

    def __init__(self, names: Callable[[int, str], Sequence[str]]) -> None:
        self._names = names
        # By oid: the names, the columns, and those of them in the replica identity.
        self._relations: dict[int, tuple[Sequence[str], list[str], list[str]]] = {}

    def changes(self, message: bytes) -> Iterator[Change]:
        kind = message[:1]
        if kind in b"IUD":
            names, columns, identity = self._relations[_INT32(message, 1)[0]]
            old, new = _rows(message, columns, identity)
            for name in names:
                yield Change(name, old, new)
        elif kind == b"R":
            self._describe(message)
        elif kind == b"T":
            for index in range(_INT32(message, 1)[0]):
                for name in self._relations[_INT32(message, 6 + 4 * index)[0]][0]:
                    yield Change(name)

    def _describe(self, message: bytes) -> None:
        schema, table, rest = message[5:].split(b"\0", 2)
        columns, identity, at = [], [], 3
        for _ in range(_INT16(rest, 1)[0]):
            end = rest.index(b"\0", at + 1)
            columns.append(rest[at + 1 : end].decode())
            if rest[at] & 1:
                identity.append(columns[-1])
            at = end + 9  # Past the type and its modifier.
        (oid,) = _INT32(message, 1)
        names = self._names(oid, f"{schema.decode()}.{table.decode()}")
        self._relations[oid] = names, columns, identity


def _rows(message: bytes, columns: list[str], identity: list[str]) -> tuple[Row | None, Row | None]:
    old: Row | None = None
    at = 5
    while at < len(message):
        part = message[at]
        at += 3
        # A large value that an update left alone is sent only in the old row.
        row = dict(old or ())
        for column in columns:
            kind = message[at]
            at += 1
            if kind == _TEXT:
                start = at + 4
                at = start + _INT32(message, at)[0]
                row[column] = message[start:at].decode()
            elif kind == _NULL:
                row[column] = None
        if part == _NEW:
            return old, row
        # An old key is padded with nulls that say nothing.
        old = {column: row[column] for column in identity if column in row} if part == _KEY else row
    return old, None
