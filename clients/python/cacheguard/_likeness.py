"""Finds where a decoded value differs, in value or type, from the one that was encoded."""

import contextlib
import io
import pickle
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import lru_cache
from types import MemberDescriptorType
from typing import Any
from uuid import UUID

Pair = tuple[str, Any, Any]

_ABSENT = object()
_ATOMS = frozenset((str, bytes, int, bool))
_PLAIN = frozenset((type, date, datetime, time, timedelta, timezone, Decimal, UUID))


class _PlainPickler(pickle.Pickler):
    """Takes the built-in types, and those others whose pickles are known to lose nothing."""

    def reducer_override(self, value: object) -> Any:
        if type(value) not in _PLAIN:
            raise TypeError
        return NotImplemented

    @classmethod
    def bytes_of(cls, value: object) -> bytes:
        cls(file := io.BytesIO(), protocol=5).dump(value)
        return file.getvalue()


def difference(value: object, decoded: object) -> str | None:
    """Names the field and the types, but no value, since errors end up in logs."""
    with contextlib.suppress(Exception):  # Most values are plain data, which C can compare.
        if _PlainPickler.bytes_of(value) == _PlainPickler.bytes_of(decoded):
            return None
    pending: list[Pair] = [("value", value, decoded)]
    seen: dict[tuple[int, int], Pair] = {}  # It holds the objects, so that no id is reused.
    while pending:
        path, old, new = pair = pending.pop()
        if old is new or seen.setdefault((id(old), id(new)), pair) is not pair:
            continue
        if new is _ABSENT:
            return f"{path} would be lost"
        # Some classes, such as those of Django's lazy text, are made anew for each object.
        if type(old) is not type(new) and repr(type(old)) != repr(type(new)):
            return f"{path} would come back as {type(new).__name__}, not {type(old).__name__}"
        if _outline(old) != _outline(new):
            return f"{path} would come back changed"
        if type(old) not in _ATOMS:
            pending += [(path + step, a, b) for step, a, b in _pairs(old, new)][::-1]
    return None


def parts(value: Any) -> dict[str, Any]:
    """A value's items and attributes, by how Python would write each."""
    found = {f".{name}": it for name, it in _attributes(value).items()}
    if isinstance(value, Mapping):
        return found | {f"[{key!r}]": it for key, it in value.items()}
    if isinstance(value, list | tuple | deque):
        return found | {f"[{index}]": it for index, it in enumerate(value)}
    return found


def _outline(value: Any) -> object:
    """What must be equal, apart from the value's parts."""
    if isinstance(value, str | bytes | int | bytearray):
        return value
    if isinstance(value, float | complex | Decimal):
        return str(value)  # NaN is not equal to itself, and 1.0 is equal to 1.00.
    if isinstance(value, datetime | time):
        return value.replace(tzinfo=None), value.utcoffset()
    if isinstance(value, list | tuple | deque | set | frozenset):
        return len(value)
    return None


def _pairs(old: Any, new: Any) -> Iterator[Pair]:
    if isinstance(old, dict | set | frozenset):
        # A key that is equal only to itself is matched by its place among such keys.
        same = {key: key for key in new}
        others = (key for key in new if key not in old)
        for key in old:
            twin = same[key] if key in same else next(others, _ABSENT)
            if _is_the_orms(key):
                continue
            if not _is_same_atom(key, twin):
                yield f"[{key!r}]", key, twin
            if (
                isinstance(old, dict)
                and twin is not _ABSENT
                and not _is_same_atom(old[key], new[twin])
            ):
                yield f"[{key!r}]", old[key], new[twin]
        yield from ((f"[{key!r}]", None, key) for key in others)
    elif isinstance(old, list | tuple | deque):
        yield from ((f"[{n}]", *both) for n, both in enumerate(zip(old, new, strict=True)))
    if type(old) in (dict, list, tuple) or isinstance(old, datetime | time):
        return
    # Private attributes are often caches, so an object's own equality or pickling judges those.
    kind: type = type(old)
    is_model = _layout(kind)[0]
    decoded = _attributes(new)
    for name, it in _attributes(old).items():
        twin = decoded.get(name, _ABSENT)
        if (is_model or not name.startswith("_")) and not _is_same_atom(it, twin):
            yield f".{name}", it, twin
    if not (is_model or _outline(old) is not None or _is_equal(old, new)):
        yield "", _state(old), _state(new)


def _is_same_atom(old: object, new: object) -> bool:
    return old is new or (type(old) in _ATOMS and type(old) is type(new) and old == new)


def _attributes(value: Any) -> dict[str, Any]:
    kind: type = type(value)
    is_model, slots, derived = _layout(kind)
    found = dict(getattr(value, "__dict__", ()))
    found |= {it: getattr(value, it) for it in slots if hasattr(value, it)}
    if is_model:
        found |= getattr(value, "__pydantic_extra__", None) or {}
        found |= getattr(value, "__pydantic_private__", None) or {}
    return {name: it for name, it in found.items() if not (name in derived or _is_the_orms(name))}


@lru_cache(maxsize=256)
def _layout(kind: type) -> tuple[bool, list[str], set[str]]:
    """Whether a class is a Pydantic model, its slots, and its cached properties."""
    members = [it for base in kind.__mro__ for it in vars(base).items() if it[0][:2] != "__"]
    return (
        hasattr(kind, "__pydantic_fields_set__"),
        [name for name, it in members if isinstance(it, MemberDescriptorType)],
        {name for name, it in members if type(it).__name__ == "cached_property"},
    )


def _is_the_orms(name: object) -> bool:
    """SQLAlchemy's own attributes tie a row to its session."""
    return isinstance(name, str) and name.startswith("_sa_")


def _is_equal(old: Any, new: Any) -> bool:
    try:
        return (old == new) is True
    except Exception:  # As for a record that holds an array.
        return False


def _state(value: Any) -> object:
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:
        return _attributes(value)
    return [list(it) if isinstance(it, Iterator) else it for it in reduced[1:]]
