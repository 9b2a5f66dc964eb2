"""Local copies of values, kept right by CLIENT TRACKING.

Each primary has two connections: a reader, whose keys the server tracks, and a listener, to which
it reports their changes. A copy comes only from CACHE.GET on the reader, so it is never a value
that was handed over or whose fill was refused.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from redis import RedisError, ResponseError

from .._io.base import Client, TrackingWire

_POLL_INTERVAL = 0.001


class Tracker:
    """The connections to one primary. One caller at a time uses the reader."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.sentinels_primary: object = None
        self.wires: list[TrackingWire] = []
        self.is_up = False
        self.polled_at = 0.0
        self.reading: bytes | None = None
        self.is_reply_outdated = False


class Copy(NamedTuple):
    data: bytes | None
    fresh_until: float
    kept_until: float
    tracker: Tracker


class Copies:
    """Messages are looked for when a copy is used, if the last look is `_POLL_INTERVAL` old."""

    def __init__(self, client: Client, size: int, max_age: float) -> None:
        self._client = client
        self._size = size
        self._max_age = max_age
        self._copies: OrderedDict[bytes, Copy] = OrderedDict()
        self._trackers: dict[str, Tracker] = {}
        self._mutex = threading.Lock()

    async def get(self, name: bytes, margin: float = 0) -> Copy | None:
        """Returns the copy that stays fresh for `margin`. Raises if its tracking has broken."""
        now = time.monotonic()
        copy = self._copies.get(name)
        if copy is None or now >= copy.kept_until or now + margin >= copy.fresh_until:
            return None
        try:
            with self._mutex:
                if now - copy.tracker.polled_at >= _POLL_INTERVAL:
                    self._poll(copy.tracker)
                if self._copies.get(name) is not copy:
                    return None
                self._copies.move_to_end(name)
                return copy
        except BaseException:
            await self._drop(copy.tracker)
            raise

    async def read(self, name: bytes) -> Copy | bool:
        """Reads the key, and keeps a copy. If there is none, returns whether Redis was asked.

        A caller does not queue for the reader: a key that is hot will soon find it free.
        """
        address = self._client.address(name)
        with self._mutex:
            tracker = self._trackers.get(address)
            if tracker is None:
                tracker = self._trackers[address] = Tracker(address)
            elif tracker.reading is not None:
                return False
            tracker.reading = name
        try:
            return await self._read(tracker, name)
        except BaseException as error:
            if not (tracker.is_up and isinstance(error, ResponseError)):
                self._end(tracker)
            raise
        finally:
            with self._mutex:
                tracker.reading = None
            if not tracker.is_up:
                await self._drop(tracker)

    def is_tracking(self, name: bytes) -> bool:
        return self._client.address(name) in self._trackers

    def forget(self, names: Iterable[bytes] | None) -> None:
        """Drops these copies, or all, without waiting for the server's message."""
        with self._mutex:
            self._forget(names)

    async def close(self) -> None:
        for tracker in list(self._trackers.values()):
            await self._drop(tracker)

    async def _read(self, tracker: Tracker, name: bytes) -> Copy | bool:
        if not tracker.wires:
            await self._connect(tracker, name)
        with self._mutex:
            self._poll(tracker)
            tracker.is_reply_outdated = False
        reader = tracker.wires[1]
        # CACHE.GET also gives a value from before a crash. FRESH would not give a null marker.
        fields = await reader.call(("CACHE.INSPECT", name))
        if not fields or b"distrusted" in fields:
            return True
        sent = time.monotonic()
        status, data, _, ms = await reader.call(("CACHE.GET", name, "WITHTTL"))
        # A logical expiry changes nothing in the key, so no message announces it.
        fresh_until = float("inf") if ms < 0 else sent + ms / 1000
        copy = Copy(data, fresh_until, sent + self._max_age, tracker)
        is_fresh = status in (b"hit", b"absent")
        with self._mutex:
            self._poll(tracker)
            self._copies.pop(name, None)
            # A change's message can overtake the reply that it outdates.
            if is_fresh and tracker.is_up and not tracker.is_reply_outdated:
                self._copies[name] = copy
                if len(self._copies) > self._size:
                    self._copies.popitem(last=False)
        return copy if is_fresh else True

    async def _connect(self, tracker: Tracker, name: bytes) -> None:
        tracker.wires.append(await self._client.tracking_wire(name))
        tracker.sentinels_primary = self._client.sentinels_primary()  # Connecting has asked for it.
        tracker.wires.append(await self._client.tracking_wire(name))
        listener, reader = tracker.wires
        listener_id = await listener.call(("CLIENT", "ID"))
        await listener.call(("SUBSCRIBE", "__redis__:invalidate"))
        await reader.call(("CLIENT", "TRACKING", "ON", "REDIRECT", listener_id))
        with self._mutex:
            tracker.is_up = self._trackers.get(tracker.address) is tracker

    def _poll(self, tracker: Tracker) -> None:
        if not tracker.is_up:
            return
        if tracker.sentinels_primary != self._client.sentinels_primary():
            raise RedisError("Sentinel has named another primary")  # The old one may still answer.
        listener, reader = tracker.wires
        started = time.monotonic()
        if tracker.reading is None:
            reader.poll()  # The server ends the tracking of a closed reader, and tells nobody.
        for _, _, names in listener.poll():
            self._forget(names)
        tracker.polled_at = started

    def _forget(self, names: Iterable[bytes] | None) -> None:
        changed = None if names is None else set(names)
        if changed is None:
            self._copies.clear()
        for name in changed or ():
            self._copies.pop(name, None)
        for tracker in self._trackers.values():
            if changed is None or tracker.reading in changed:
                tracker.is_reply_outdated = True

    def _end(self, tracker: Tracker) -> None:
        """Messages may have been lost, so the tracker's copies go with it."""
        with self._mutex:
            if tracker.is_up:
                for name in [n for n, copy in self._copies.items() if copy.tracker is tracker]:
                    del self._copies[name]
            tracker.is_up = False
            if self._trackers.get(tracker.address) is tracker:
                del self._trackers[tracker.address]

    async def _drop(self, tracker: Tracker) -> None:
        """If a caller is using the reader, that caller closes the connections."""
        self._end(tracker)
        with self._mutex:
            if tracker.reading is not None:
                return
            wires, tracker.wires = tracker.wires, []
        for wire in wires:
            await wire.close()
