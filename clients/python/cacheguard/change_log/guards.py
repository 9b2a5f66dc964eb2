"""Keeps a table's filter complete, and lets it guard only while the follower keeps up."""

import contextlib
import logging
import threading
import time
from typing import Any

from .changes import SetupError
from .database import Database
from .mapping import Guard, Table
from .sender import batches, encode

log = logging.getLogger(__name__)

# A filter stops guarding when it may lack a row that was committed this many seconds ago.
MOST_BEHIND = 1
_SMALLEST_CAPACITY, _LARGEST_CAPACITY = 10_000, 2**30
# The lease ends at a time, however late this arrives, but a clock that is behind cannot prolong it.
_RENEW = """#!lua flags=allow-oom
local now = redis.call('TIME')
local left = math.max(0, math.min(ARGV[1], ARGV[2] - now[1] - now[2] / 1e6))
return redis.call('CACHE.BFGUARD', KEYS[1], 'FOR', math.floor(1000 * left) .. 'ms')
"""
_COMMIT = """#!lua flags=allow-oom
redis.call('CACHE.BFREBUILD', KEYS[1], 'COMMIT', ARGV[1])
return redis.call('CACHE.BFGUARD', KEYS[1], 'FOR', 0)
"""


def check_filter(table: Table, client: Any) -> None:
    """The follower deletes a filter that lacks rows, so the name must hold nothing else."""
    if table.guard and (kind := client.type(table.guard.filter)) not in (b"none", b"cache-blm"):
        raise SetupError(f"{table.place}.guard.filter: that key holds a {kind.decode()}")


class FedGuard:
    def __init__(self, table: Table, guard: Guard, database: Database, client: Any) -> None:
        self._table, self._guard, self._database, self._client = table, guard, database, client
        self._closed = threading.Event()
        self._rebuild_after = 0.0

    def renew(self, as_of: float, on_server: float) -> None:
        """Every row that was committed before `as_of` has been added. Redis's clock then read
        `on_server`."""
        left = as_of + MOST_BEHIND - time.monotonic()
        is_complete = self._client.eval(
            _RENEW, 1, self._guard.filter, left, on_server + MOST_BEHIND
        )
        if not is_complete and left > 0 and time.monotonic() > self._rebuild_after:
            self._rebuild_after = float("inf")
            threading.Thread(target=self._rebuild, name="cacheguard-rebuild", daemon=True).start()

    def stop_rebuilding(self) -> None:
        self._closed.set()

    def stop_guarding(self) -> None:
        self._client.execute_command("CACHE.BFGUARD", self._guard.filter, "FOR", 0)

    def _rebuild(self) -> None:
        began, pause = time.monotonic(), 0
        try:
            self._load()
        except Exception as error:
            if not self._closed.is_set():
                log.warning("%s.guard: the rebuild failed: %s", self._table.place, error)
            pause = 10
        # However often the filter is lost, the table is scanned for at most a tenth of the time.
        self._rebuild_after = time.monotonic() + pause + 9 * (time.monotonic() - began)

    def _load(self) -> None:
        name, item, call = self._guard.filter, self._guard.item, self._client.execute_command
        capacity = min(
            2 * self._database.count(self._table) + _SMALLEST_CAPACITY, _LARGEST_CAPACITY
        )
        token = call("CACHE.BFREBUILD", name, "BEGIN", self._guard.error_rate, capacity)
        columns = [column for column, _ in item.styles]
        with contextlib.closing(self._database.rows(self._table, columns)) as rows:
            items = (encode(it) for it in map(item.name, rows) if it is not None)
            for batch in batches(items):
                if self._closed.is_set():
                    return
                call("CACHE.BFMADD", name, *batch)
        if not self._closed.is_set():
            # In one step, since COMMIT alone would leave it guarding after the follower's death.
            self._client.eval(_COMMIT, 1, name, token)
            log.info("%s.guard: rebuilt %s", self._table.place, name)
