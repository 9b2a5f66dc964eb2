"""The state of one cache in one process, and its shutdown."""

import os
import sys
import time
from collections.abc import Callable

from .._io.base import Client, Runtime
from ..errors import ClosedError
from ..events import Key
from ..options import Settings
from .copies import Copies
from .lines import Lines
from .link import Link
from .locks import Locks
from .outages import Outages
from .outbox import Outbox
from .pacing import Slots
from .parking import Parking
from .reporter import Reporter
from .skipping import Misses

REFRESH = "cacheguard-refresh"

DRAIN = 3.0  # How long closing waits for the outbox.

_WIND_DOWN = 2.0  # How long closing waits for a command that is under way.


class Engine:
    def __init__(self, client: Client, runtime: Runtime, settings: Settings) -> None:
        self.pid = os.getpid()
        self.settings = settings
        self.runtime = runtime
        self.client = client
        self.reporter = Reporter(settings.on_event)
        self.link = Link(client, runtime, settings.prefix)
        self.locks = Locks(self.link, runtime, self.reporter)
        self.parking = Parking(client, runtime, settings.wait_connections)
        self.lines = Lines()
        self.misses = Misses()
        self.outages = Outages(client)
        self.refreshes = Slots(runtime, settings.background_refresh)
        self.direct_loads = Slots(runtime, settings.direct_loads or sys.maxsize)
        size, max_age = settings.local_size, settings.local_max_age
        self.copies = Copies(client, size, max_age) if size else None
        self.outbox = Outbox(self.link, runtime, self.reporter, self.copies)
        self.filters_checked_at: dict[Key, float] = {}
        self.copies_paused_until = 0.0
        self.mfresh_paused_until = 0.0
        self.workers: set[Callable[[], None]] = set()
        """For each running worker, the function that asks it to stop."""
        self.is_closed = False
        self.is_plain = not (self.copies or client.prefers_replicas)
        """Whether FRESH can go straight to the application's client."""

    def check_open(self) -> None:
        if self.is_closed:
            raise ClosedError

    async def close(self, grace: float) -> None:
        self.is_closed, self.is_plain = True, False
        deadline = time.monotonic() + grace
        for stop in self.workers.copy():
            stop()
        # Waiters go first, or the server would pass them the locks that are given back below.
        await self.parking.close()
        await self._until(lambda: not self.lines and not self.parking.in_use, _WIND_DOWN)
        await self._until(lambda: not self.locks.held, deadline - time.monotonic())
        await self.locks.close()
        self.runtime.cancel(REFRESH)
        await self._until(lambda: not self.workers, max(_WIND_DOWN, deadline - time.monotonic()))
        await self.outbox.drain(DRAIN, close=True)
        if self.copies:
            await self.copies.close()
        await self.runtime.join(_WIND_DOWN)
        await self.client.close()

    async def _until(self, condition: Callable[[], bool], timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while not condition() and time.monotonic() < deadline:
            await self.runtime.sleep(0.005)
