"""Invalidates cache keys from PostgreSQL's change log, by logical decoding with pgoutput."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any

import psycopg2
from psycopg2.extras import LogicalReplicationConnection, ReplicationMessage
from redis import Redis, RedisCluster

Row = dict[str, str | None]


def follow(
    dsn: str,
    name: str,
    client: Redis | RedisCluster,
    keys: Callable[[str, Row | None], Iterable[str | bytes]],
    again: str = "1s",
) -> None:
    """Follows the slot and the publication called `name` until a connection fails.

    `keys("public.products", row)` names the keys that a row feeds. It is asked for the old and the
    new row, and with None for a truncated table. PostgreSQL can publish a commit before other
    sessions or its replicas see it, so each invalidation is repeated after `again`.
    """
    call: Callable[..., Any] = client.execute_command
    decoder = _Decoder()

    def consume(message: ReplicationMessage) -> None:
        for table, row in decoder.changes(message.payload):
            for key in keys(table, row):
                call("CACHE.INVALIDATE", key, "AGAIN", again)
        if message.payload.startswith(b"C"):
            # Confirmed only once Redis has it all, so a crash repeats changes and loses none.
            message.cursor.send_feedback(flush_lsn=message.data_start)

    connection = psycopg2.connect(dsn, LogicalReplicationConnection, client_encoding="UTF8")
    with closing(connection):
        cursor = connection.cursor()
        cursor.start_replication(name, options={"proto_version": "1", "publication_names": name})
        cursor.consume_stream(consume)


class _Decoder:
    """Version 1 of the "Logical Replication Message Formats" in PostgreSQL's manual."""

    def __init__(self) -> None:
        self._tables: dict[int, tuple[str, list[str]]] = {}
        self._message = io.BytesIO()

    def changes(self, payload: bytes) -> Iterator[tuple[str, Row | None]]:
        self._message = io.BytesIO(payload)
        kind = self._message.read(1)
        if kind == b"R":
            self._describe_table()
        elif kind in (b"I", b"U", b"D"):
            table, columns = self._tables[self._int(4)]
            while part := self._message.read(1):
                row = dict(self._row(columns))
                if part == b"K":  # The old row's key, padded with nulls that say nothing.
                    row = {column: text for column, text in row.items() if text is not None}
                yield table, row
        elif kind == b"T":
            count, _options = self._int(4), self._int(1)
            for _ in range(count):
                yield self._tables[self._int(4)][0], None

    def _describe_table(self) -> None:
        oid, schema, table, _identity = self._int(4), self._name(), self._name(), self._int(1)
        columns = []
        for _ in range(self._int(2)):
            _flags, column, _type = self._int(1), self._name(), self._int(8)
            columns.append(column)
        self._tables[oid] = f"{schema}.{table}", columns

    def _row(self, columns: list[str]) -> Iterator[tuple[str, str | None]]:
        for column in columns[: self._int(2)]:
            kind = self._message.read(1)
            if kind != b"u":  # A large value that did not change is not sent.
                yield column, self._message.read(self._int(4)).decode() if kind == b"t" else None

    def _int(self, size: int) -> int:
        return int.from_bytes(self._message.read(size), "big")

    def _name(self) -> str:
        return b"".join(iter(lambda: self._message.read(1), b"\0")).decode()
