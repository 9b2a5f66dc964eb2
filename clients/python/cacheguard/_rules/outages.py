"""Remembers which servers are down, so that only one caller at a time pays their timeout."""

import threading
import time

from .._io.base import Client

_PAUSE = 1.0


class Outages:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._mutex = threading.Lock()
        self.down: dict[str, tuple[float, float]] = {}
        """For each server: when to try it again, and how long that may take."""

    def should_skip(self, name: bytes) -> bool:
        """False also for the one caller who is to try a server again."""
        address, now = self._client.address(name), time.monotonic()
        with self._mutex:
            if address not in self.down:
                return False
            retry_at, attempt = self.down[address]
            if now < retry_at:
                return True
            self.down[address] = now + attempt + _PAUSE, attempt
            return False

    def note_down(self, name: bytes, attempt: float) -> bool:
        """Returns whether this is news."""
        address = self._client.address(name)
        with self._mutex:
            is_news = address not in self.down
            self.down[address] = time.monotonic() + _PAUSE, attempt
        return is_news

    def note_up(self, name: bytes) -> None:
        if self.down:
            address = self._client.address(name)
            with self._mutex:
                self.down.pop(address, None)
