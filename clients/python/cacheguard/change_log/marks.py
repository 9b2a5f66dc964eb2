"""Finds out which invalidations a failover of Redis can no longer lose."""

from collections import deque
from typing import Any

from redis import ConnectionError

# By origin: the newest mark, and the key that routes to its node.
_Newest = dict[bytes, tuple[bytes, bytes]]
_MOST_HELD = 100  # Then the last ones are merged, as a replica can be stuck for days.


class Marks:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._noted: _Newest = {}
        self._held: deque[tuple[_Newest, Any]] = deque()

    def note(self, key: bytes, mark: bytes | str) -> None:
        mark = mark.encode() if isinstance(mark, str) else mark
        origin, _, number = mark.partition(b":")
        earlier = self._noted.get(origin)
        # A cluster's pipeline can repeat a command, so replies are not always in order.
        if earlier is None or int(number) > int(earlier[1].partition(b":")[2]):
            self._noted[origin] = key, mark

    def release(self, progress: Any) -> Any:
        """Holds `progress` until every mark so far is safe. Gives the latest that is, or None."""
        if len(self._held) >= _MOST_HELD:
            self._noted = self._held.pop()[0] | self._noted
        self._held.append((self._noted, progress))
        self._noted = {}
        # An older mark can stay pending for minutes after a failover that has lost a newer one.
        newest = {origin: it for marks, _ in self._held for origin, it in marks.items()}
        safe = {origin for origin, it in newest.items() if self._is_safe(*it)}
        released = None
        while self._held and all(
            origin in safe or self._is_safe(*it) for origin, it in self._held[0][0].items()
        ):
            _, released = self._held.popleft()
        return released

    def _is_safe(self, key: bytes, mark: bytes) -> bool:
        answer = self._client.execute_command("CACHE.CONFIRM", key, mark)
        if answer in (b"lost", "lost"):
            raise ConnectionError("Redis has restarted or failed over, and has lost invalidations")
        return answer in (b"safe", "safe")
