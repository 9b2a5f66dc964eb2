"""Moves changes from a log to Redis, and knows how far it has got."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from .changes import Change, Log, Position
from .mapping import Invalidations, Sweep
from .sender import BATCH, Sender

_LONGEST_DELAY = 0.05  # Seconds that a change waits for its batch to fill, or to be visible.
_MOST_WAITING = 200  # Batches.


@dataclass(frozen=True)
class Progress:
    position: Position
    shapes: dict[str, str]  # For each table, what can change its rows unlogged.


@dataclass
class _Batch:
    progress: Progress
    pending: Invalidations = field(default_factory=Invalidations)
    commits: set[int] = field(default_factory=set)  # Emptied when it is sent for the last time.
    as_of: float | None = None
    send_by: float | None = None
    repeat: Sweep = field(default_factory=Sweep)


class Relay:
    """A batch is sent when its commits are visible, or a reader could cache the old row again.

    If one of them is slow to show, the batch is sent early as well, for the sake of the others.
    """

    def __init__(
        self,
        log: Log,
        invalidate: Callable[[Change, Invalidations], None],
        sender: Sender,
        shapes: dict[str, str],
        again: float,
    ) -> None:
        self._log, self._invalidate, self._sender, self._again = log, invalidate, sender, again
        self.progress = Progress(log.start, shapes)  # Nothing before this is left to send.
        self.as_of: float | None = None  # What was committed before this time has been sent.
        self.position, self.shapes = log.start, shapes  # These two tell what has been read.
        self.has_missed_keys = False  # While a sweep is repeated because keys are moving.
        self._batch = _Batch(self.progress)
        self._probes: deque[tuple[int, float]] = deque()
        self._waiting: deque[_Batch] = deque()
        self._repeats: deque[tuple[float, Sweep, Progress]] = deque()

    @property
    def pending(self) -> Invalidations:
        """What goes with the changes that have been added since the last batch."""
        return self._batch.pending

    def add(self, change: Change) -> None:
        self._invalidate(change, self._batch.pending)
        self._batch.commits.add(change.commit)

    def probe(self, point: int, at: float) -> None:
        """Says that the log ended at `point` or before, at the time `at`."""
        self._probes.append((point, at))

    def run(self, between_batches: Callable[[], None]) -> None:
        """Runs until something fails."""
        due, due_for_guards, count = 0.0, 0.0, 0
        for event in self._log.read():
            if isinstance(event, Change):
                self.add(event)
                count += 1
            elif event:
                self.position = event
                if self._batch.pending.items:  # Until they are added, those rows read as absent.
                    due = min(due, due_for_guards)
            if event is None or time.monotonic() > due or (count >= BATCH and self._is_full()):
                began = time.monotonic()
                between_batches()
                self._end_batch()
                self._send()
                while len(self._waiting) > _MOST_WAITING:
                    time.sleep(_LONGEST_DELAY)
                    between_batches()
                    self._send()
                ended = time.monotonic()
                due, count = ended + min(max(_LONGEST_DELAY, ended - began), 1), 0
                due_for_guards = ended + 4 * (ended - began)

    def _is_full(self) -> bool:
        """A sweep is slow, so it takes as much of a backlog along as it can."""
        pending = self._batch.pending
        return len(pending) >= (100 * BATCH if pending.sweep else BATCH)

    def _end_batch(self) -> None:
        batch = self._batch
        batch.progress = Progress(self.position, self.shapes)
        batch.send_by = time.monotonic() + (0 if batch.pending.items else _LONGEST_DELAY)
        while self._probes and self._probes[0][0] <= self.position.point:
            _, batch.as_of = self._probes.popleft()
        self._waiting.append(batch)
        self._batch = _Batch(batch.progress)

    def _send(self) -> None:
        unsent = [batch for batch in self._waiting if batch.commits]
        if unsent:
            is_visible = self._log.visible()
        for batch in unsent:
            if all(map(is_visible, batch.commits)):
                batch.commits.clear()
            elif batch.send_by and time.monotonic() > batch.send_by:
                batch.send_by = None
            else:
                continue
            self._sender.send(batch.pending)
            if not self._sender.sweep(batch.pending.sweep) or self._again:
                batch.repeat = batch.pending.sweep
        while self._waiting and not self._waiting[0].commits:
            batch = self._waiting.popleft()
            self.as_of = batch.as_of or self.as_of
            due = time.monotonic() + self._again if batch.repeat else 0
            self._repeats.append((due, batch.repeat, batch.progress))
        self._merge_finished()
        self._repeat_sweeps()

    def _merge_finished(self) -> None:
        """Behind a commit that stays invisible, batches that have been sent would pile up."""
        waiting = self._waiting
        while len(waiting) > 1 and not waiting[-1].commits and not waiting[-2].commits:
            last = waiting.pop()
            waiting[-1].repeat.update(last.repeat)
            waiting[-1].progress = last.progress
            waiting[-1].as_of = last.as_of or waiting[-1].as_of

    def _repeat_sweeps(self) -> None:
        """AGAIN repeats only the keys that a sweep found, and not those that were cached since."""
        sweep, progress, now = Sweep(), self.progress, time.monotonic()
        while self._repeats and self._repeats[0][0] <= now:
            _, more, progress = self._repeats.popleft()
            sweep.update(more)
        if sweep:
            self.has_missed_keys = not self._sender.sweep(sweep)
        if sweep and self.has_missed_keys:
            ended = time.monotonic()  # It gets a fifth of the time, as resharding can take hours.
            self._repeats.appendleft((ended + 4 * (ended - now), sweep, progress))
        else:
            self.progress = progress
