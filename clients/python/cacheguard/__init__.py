"""Read-through caching for redis-py, on one server or a cluster. Copy this file."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from redis import Redis, RedisCluster, RedisError, ResponseError

log = logging.getLogger(__name__)

# WAIT holds a pooled connection. If waiters took them all, the fill that they wait for could not
# be sent. So only this many wait in the server, and the others ask again after a pause.
_parking = threading.Semaphore(4)
_PARK = 1.0  # Seconds. Keep it below the client's socket_timeout.
_PAUSE = 0.025


class ShedError(Exception):
    """There is no value, and this caller may not load one. Degrade; do not query."""

    def __init__(self, retry_after: float) -> None:
        super().__init__(f"load shed: retry in {retry_after} s")
        self.retry_after = retry_after


class Cache:
    """Times are seconds. With `stale`, a value is served that long past its ttl while one
    caller refreshes it. `max_wait` bounds the wait for another caller's load."""

    def __init__(
        self, client: Redis | RedisCluster, stale: float = 0, max_wait: float = 10
    ) -> None:
        self._call: Callable[..., Any] = client.execute_command
        self._stale = stale
        self._max_wait = max_wait

    def fetch(self, key: str, ttl: float, loader: Callable[[], bytes | None]) -> bytes | None:
        """Returns the key's value. `loader` returns None if there is no such row."""
        if not ttl > 0:
            raise ValueError("ttl must be positive")
        value, token = self._read(key)
        if token is None:
            return value
        try:
            loaded = loader()
        except Exception:
            self._give_back("CACHE.UNLOCK", key, token, "FAILED")
            if value is None:
                raise
            log.exception("serving a stale value: its refresh failed")
            return value
        except BaseException:  # The caller was interrupted: no fault of the database.
            self._give_back("CACHE.UNLOCK", key, token)
            raise
        fill: tuple[str | bytes, ...]
        if loaded is None:
            fill = ("CACHE.SETNULL", key)
        elif self._stale:
            window = ("STALE", _duration(self._stale))
            fill = ("CACHE.LOGICALSET", key, loaded, _duration(ttl), *window)
        else:
            fill = ("CACHE.SETJITTER", key, loaded, _duration(ttl))
        if not self._give_back(*fill, "TOKEN", token):
            # After an error such as OOM, the lock and its place in a gate are still held.
            self._give_back("CACHE.UNLOCK", key, token)
        return loaded

    def _read(self, key: str) -> tuple[bytes | None, bytes | None]:
        read = ("CACHE.LOGICALGET" if self._stale else "CACHE.GETLOCK", key, "WITHTTL")
        deadline = time.monotonic() + self._max_wait
        # NEVER_DECODE gives bytes even from a client with decode_responses.
        status, value, token, ms = self._call(*read, NEVER_DECODE=True)
        while status == b"busy" and (left := deadline - time.monotonic()) > 0:
            with contextlib.ExitStack() as parked:
                wait = 0.0
                if _parking.acquire(timeout=_PAUSE):
                    parked.callback(_parking.release)
                    wait = min(left, _PARK)
                try:
                    reply = self._call(*read, "WAIT", _duration(wait), NEVER_DECODE=True)
                except ResponseError as error:
                    # The server was demoted. RedisCluster itself retries a moved slot's TRYAGAIN.
                    if not str(error).startswith("UNBLOCKED"):
                        raise
                else:
                    status, value, token, ms = reply
        if status in (b"busy", b"shed"):
            raise ShedError(ms / 1000)
        return value, token

    def _give_back(self, *command: str | bytes) -> bool:
        """The loader's outcome matters more to the caller than a fault in Redis."""
        try:
            self._call(*command)
        except RedisError:
            log.exception("%s failed", command[0])
            return False
        return True


def _duration(seconds: float) -> str:
    return f"{seconds:f}s"
