"""Follows PostgreSQL from an application's own program."""

import contextlib
import time
from collections.abc import Callable, Iterable

from redis import Redis, RedisCluster

from .changes import Change, Row
from .mapping import Invalidations
from .pgoutput import Decoder, Interest
from .postgresql_log import PostgresqlLog, connect
from .postgresql_setup import prove_server
from .relay import Relay
from .sender import BATCH, Sender

_BEAT = 0.5  # Seconds.
# A table, then the partitioned tables above it, each with whether the publication names it.
_LINEAGE = """
SELECT nspname || '.' || relname, EXISTS (
    SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
    WHERE prrelid = relid AND pubname = %s)
FROM pg_partition_ancestors(%s::oid::regclass) WITH ORDINALITY AS a(relid, depth)
JOIN pg_class c ON c.oid = relid JOIN pg_namespace n ON n.oid = relnamespace
ORDER BY depth
"""


def follow(
    dsn: str,
    name: str,
    client: Redis | RedisCluster,
    keys: Callable[[str, Row | None], Iterable[str | bytes]],
    again: str = "1s",
) -> None:
    """Follows the slot and the publication called `name` until a connection fails.

    `keys("public.products", row)` names the keys that a row feeds. It is asked for the old and the
    new row, and with None for a truncated table. Each invalidation is repeated after `again`, for
    loaders that read a replica of the database.
    """
    sender, beat_at = Sender(client, ("AGAIN", again)), time.monotonic()

    def published_name(oid: int, own: str) -> Interest:
        lineage = control.execute(_LINEAGE, [name, oid]).fetchall() or [(own, True)]
        named = [table for table, is_named in lineage if is_named]
        return [named[-1] if named else lineage[-1][0]], None

    def await_commit(change: Change) -> None:
        while not log.visible()(change.commit):
            time.sleep(_BEAT)

    def invalidate(change: Change, pending: Invalidations) -> None:
        if change.old == {}:  # The function will search, and its keys may have any prefix.
            await_commit(change)
            sender.fence([""])
        for row in (change.old, change.new):
            for key in () if row is None else keys(change.table, row or None):
                pending.add_key(key)
                if len(pending) >= 100 * BATCH:  # A scan can give any number of keys.
                    await_commit(change)
                    sender.send(pending)
                    pending.keys.clear()

    def beat() -> None:
        nonlocal beat_at
        if time.monotonic() - beat_at > _BEAT:
            beat_at = time.monotonic()
            prove_server(control, name, name)
            if safe := sender.marks.release(relay.progress):
                log.confirm(safe.position)

    with connect(dsn) as control:
        prove_server(control, name, name)
        log = PostgresqlLog(dsn, control, name, name, Decoder(published_name))
        with contextlib.closing(log):
            relay = Relay(log, invalidate, sender, {}, again=0)
            relay.run(beat)
