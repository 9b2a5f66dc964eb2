"""Finds where a decoded value differs, in value or type, from the one that was encoded."""

from collections import deque
from collections.abc import Iterator, Mapping
from datetime import datetime, time
from decimal import Decimal
from typing import Any

Pair = tuple[str, Any, Any]

_ABSENT = object()
_ATOMS = frozenset((str, bytes, int, bool))


def difference(value: object, decoded: object) -> str | None:
    """Names the field and the types, but no value, since errors end up in logs."""
    pending: list[Pair] = [("value", value, decoded)]
    seen: dict[tuple[int, int], Pair] = {}  # It holds the objects, so that no id is reused.
    while pending:
        path, old, new = pair = pending.pop()
        if old is new or seen.setdefault((id(old), id(new)), pair) is not pair:
            continue
        if new is _ABSENT:
            return f"{path} would be lost"
        if type(old) is not type(new):
            return f"{path} would come back as {type(new).__name__}, not {type(old).__name__}"
        if _outline(old) != _outline(new):
            return f"{path} would come back changed"
        if type(old) not in _ATOMS:
            pending += reversed([(path + step, *both) for step, *both in _pairs(old, new)])  # type: ignore[misc]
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
            if not _is_the_orms(key):
                yield f"[{key!r}]", key, twin
                if isinstance(old, dict) and twin is not _ABSENT:
                    yield f"[{key!r}]", old[key], new[twin]
        yield from ((f"[{key!r}]", None, key) for key in others)
    elif isinstance(old, list | tuple | deque):
        yield from ((f"[{n}]", *both) for n, both in enumerate(zip(old, new, strict=True)))
    if type(old) in (dict, list, tuple) or isinstance(old, datetime | time):
        return
    # Private attributes are often caches, so an object's own equality or pickling judges those.
    is_model = hasattr(type(old), "__pydantic_fields_set__")
    decoded = _attributes(new)
    for name, it in _attributes(old).items():
        if is_model or not name.startswith("_"):
            yield f".{name}", it, decoded.get(name, _ABSENT)
    if not (is_model or _outline(old) is not None or _is_equal(old, new)):
        yield "", _state(old), _state(new)


def _attributes(value: Any) -> dict[str, Any]:
    kind = type(value)
    found = dict(getattr(value, "__dict__", ()))
    if hasattr(kind, "__pydantic_fields_set__"):
        found |= getattr(value, "__pydantic_extra__", None) or {}
        found |= getattr(value, "__pydantic_private__", None) or {}
    else:
        slots = (name for it in kind.__mro__ for name in vars(it).get("__slots__", ()))
        found |= {it: getattr(value, it) for it in slots if it[:2] != "__" and hasattr(value, it)}
    return {
        name: it
        for name, it in found.items()
        if not _is_the_orms(name) and type(getattr(kind, name, 0)).__name__ != "cached_property"
    }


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
