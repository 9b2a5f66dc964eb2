"""How values become the bytes that Redis stores."""

import json
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True, eq=False, slots=True)
class Codec(Generic[T]):
    """A pair of functions. Neither is ever given None, which stands for a missing row."""

    encode: Callable[[T], bytes]
    decode: Callable[[bytes], T]


def _encode_bytes(value: object) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    # Text and numbers are stored as redis-py's own SET stores them.
    if isinstance(value, str | int | float) and not isinstance(value, bool):
        return (value if isinstance(value, str) else repr(value)).encode()
    raise TypeError("the default codec stores bytes: choose another, such as codec=JSON")


def _encode_text(value: object) -> bytes:
    if not isinstance(value, str):
        raise TypeError("TEXT stores only str")
    return value.encode()


_to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_from_json = json.JSONDecoder().decode

BYTES: Codec[bytes] = Codec(_encode_bytes, lambda data: data)
TEXT: Codec[str] = Codec(_encode_text, bytes.decode)
JSON: Codec[Any] = Codec(lambda it: _to_json(it).encode(), lambda data: _from_json(data.decode()))
PICKLE: Codec[Any] = Codec(pickle.dumps, pickle.loads)
