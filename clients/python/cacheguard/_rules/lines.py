"""Lets the callers of one key share a command, and the load that it wins.

A key's line has one command in flight, for those who were there before it was sent. Those who
arrive later wait for the next, so nobody gets an answer that is older than their call. When there
is to be a load, its callers leave the line as a group, and the one with the newest view runs it.
"""

import threading
import time
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from .._io.base import Runtime, Signal
from .locks import Lock
from .outcomes import Outcome, Served, Step


class Line:
    __slots__ = ("busy_until", "callers", "is_group", "may_park", "name")

    def __init__(self, name: Hashable = None, is_group: bool = False) -> None:
        self.name = name
        self.is_group = is_group
        self.may_park = False
        self.callers: dict[Caller, None] = {}
        # Set while they wait for a load: when its lock ends, or for a group, when it began.
        self.busy_until = time.monotonic() if is_group else None

    def note_busy(self, seconds: float) -> None:
        self.may_park, self.busy_until = True, time.monotonic() + seconds


@dataclass(slots=True)
class Lead:
    """The caller is to load, for itself and for the group."""

    lock: Lock | None = None
    old: Served | None = None
    """For a refresh: the value to serve if it fails."""
    ended: Signal | None = None
    """For a direct load: set it, to free the slot."""
    group: Line | None = None

    def end(self, lines: "Lines", for_the_group: "Turn") -> None:
        if self.group:
            lines.settle(self.group, for_the_group)
        if self.ended:
            self.ended.set()


Turn = Outcome | Step | Lead


class Caller:
    __slots__ = ("has_waited", "is_connected", "line", "signal", "turn", "until", "view")

    line: Line

    def __init__(self, view: float, is_connected: bool, until: float) -> None:
        self.view = view
        self.is_connected = is_connected
        """It holds a connection to the database."""
        self.until = until
        self.signal: Signal | None = None
        self.turn: Turn | None = None
        self.has_waited = False

    async def wait(self, runtime: Runtime, timeout: float) -> bool:
        """Returns whether its turn has come."""
        self.signal = self.signal or runtime.signal()
        if self.turn is None:
            await self.signal.wait(timeout)
        return self.turn is not None


class Lines:
    def __init__(self) -> None:
        self._lines: dict[Hashable, Line] = {}
        self._mutex = threading.Lock()

    def __len__(self) -> int:
        return len(self._lines)

    def open(self, name: Hashable) -> Line | None:
        """Returns a new line, or None if there is one. The caller must see that it is served."""
        line = Line(name)
        with self._mutex:
            return line if self._lines.setdefault(name, line) is line else None

    def join(self, name: Hashable, caller: Caller) -> bool:
        """Returns whether this has opened the line."""
        with self._mutex:
            line = self._lines.get(name)
            if is_new := line is None:
                line = self._lines[name] = Line(name)
            caller.line = line
            line.callers[caller] = None
        return is_new

    def board(self, line: Line) -> list[Caller]:
        """Returns those who share the command about to be sent. With none, the line ends."""
        with self._mutex:
            if not line.callers and self._lines.get(line.name) is line:
                del self._lines[line.name]
            return list(line.callers)

    def leave(self, caller: Caller) -> Turn | None:
        with self._mutex:
            caller.line.callers.pop(caller, None)
            return caller.turn

    def settle(self, line: Line, turn: Turn, callers: Iterable[Caller] | None = None) -> None:
        """Answers those of the callers that are still in the line, or all."""
        with self._mutex:
            for caller in self._take(line, callers):
                _give(caller, turn)

    def dismiss(self, line: Line, turn: Turn) -> None:
        """Ends a line that cannot be served."""
        while self.board(line):
            self.settle(line, turn)

    def appoint(self, line: Line, callers: Iterable[Caller] | None, lead: Lead) -> bool:
        """Has the caller with the newest view load. Returns False if they have all left."""
        with self._mutex:
            present = self._take(line, callers)
            if not present:
                return False
            loader = max(present, key=lambda it: it.view)
            present.remove(loader)
            if present:
                group = lead.group = Line(is_group=True)
                for caller in present:
                    if lead.old:
                        _give(caller, lead.old)
                    else:
                        caller.line = group
                        group.callers[caller] = None
            _give(loader, lead)
        return True

    def _take(self, line: Line, callers: Iterable[Caller] | None) -> list[Caller]:
        present = [
            it for it in (line.callers if callers is None else callers) if it in line.callers
        ]
        for caller in present:
            del line.callers[caller]
            caller.has_waited |= line.busy_until is not None
        return present


def _give(caller: Caller, turn: Turn) -> None:
    caller.turn = turn
    if caller.signal:
        caller.signal.set()
