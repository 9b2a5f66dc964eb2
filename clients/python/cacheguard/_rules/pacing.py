"""Pauses between attempts, and limits on how many callers do a thing at once."""

import random
import threading
from collections import OrderedDict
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
        self._waiters: OrderedDict[Signal, None] = OrderedDict()
        self._mutex = threading.Lock()

    async def take(self, timeout: float = 0) -> bool:
        with self._mutex:
            if self._free:
                self._free -= 1
                return True
            if timeout <= 0:
                return False
            signal = self._runtime.signal()
            self._waiters[signal] = None
        try:
            await signal.wait(timeout)
        except BaseException:
            if self._was_served(signal):
                self.release()
            raise
        return self._was_served(signal)

    def release(self) -> None:
        with self._mutex:
            if self._waiters:
                self._waiters.popitem(last=False)[0].set()
            else:
                self._free += 1

    def _was_served(self, signal: Signal) -> bool:
        with self._mutex:
            return self._waiters.pop(signal, True) is True
