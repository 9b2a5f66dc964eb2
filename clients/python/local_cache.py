"""An in-process cache in front of one Redis server, kept right by CLIENT TRACKING."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from redis import Connection


class LocalCache:
    """Keeps up to `size` values, each until Redis reports a change or its freshness ends.

    `max_age` seconds bounds the harm of a connection that dies silently. Other arguments are
    those of `redis.Connection`.
    """

    def __init__(self, size: int = 10_000, max_age: float = 60, **connection: Any) -> None:
        self._size = size
        self._max_age = max_age
        connect: Callable[..., Any] = Connection
        self._reader = connect(protocol=2, **connection)
        self._listener = connect(protocol=2, **connection)
        self._tracking = False
        self._values: OrderedDict[bytes, tuple[bytes | None, float]] = OrderedDict()
        # One lock over reading and invalidating, so that a change which overtakes a read's reply
        # is applied after that reply has been stored.
        self._lock = threading.Lock()

    def get(self, key: str, otherwise: Callable[[], bytes | None]) -> bytes | None:
        """Calls `otherwise`, such as `Cache.fetch`, if Redis has nothing fresh either."""
        with self._lock:
            try:
                self._apply_invalidations()
                value, deadline = self._look_up(key.encode())
            except BaseException:
                self.close()  # Invalidations may have been lost.
                raise
        return value if time.monotonic() < deadline else otherwise()

    def close(self) -> None:
        """Forgets everything. A later `get` connects again."""
        self._tracking = False
        self._values.clear()
        self._reader.disconnect()
        self._listener.disconnect()

    def _look_up(self, key: bytes) -> tuple[bytes | None, float]:
        now = time.monotonic()
        value, deadline = self._values.pop(key, (None, now))
        if deadline <= now:
            status, value, _, ms = _call(self._reader, "CACHE.GET", key, "WITHTTL")
            if status not in (b"hit", b"absent"):
                return None, now
            # A logical expiry changes nothing in the key, so no message announces it.
            deadline = now + (self._max_age if ms < 0 else min(self._max_age, ms / 1000))
        self._values[key] = value, deadline
        if len(self._values) > self._size:
            self._values.popitem(last=False)
        return value, deadline

    def _apply_invalidations(self) -> None:
        if not self._tracking:
            listener = _call(self._listener, "CLIENT", "ID")
            _call(self._listener, "SUBSCRIBE", "__redis__:invalidate")
            _call(self._reader, "CLIENT", "TRACKING", "ON", "REDIRECT", listener)
            self._tracking = True
        self._reader.can_read()  # Raises if the server has closed it, which ends the tracking.
        while self._listener.can_read():
            _, _, keys = self._listener.read_response(disable_decoding=True)
            if keys is None:  # FLUSHDB or FLUSHALL
                self._values.clear()
            for key in keys or ():
                self._values.pop(key, None)


def _call(connection: Any, *command: str | bytes | int) -> Any:
    connection.send_command(*command)
    return connection.read_response(disable_decoding=True)
