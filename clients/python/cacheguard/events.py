"""What a cache reports to its `on_event` callback."""

from typing import Literal, NamedTuple

Key = str | bytes
Kind = Literal["hit", "miss", "load", "wait", "shed", "error", "dropped"]


class Event(NamedTuple):
    kind: Kind
    key: Key
    """The key, without the cache's prefix. For the load of a batch, its first key."""
    seconds: float = 0.0
    """How long a load or a wait took."""
    error: BaseException | None = None
