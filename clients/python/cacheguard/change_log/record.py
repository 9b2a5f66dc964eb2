"""A follower's record in Redis: which copy follows, how far it has got, and when it last said so.

It is JSON, in the follower's field of one hash, where monitoring/exporter.lua reads it too. Times
are seconds on Redis's clock. Each write replaces only the text that this copy last saw, so it fails
if another copy has taken over, or if Redis has gone back to older data or none.
"""

import json
import os
import secrets
import socket
import time
from typing import Any

from redis import ConnectionError

from .changes import Position, SetupError
from .relay import Progress

KEY = "cacheguard:followers"
LEASE = 5  # Seconds without a heartbeat after which another copy takes over.

_OWNER = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}"
_SWAP = """#!lua flags=allow-oom
local text = redis.call('HGET', KEYS[1], ARGV[1]) or ''
if ARGV[3] and text == ARGV[2] then
  text = ARGV[3]
  redis.call('HSET', KEYS[1], ARGV[1], text)
end
return {text, redis.call('TIME')}
"""
_MAY_RUN = "#!lua flags=no-writes\nreturn redis.acl_check_cmd(unpack(ARGV))"


class Record:
    def __init__(self, client: Any, name: str) -> None:
        self._client, self._name = client, name
        self._swap()

    @property
    def holder(self) -> str | None:
        """The other copy that is following, if there is one."""
        owner = self._fields.get("owner")
        is_alive = abs(self._clock + time.monotonic() - self._fields.get("heartbeat", 0)) < LEASE
        return owner if is_alive and owner != _OWNER else None

    @property
    def server(self) -> str | None:
        return self._fields.get("server")

    @property
    def tables(self) -> list[str]:
        """A digest of each section that the owner follows."""
        return self._fields.get("tables") or []

    @property
    def progress(self) -> Progress | None:
        position = self._fields.get("position")
        return Progress(Position(*position), self._fields["shapes"]) if position else None

    def check_rights(self, commands: list[tuple[str, ...]]) -> None:
        for command in [("HSET", KEY, "", ""), *commands]:
            if not self._client.eval(_MAY_RUN, 1, KEY, *command):
                raise SetupError(f"redis.url: the user may not run {' '.join(command[:2])}")

    def claim(self, server: str | None = None, tables: list[str] | None = None) -> bool:
        self._swap()
        return not self.holder and self._write(owner=_OWNER, server=server, tables=tables)

    def keep_alive(self) -> None:
        if time.monotonic() - self._swapped_at > LEASE / 10:
            self._update()

    def server_time(self, monotonic: float) -> float:
        return round(self._clock + monotonic, 3)

    def save(
        self, progress: Progress | None, as_of: float | None, sent: float | None = None
    ) -> None:
        """What was committed before `sent` is invalidated, and before `as_of` safe from a failover.

        Both are on the monotonic clock. It keeps what it had, in place of a None.
        """
        times = {"as_of": as_of, "sent": sent}
        fields: dict[str, Any] = {name: self.server_time(it) for name, it in times.items() if it}
        if progress:
            fields |= {"position": progress.position, "shapes": progress.shapes}
        self._update(**fields)

    def forget_progress(self) -> None:
        """The next start then invalidates everything."""
        if self.progress and self.claim():
            self._update(position=None, owner=None)

    def release(self) -> None:
        self._write(owner=None)

    def _update(self, **fields: Any) -> None:
        if not self._write(**fields):
            taken = f"{self.holder} has taken over"
            raise ConnectionError(taken if self.holder else "the server has lost data")

    def _write(self, **fields: Any) -> bool:
        now = self.server_time(time.monotonic())
        text = json.dumps({"as_of": now} | self._fields | fields | {"heartbeat": now}).encode()
        self._swap(self._text, text)
        return bool(self._text == text)

    def _swap(self, *old_and_new: bytes) -> None:
        text, (seconds, microseconds) = self._client.eval(_SWAP, 1, KEY, self._name, *old_and_new)
        self._text: bytes = text
        self._fields: dict[str, Any] = json.loads(text or "{}")
        self._swapped_at = time.monotonic()
        self._clock = int(seconds) + int(microseconds) / 1e6 - self._swapped_at
