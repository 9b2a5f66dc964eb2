"""The connections on which commands wait in the server.

WAIT holds its connection. On the application's pool, waiters could take every one, and leave none
for the fill that they wait for.
"""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from .._io.base import Client, Command, ParkingWire, Runtime
from ..options import HOUR, as_argument
from .pacing import Slots

log = logging.getLogger("cacheguard")


class Parking:
    def __init__(self, client: Client, runtime: Runtime, size: int) -> None:
        self._turns = Slots(runtime, size)
        self._client = client
        self._size = size
        self._idle: list[tuple[str, ParkingWire]] = []
        self._parked: set[ParkingWire] = set()
        self._mutex = threading.Lock()
        self.in_use = 0

    async def wait(
        self, key: bytes, command: Callable[[], Command], until: float, patience: float
    ) -> Any:
        """Sends a command with WAIT. Returns None on any failure, or if no connection comes free.

        The caller then asks on the application's client, which follows a key that has moved and
        reports an error that lasts.
        """
        # Only a parked read is passed a lock or handed a value, so no key may be passed over.
        if not await self._turns.take(patience, rank=until):
            return None
        try:
            return await self._park(key, command, max(0.001, until - time.monotonic()))
        finally:
            self._turns.release()

    async def close(self) -> None:
        """Parked commands end soon after, and `in_use` falls to 0."""
        with self._mutex:
            self._size = 0
            idle, self._idle = self._idle, []
        for wire in self._parked.copy():
            await wire.interrupt()
        for _, wire in idle:
            await wire.close()

    async def _park(self, key: bytes, command: Callable[[], Command], seconds: float) -> Any:
        address = self._client.address(key)
        with self._mutex:
            if not self._size:
                return None
            self.in_use += 1
            wire, surplus = self._take_idle(address)
        reply = None
        try:
            if surplus:
                await surplus.close()
            wire = wire or await self._client.parking_wire(key)
            self._parked.add(wire)
            if self._size:
                seconds = min(seconds, HOUR)
                reply = await wire.call((*command(), "WAIT", as_argument(seconds)), seconds)
        except Exception as error:
            log.debug("a wait in the server ended with %r", error)
        finally:
            await self._put_back(address, wire, is_sound=reply is not None)
        return reply

    def _take_idle(self, address: str) -> tuple[ParkingWire | None, ParkingWire | None]:
        """Returns a connection to `address`, or else one that must make room for it."""
        for index, (other, _) in enumerate(self._idle):
            if other == address:
                return self._idle.pop(index)[1], None
        is_full = self.in_use + len(self._idle) > self._size
        return None, self._idle.pop(0)[1] if is_full else None

    async def _put_back(self, address: str, wire: ParkingWire | None, is_sound: bool) -> None:
        try:
            if wire:
                self._parked.discard(wire)
                with self._mutex:
                    if is_sound and self._size:
                        self._idle.append((address, wire))
                        return
                await wire.close()
        finally:
            with self._mutex:
                self.in_use -= 1
