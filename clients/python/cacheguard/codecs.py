"""How values become the bytes that Redis stores. No codec changes a value silently."""

import json
import math
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from ._likeness import difference, parts
from .errors import CodecError

T = TypeVar("T")


@dataclass(frozen=True, eq=False, slots=True)
class Codec(Generic[T]):
    """A pair of functions. Neither is ever given None, which stands for a missing row.

    With `check`, a value is refused unless it decodes to the same values and types.
    """

    encode: Callable[[T], bytes]
    decode: Callable[[bytes], T]
    check: bool = True

    @staticmethod
    def of(kind: type[T] | Any) -> "Codec[T]":
        """JSON for a type that Pydantic 2.11 or later knows, such as `list[Product]`."""
        from pydantic import TypeAdapter

        adapter = TypeAdapter(kind)
        # A field's aliases for reading and for writing can differ, so its name is stored.
        return Codec(
            partial(adapter.dump_json, by_alias=False, round_trip=True, warnings=False),
            partial(adapter.validate_json, by_alias=False, by_name=True),
        )

    def dump(self, value: T) -> bytes:
        """Encodes a value, or raises a `CodecError` that names the field at fault."""
        try:
            data = self.encode(value)
            if not isinstance(data, bytes):
                raise TypeError(f"it must encode to bytes, not to {type(data).__name__}")
            if self.check and (change := difference(value, self.decode(data))):
                raise ValueError(change)
        except Exception as error:
            message = f"the codec cannot store this {type(value).__name__}: {error}"
            raise CodecError(message) from error
        return data


def _encode_bytes(value: object) -> bytes:
    if type(value) is not bytes:
        raise TypeError("the default codec stores only bytes: choose codec=JSON, TEXT or PICKLE")
    return value


def _encode_text(value: object) -> bytes:
    if type(value) is not str:
        raise TypeError("TEXT stores only str")
    return value.encode()


_to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_from_json = json.JSONDecoder().decode


def _encode_json(value: object) -> bytes:
    if fault := _unlike_json(value):
        raise TypeError(
            f"value{fault}, which JSON would not give back. Convert it, or choose "
            f"codec=Codec.of(its type) or PICKLE"
        )
    # UTF-8 has no lone surrogates, but JSON has an escape for them.
    text = _to_json(value)
    try:
        return text.encode()
    except UnicodeEncodeError:
        data = text.encode(errors="backslashreplace")
    if change := difference(value, json.loads(data)):
        raise ValueError(change)
    return data


def _unlike_json(value: Any) -> str | None:
    kind = type(value)
    if kind is dict or kind is list:
        for key, it in value.items() if kind is dict else enumerate(value):
            if kind is dict and type(key) is not str:
                return f"[{key!r}] has a key of type {type(key).__name__}"
            if type(it) is not str and type(it) is not int and (fault := _unlike_json(it)):
                return f"[{key!r}]{fault}"
        return None
    if kind is float:
        return None if math.isfinite(value) else f" is {value}"
    return None if value is None or kind in (str, int, bool) else f" is of type {kind.__name__}"


def _encode_pickle(value: object) -> bytes:
    try:
        return pickle.dumps(value)
    except RecursionError:
        raise
    except Exception as error:
        raise TypeError(f"value{_unpicklable(value, {id(value)})}: {error}") from error


def _unpicklable(value: object, seen: set[int]) -> str:
    for step, part in parts(value).items():
        if id(part) not in seen:
            seen.add(id(part))
            try:
                pickle.dumps(part)
            except Exception:
                return step + _unpicklable(part, seen)
    return ""


# The first three refuse by type what they would change, which is quicker than decoding it.
BYTES: Codec[bytes] = Codec(_encode_bytes, lambda data: data, check=False)
TEXT: Codec[str] = Codec(_encode_text, bytes.decode, check=False)
JSON: Codec[Any] = Codec(_encode_json, lambda data: _from_json(data.decode()), check=False)
PICKLE: Codec[Any] = Codec(_encode_pickle, pickle.loads)
