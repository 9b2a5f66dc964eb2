"""A local cache that stands apart from `Cache`, with connections of its own."""

import os
import threading
from collections.abc import Callable
from typing import Any

from redis import ConnectionPool, Redis, RedisError

from ._io.threads import ThreadClient, finish
from ._rules.copies import Copies, Copy
from ._rules.faults import explained


class LocalCache:
    """Keeps up to `size` values, each until Redis reports a change or its freshness ends.

    `max_age` seconds bounds the harm of a connection that dies silently. Other arguments are
    those of `redis.Connection`. `Cache(local_size=...)` does the same for any client, cluster too.
    """

    def __init__(self, size: int = 10_000, max_age: float = 60, **connection: Any) -> None:
        self._client = ThreadClient(Redis(connection_pool=ConnectionPool(**connection)))
        self._size = size
        self._max_age = max_age
        self._by_process: dict[int, tuple[threading.Lock, Copies]] = {}

    def get(self, key: str, otherwise: Callable[[], bytes | None]) -> bytes | None:
        """Calls `otherwise`, such as `Cache.fetch`, if Redis has nothing fresh either."""
        name = key.encode()
        mutex, copies = self._of_this_process()
        try:
            with mutex:
                copy = finish(copies.get(name)) or finish(copies.read(name))
        except RedisError as error:
            raise explained(error, "CACHE.GET")  # noqa: B904 - Usually the same error.
        return copy.data if isinstance(copy, Copy) else otherwise()

    def close(self) -> None:
        """Forgets everything. A later `get` connects again."""
        finish(self._of_this_process()[1].close())

    def _of_this_process(self) -> tuple[threading.Lock, Copies]:
        pid = os.getpid()
        if pid not in self._by_process:
            copies = Copies(self._client, self._size, self._max_age, poll_interval=0)
            self._by_process = {pid: self._by_process.setdefault(pid, (threading.Lock(), copies))}
        return self._by_process[pid]
