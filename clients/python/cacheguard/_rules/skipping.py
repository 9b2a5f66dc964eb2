"""Decides whether a fetch begins with FRESH, which is a wasted round trip if it then misses."""

import time

OFTEN = 0.1
DECAY = 63 / 64

_SLOW = 0.1  # A locking read that takes longer is probably held, as during a write pause.


class Misses:
    """Threads may lose each other's updates, which an average can bear."""

    __slots__ = ("_asked_at", "share")

    def __init__(self) -> None:
        self.share = 0.0
        self._asked_at = 0.0

    def note(self, missed: bool) -> None:
        self.share = self.share * DECAY + missed * (1 - DECAY)

    def skips_fresh(self) -> bool:
        if self.share > OFTEN and self._asked_at and time.monotonic() - self._asked_at > _SLOW:
            self.share = 0.0
        return self.share > OFTEN

    def asking(self) -> float:
        """A locking read is about to be sent."""
        now = time.monotonic()
        self._asked_at = self._asked_at or now
        return now

    def answered(self, asked_at: float, has_failed: bool) -> None:
        self._asked_at = 0.0
        if has_failed or time.monotonic() - asked_at > _SLOW:
            self.share = 0.0
