"""PostgreSQL's change log, by logical decoding with pgoutput."""

import contextlib
import select
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import psycopg2
from psycopg2.extensions import quote_ident
from psycopg2.extras import LogicalReplicationConnection
from redis import Redis, RedisCluster

from .changes import Change, Position, Row
from .follower import relay
from .mapping import Invalidations
from .pgoutput import Decoder
from .sender import BATCH, Sender

_HEARTBEAT = 0.2  # Seconds.
_BEGIN, _COMMIT = b"BC"

# A table, then the partitioned tables above it, each with whether the publication names it.
_LINEAGE = """
SELECT nspname || '.' || relname, EXISTS (
    SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
    WHERE prrelid = relid AND pubname = %s)
FROM pg_partition_ancestors(%s::oid::regclass) WITH ORDINALITY AS a(relid, depth)
JOIN pg_class c ON c.oid = relid JOIN pg_namespace n ON n.oid = relnamespace
ORDER BY depth
"""

Lineage = Sequence[tuple[str, bool]]


class PostgresqlLog:
    """`names` picks, from a table's lineage, the names under which its changes are reported."""

    def __init__(
        self,
        dsn: str,
        slot: str,
        publication: str,
        names: Callable[[Lineage], Sequence[str]],
        setup: str | None = None,
    ) -> None:
        self._dsn, self._publication = dsn, publication
        self._decoder = Decoder(lambda oid, name: names(self._lineage(oid) or [(name, True)]))
        self._confirmed = 0
        self._lock = threading.Lock()
        self._closing = threading.Event()
        with contextlib.ExitStack() as failed:
            self._connection = psycopg2.connect(
                dsn, LogicalReplicationConnection, client_encoding="UTF8"
            )
            failed.callback(self._connection.close)
            self._cursor: Any = self._connection.cursor()
            if setup:
                self._cursor.execute(setup)
            quoted = quote_ident(publication, self._connection)
            self._cursor.start_replication(
                slot, options={"proto_version": "1", "publication_names": quoted}
            )
            failed.pop_all()
        self._heart = threading.Thread(target=self._beat, name="cacheguard-heartbeat", daemon=True)
        self._heart.start()

    def read(self) -> Iterator[Change | Position | None]:
        has_unsent_commit = False
        while True:
            with self._lock:
                message = self._cursor.read_message()
            if message is None:
                yield None
                has_unsent_commit = False
                select.select([self._connection], [], [], _HEARTBEAT)
                continue
            payload = message.payload
            if payload[0] == _COMMIT:
                yield Position(message.data_start)
                has_unsent_commit = True
                continue
            if payload[0] != _BEGIN:
                yield from self._decoder.changes(payload)
            if has_unsent_commit and message.data_start <= self._confirmed:
                # After such a message psycopg2 believes that we are idle, and a keepalive would
                # make it confirm everything read so far.
                yield None
                has_unsent_commit = False

    def confirm(self, position: Position) -> None:
        with self._lock:
            self._confirmed = position.value
            self._cursor.send_feedback(flush_lsn=position.value)

    def close(self) -> None:
        self._closing.set()
        self._heart.join()
        self._connection.close()

    def _beat(self) -> None:
        """PostgreSQL drops a follower that is silent for wal_sender_timeout, however busy it is."""
        with contextlib.suppress(psycopg2.Error):  # The reader meets the failure too.
            while not self._closing.wait(_HEARTBEAT):
                with self._lock:
                    self._cursor.send_feedback(force=True)

    def _lineage(self, oid: int) -> Any:
        """Empty for a table that is no partition, or has been dropped."""
        with contextlib.closing(psycopg2.connect(self._dsn, client_encoding="UTF8")) as connection:
            cursor = connection.cursor()
            cursor.execute(_LINEAGE, (self._publication, oid))
            return cursor.fetchall()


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
    sender = Sender(client, ("AGAIN", again))

    def published_name(lineage: Lineage) -> list[str]:
        named = [table for table, is_named in lineage if is_named]
        return [named[-1] if named else lineage[-1][0]]

    def invalidate(change: Change, pending: Invalidations) -> None:
        rows: list[Row | None] = [row for row in (change.old, change.new) if row is not None]
        for row in rows or [None]:
            for key in keys(change.table, row):
                pending.add_key(key)
                if len(pending) >= BATCH:  # A scan can give any number of keys.
                    sender.send(pending)
                    pending.keys.clear()

    with contextlib.closing(PostgresqlLog(dsn, name, name, published_name)) as log:
        relay(log, invalidate, sender, lambda at: log.confirm(at) if at else None)
