"""Moves changes from a log to Redis, and confirms them only when they are safe there."""

import time
from collections import deque
from collections.abc import Callable

from redis import ConnectionError

from .changes import Change, Log, Position
from .mapping import Invalidations
from .sender import BATCH, Sender

_LONGEST_DELAY = 0.05  # Seconds that a change may wait for its batch to fill.
_CHECK_INTERVAL = 0.25


class Confirmations:
    """Holds each position back for `replay` seconds after Redis has acknowledged its changes.

    Redis can lose its last writes in a crash or a failover, which brings invalidated values back.
    The log is then read again from the confirmed position.
    """

    def __init__(self, log: Log, sender: Sender, replay: float) -> None:
        self._log, self._sender, self._replay = log, sender, replay
        self._histories = sender.histories()
        self._held: deque[tuple[float, Position]] = deque()
        self._checked = time.monotonic()

    def advance(self, position: Position | None) -> None:
        now = time.monotonic()
        if position:
            self._held.append((now, position))
        if now - self._checked < _CHECK_INTERVAL:
            return
        if self._sender.histories() != self._histories:
            raise ConnectionError("Redis has restarted or failed over, and may have lost writes")
        self._checked, safe = now, None
        while self._held and self._held[0][0] <= now - self._replay:
            _, safe = self._held.popleft()
        if safe:
            self._log.confirm(safe)


def relay(
    log: Log,
    invalidate: Callable[[Change, Invalidations], None],
    sender: Sender,
    on_sent: Callable[[Position | None], None],
) -> None:
    """Runs until something fails. `on_sent` gets each new position."""
    pending, position, due = Invalidations(), None, 0.0
    for event in log.read():
        if isinstance(event, Change):
            invalidate(event, pending)
        elif event:
            position = event
        if event is None or len(pending) >= BATCH or time.monotonic() > due:
            sender.send(pending)
            on_sent(position)
            pending, position, due = Invalidations(), None, time.monotonic() + _LONGEST_DELAY
