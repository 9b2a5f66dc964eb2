"""Pauses between attempts, and limits on how many callers do a thing at once."""

import bisect
import itertools
import random
import threading
from collections.abc import Iterator

from .._io.base import Runtime, Signal


def pauses(first: float, longest: float) -> Iterator[float]:
    """Doubling pauses, spread so that callers who began together drift apart."""
    pause = first
    while True:
        yield random.uniform(pause / 2, pause)
        pause = min(pause * 2, longest)


class Slots:
    """A semaphore that serves its waiters oldest first."""

    def __init__(self, runtime: Runtime, count: int) -> None:
        self._runtime = runtime
        self._free = count
        self._waiters: list[tuple[float, int, Signal]] = []
        self._numbers = itertools.count()
        self._mutex = threading.Lock()

    async def take(self, timeout: float = 0, rank: float = 0) -> bool:
        """A waiter with a lower `rank` goes first."""
        with self._mutex:
            if self._free:
                self._free -= 1
                return True
            if timeout <= 0:
                return False
            signal = self._runtime.signal()
            waiter = (rank, next(self._numbers), signal)
            bisect.insort(self._waiters, waiter)
        try:
            await signal.wait(timeout)
        except BaseException:
            if self._was_served(waiter):
                self.release()
            raise
        return self._was_served(waiter)

    def release(self) -> None:
        with self._mutex:
            if self._waiters:
                self._waiters.pop(0)[2].set()
            else:
                self._free += 1

    def _was_served(self, waiter: tuple[float, int, Signal]) -> bool:
        with self._mutex:
            place = bisect.bisect_left(self._waiters, waiter)
            if self._waiters[place : place + 1] != [waiter]:
                return True
            del self._waiters[place]
            return False
