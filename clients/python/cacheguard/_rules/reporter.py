"""Tells the application what happened, by events and the log."""

import logging
from collections.abc import Callable

from ..events import Event, Key, Kind

log = logging.getLogger("cacheguard")


class Reporter:
    def __init__(self, listener: Callable[[Event], object] | None) -> None:
        self.listener = listener

    def emit(
        self, kind: Kind, key: Key, seconds: float = 0.0, error: BaseException | None = None
    ) -> None:
        if self.listener:
            try:
                self.listener(Event(kind, key, seconds, error))
            except Exception:
                log.exception("on_event failed")

    def fault(self, message: str, key: Key, error: BaseException) -> None:
        """Reports an error that no caller will see. `message` has a %r for the key."""
        log.error(message, key, exc_info=error)
        self.emit("error", key, error=error)
