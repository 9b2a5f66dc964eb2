"""Read-through caching on redis-py and the Cacheguard module, for threads and asyncio."""

from . import _frameworks  # noqa: F401
from .codecs import BYTES, JSON, PICKLE, TEXT, Codec
from .errors import ClosedError, CodecError, ModuleError, OwnKeyError, ShedError
from .events import Event
from .loaders import Load, Loaded, Uncached, Write, current_load
from .options import NEVER, CacheOptions, Guard, Options
from .tasks import AsyncCache, AsyncCached, AsyncQueue, AsyncWorker
from .threads import Cache, Cached, Queue, Worker
from .transactions import transaction

__version__ = "0.3.0"
__all__ = [
    "BYTES",
    "JSON",
    "NEVER",
    "PICKLE",
    "TEXT",
    "AsyncCache",
    "AsyncCached",
    "AsyncQueue",
    "AsyncWorker",
    "Cache",
    "CacheOptions",
    "Cached",
    "ClosedError",
    "Codec",
    "CodecError",
    "Event",
    "Guard",
    "Load",
    "Loaded",
    "ModuleError",
    "Options",
    "OwnKeyError",
    "Queue",
    "ShedError",
    "Uncached",
    "Worker",
    "Write",
    "current_load",
    "transaction",
]
