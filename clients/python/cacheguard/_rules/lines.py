"""Lets the callers of one key share a command.

A key's line has one leader, who sends the command for all who were there before it was sent. Those
who arrive later wait for the next command, so nobody gets an answer that is older than their call.
"""

import threading
import time
from collections.abc import Hashable, Iterable

from .._io.base import Runtime
from .outcomes import Outcome, Shed, Step
from .pacing import pauses


class Caller:
    __slots__ = ("is_behind_load", "outcome", "signal")

    def __init__(self, runtime: Runtime) -> None:
        self.signal = runtime.signal()
        self.outcome: Outcome | Step | None = None
        self.is_behind_load = False


class Line:
    __slots__ = ("busy_until", "name", "sharing", "waiting")

    def __init__(self, name: Hashable = None) -> None:
        self.name = name
        self.sharing: dict[Caller, None] = {}
        self.waiting: dict[Caller, None] = {}
        # Set while the leader waits for a load: when to tell a caller that gives up to retry.
        self.busy_until: float | None = None


class Lines:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lines: dict[Hashable, Line] = {}
        self._mutex = threading.Lock()

    def __len__(self) -> int:
        return len(self._lines)

    async def follow(self, name: Hashable, until: float) -> Line | Outcome | Step:
        """Returns the line if this caller is to lead it, and else what its leader found."""
        with self._mutex:
            line = self._lines.get(name)
            if line is None:
                line = self._lines[name] = Line(name)
                return line
            caller = Caller(self._runtime)
            line.waiting[caller] = None
        try:
            await self._wait(line, caller, until)
        except BaseException:
            if self._leave(line, caller) is Step.LEAD:
                self.step_down(line)
            raise
        outcome = self._leave(line, caller)
        if outcome is None:
            return Shed(max(0.0, (line.busy_until or 0.0) - time.monotonic()), waited=True)
        return line if outcome is Step.LEAD else outcome

    def board(self, line: Line) -> None:
        """The leader calls this just before it sends a command."""
        with self._mutex:
            line.sharing.update(line.waiting)
            line.waiting.clear()

    def depart(self, line: Line) -> list[Caller]:
        """The leader has its answer. Returns those who share it, and lets the rest go on."""
        with self._mutex:
            group, line.sharing, line.busy_until = list(line.sharing), {}, None
            self._promote(line)
        return group

    def step_down(self, line: Line) -> None:
        """The leader leaves without an answer, and another takes over."""
        with self._mutex:
            line.waiting, line.sharing = line.sharing | line.waiting, {}
            self._promote(line)

    def settle(self, group: Iterable[Caller], outcome: Outcome | Step) -> None:
        with self._mutex:
            for caller in group:
                if caller.outcome is None:
                    caller.outcome = outcome
                    caller.signal.set()

    async def _wait(self, line: Line, caller: Caller, until: float) -> None:
        """`until` bounds the wait for a load, not that for the round trip of a command."""
        timeout = until - time.monotonic()
        for pause in pauses(0.005, 0.25):
            if await caller.signal.wait(max(0, timeout)):
                return
            if line.busy_until is not None or caller.is_behind_load:
                return
            timeout = pause

    def _leave(self, line: Line, caller: Caller) -> Outcome | Step | None:
        with self._mutex:
            line.waiting.pop(caller, None)
            line.sharing.pop(caller, None)
            return caller.outcome

    def _promote(self, line: Line) -> None:
        if line.waiting:
            # The newest caller has the most time left, so the lead changes hands least often.
            caller, _ = line.waiting.popitem()
            caller.outcome = Step.LEAD
            caller.signal.set()
        elif self._lines.get(line.name) is line:
            del self._lines[line.name]
