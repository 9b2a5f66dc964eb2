"""The options of a cache and of a call, checked before anything is sent."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from datetime import timedelta
from decimal import Decimal
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, TypedDict

from .codecs import BYTES, Codec
from .errors import ShedError
from .events import Event, Key

Duration = float | timedelta
"""Seconds, or a timedelta."""
Item = str | bytes | int

NEVER = math.inf
"""The ttl of a value that does not expire."""

# The server's limits.
HOUR = 3600
TEN_YEARS = 3650 * 24 * HOUR
_MOST_TAGS = 1000
_LONGEST_TAG = 512

_REMEMBERED_POLICIES = 64


@dataclass(frozen=True)
class Guard:
    """A filter to ask before a load, and the item for a key.

    `item` is the item itself, or a function of the key. By default it is what follows the key's
    last colon. With a `source`, a filter that is found not to guard is rebuilt in the background:
    the last three are the arguments of `rebuild_filter`.
    """

    filter: Key
    item: Item | Callable[[Any], Item] | None = None
    source: Callable[[], Any] | None = None
    capacity: int | None = None
    error_rate: float = 0.01

    def __post_init__(self) -> None:
        if self.source is not None:
            check_rebuild(self.source, self.capacity, self.error_rate)

    def item_for(self, key: Key) -> Item:
        if self.item is None:
            return key.rpartition(b":")[2] if isinstance(key, bytes) else key.rpartition(":")[2]
        return self.item(key) if callable(self.item) else self.item


class _Shared(TypedDict, total=False):
    jitter: Duration | str | None
    null_ttl: Duration | None
    early: Duration | None
    max_load: Duration
    timeout: Duration | None
    codec: Codec[Any]
    guard: Guard | None
    tags: Iterable[Key]
    stale: Duration | None
    lag: Duration
    max_wait: Duration
    shed_at_max_wait: bool
    backoff: Duration | None
    fallback: Callable[[Any, ShedError], Any] | None
    uncached_errors: type[Exception] | tuple[type[Exception], ...]


class Options(_Shared, total=False):
    """What one call can override."""

    version: int | None


class CacheOptions(_Shared, total=False):
    """The keywords of a cache's constructor."""

    ttl: Duration | None
    prefix: Key
    background_refresh: int
    direct_loads: int
    wait_connections: int
    local_size: int
    local_max_age: Duration
    max_retry: Duration
    on_event: Callable[[Event], object] | None


def seconds(name: str, value: object, *, zero: bool = False, most: float = TEN_YEARS) -> float:
    if isinstance(value, timedelta):
        number = value.total_seconds()
    elif isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        number = float(value)
    else:
        raise TypeError(f"{name} must be a number of seconds or a timedelta, not {value!r}")
    if not (number >= 0 if zero else number > 0):
        raise ValueError(f"{name} must be {'zero or ' if zero else ''}positive, not {value}")
    if number > most:
        limit = "1 hour" if most == HOUR else "10 years"
        raise ValueError(f"{name} must be at most {limit}, not {value}")
    return number


@lru_cache(maxsize=64)
def as_argument(duration: float) -> str:
    """Rounds up, as the server does, but not because of a float's last digits."""
    if duration == NEVER:
        return "never"
    return f"{max(math.ceil(duration * 1000 - 1e-6), duration > 0):d}ms"


def count(name: str, value: object, least: int = 0, most: int = 2**63 - 1) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not least <= value <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {value}")
    return value


def check_rebuild(scan: object, capacity: object, error_rate: float) -> None:
    if not callable(scan):
        raise TypeError(
            "a filter's source must be a function that starts the query: rows that were read "
            "before the rebuild began would miss those inserted since"
        )
    count("capacity", capacity, 1, 2**30)
    if not 0 < error_rate < 1:
        raise ValueError(f"error_rate must be between 0 and 1, not {error_rate}")


def check_tags(tags: Iterable[bytes]) -> list[bytes]:
    """Takes tags as the server will see them, with their prefix."""
    distinct = list(dict.fromkeys(tags))
    if len(distinct) > _MOST_TAGS:
        raise ValueError(f"a key can have {_MOST_TAGS} tags, not {len(distinct)}")
    for tag in distinct:
        if len(tag) > _LONGEST_TAG:
            raise ValueError(f"a tag can have {_LONGEST_TAG} bytes, not {len(tag)}: {tag[:40]!r}")
    return distinct


def several(name: str, keys: Iterable[Key]) -> tuple[Key, ...]:
    if isinstance(keys, (str, bytes)):
        raise TypeError(f"{name} must be a list: write [{keys!r}]")
    return tuple(keys)


def tag_names(name: str, value: Iterable[Key]) -> tuple[Key, ...]:
    tags = several(name, value)
    for tag in tags:
        if not isinstance(tag, (str, bytes)):
            raise TypeError(f"a tag must be str or bytes, not {tag!r}")
        if not tag:
            raise ValueError("a tag cannot be empty")
    return tags


def _jitter(name: str, value: object) -> str:
    if isinstance(value, str):
        share = re.fullmatch(r"\s*([0-9]{1,3}(?:\.[0-9]{1,9})?)\s*%\s*", value)
        if not share:
            raise ValueError(f"{name} must be a duration or a share, such as '10%', not {value!r}")
        return f"{share[1]}%"
    if isinstance(value, float) and 0 < value < 1:
        raise ValueError(
            f"{name}={value} is ambiguous: write '{value * 100:g}%' or timedelta(seconds={value})"
        )
    return as_argument(seconds(name, value, zero=True))


def _instance(kind: Any, description: str) -> Callable[[str, Any], Any]:
    def check(name: str, value: Any) -> Any:
        if not isinstance(value, kind):
            raise TypeError(f"{name} must be {description}, not {value!r}")
        return value

    return check


def _errors(name: str, value: Any) -> tuple[type[Exception], ...]:
    kinds = tuple(value) if isinstance(value, tuple | list) else (value,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
        raise TypeError(f"{name} must be exception classes, not {value!r}")
    return kinds


def _optional(check: Callable[[str, Any], Any], none: Any = None) -> Callable[[str, Any], Any]:
    return lambda name, value: none if value is None else check(name, value)


def _ttl(name: str, value: object) -> float:
    return NEVER if value in (NEVER, "never") else seconds(name, value)


_window = partial(seconds, zero=True)
_brief = partial(seconds, zero=True, most=HOUR)
_patience = partial(seconds, zero=True, most=math.inf)
_function = _optional(_instance(Callable, "a function"))
_OF_A_CALL: Mapping[str, Callable[[str, Any], Any]] = {
    "ttl": _optional(_ttl),
    "jitter": _optional(_jitter),
    "null_ttl": _optional(_ttl),
    "stale": _optional(_window, 0.0),
    "early": _optional(_window, 0.0),
    "lag": _brief,
    "max_wait": _patience,
    "shed_at_max_wait": _instance(bool, "True or False"),
    "backoff": _optional(_brief, 0.0),
    "max_load": partial(seconds, most=math.inf),
    "timeout": _optional(_patience),
    "codec": _instance(Codec, "a Codec, such as JSON"),
    "guard": _optional(_instance(Guard, "a Guard")),
    "tags": tag_names,
    "version": _optional(count),
    "fallback": _function,
    "uncached_errors": _errors,
}
_CAN_WAIT = frozenset(_OF_A_CALL) - {"early", "timeout"}
_OF_A_CACHE: Mapping[str, Callable[[str, Any], Any]] = {
    "prefix": _instance(str | bytes, "str or bytes"),
    "background_refresh": count,
    "direct_loads": count,
    "wait_connections": count,
    "local_size": count,
    "local_max_age": seconds,
    "max_retry": _patience,
    "on_event": _function,
}


def _as_bytes(name: Key) -> bytes:
    return name if isinstance(name, bytes) else name.encode()


@dataclass(slots=True)
class Policy:
    """The options in force for one call, with times in seconds."""

    ttl: float | None = None
    jitter: str | None = None
    null_ttl: float | None = None
    stale: float = 0
    early: float = 0
    margin: str = ""
    """`early`, as an argument."""
    lag: float = 0
    max_wait: float = 10
    shed_at_max_wait: bool = False
    backoff: float = 0
    max_load: float = 60
    timeout: float | None = None
    codec: Codec[Any] = BYTES
    guard: Guard | None = None
    tags: tuple[Key, ...] = ()
    version: int | None = None
    fallback: Callable[[Any, ShedError], Any] | None = None
    uncached_errors: tuple[type[Exception], ...] = ()

    def deadline(self) -> float | None:
        return None if self.timeout is None else time.monotonic() + self.timeout

    def changed(self, options: Mapping[str, Any]) -> Policy:
        policy = Policy(*_fields_of(self))
        for name, value in options.items():
            if name not in _OF_A_CALL:
                scope = "is an option of the cache, not of a call" if name in _OF_A_CACHE else ""
                raise TypeError(f"{name} {scope or 'is not an option'}")
            setattr(policy, name, _OF_A_CALL[name](name, value))
        if "uncached_errors" in options:
            policy.uncached_errors += self.uncached_errors
        if "early" in options:
            policy.margin = as_argument(policy.early) if policy.early else ""
        return policy


_fields_of = attrgetter(*(field.name for field in fields(Policy)))


class Settings:
    """The options that belong to a whole cache, and the policy that its calls start from."""

    prefix: Key = ""
    background_refresh = 0
    direct_loads = 0
    wait_connections = 4
    local_size = 0
    local_max_age = 60.0
    max_retry = 5.0
    on_event: Callable[[Event], object] | None = None

    def __init__(self, options: Mapping[str, Any]) -> None:
        for name in options.keys() & _OF_A_CACHE.keys():
            setattr(self, name, _OF_A_CACHE[name](name, options[name]))
        self.policy = Policy().changed({n: v for n, v in options.items() if n not in _OF_A_CACHE})
        self._check_tags(self.policy.tags)
        self.by_ttl: dict[object, Policy] = {}
        self._by_codec: dict[object, Policy] = {}

    def policy_for(self, ttl: Duration | None, options: Mapping[str, Any]) -> Policy:
        """Most calls give only a ttl, and hits should not pay to have it checked again."""
        policy = self.by_ttl.get(ttl)
        if policy is None:
            policy = self.policy if ttl is None else self.policy.changed({"ttl": ttl})
            if policy.ttl is None:
                raise ValueError("a ttl is needed: give one to the call or to the cache")
            if len(self.by_ttl) < _REMEMBERED_POLICIES:
                self.by_ttl[ttl] = policy
        if options:
            policy = policy.changed(options)
            if "tags" in options:
                self._check_tags(policy.tags)
        return policy

    def policy_for_a_hit(self, options: Mapping[str, Any]) -> Policy | None:
        """Leaves the options that only a miss uses to be checked on a miss, before its load."""
        if not _CAN_WAIT.issuperset(options):
            return None
        if "codec" not in options:
            return self.policy
        codec = options["codec"]
        if codec not in self._by_codec and len(self._by_codec) < _REMEMBERED_POLICIES:
            self._by_codec[codec] = self.policy.changed({"codec": codec})
        return self._by_codec.get(codec)

    def _check_tags(self, tags: tuple[Key, ...]) -> None:
        check_tags(_as_bytes(self.prefix) + _as_bytes(tag) for tag in tags)
