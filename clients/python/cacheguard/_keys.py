"""Writes an argument into a key, so that two arguments share a key only if they are equal.

Numbers, UUIDs, dates and most text are written as they print, since other services build such
keys too. `%` begins everything else: `%3A` is an escaped character, `%=` a spelled-out value, and
`%%` the character that separates this field from the next.

So `7` and `"7"` print alike. Their key belongs to the type that the parameter is annotated with,
which is the same in every process. A call with the other type is not cached.
"""

import dataclasses
import ipaddress
import logging
import numbers
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Context, Decimal, Inexact
from enum import Enum
from fractions import Fraction
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

log = logging.getLogger("cacheguard")

_RESERVED = re.compile("[%:{}\ud800-\udfff]")
# The text that values of more than one type print as.
_SHAPE = re.compile(
    r"(?P<integer>-?[0-9]+)|(?P<fraction>-?[0-9]+(?:\.[0-9]+)?(?:e-[0-9]+)?)"
    r"|(?P<date>[0-9]{4}-[0-9]{2}-[0-9]{2})|(?P<uuid>[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
)
# The types that print in each shape. Unless the annotation names another, the first has the key.
_PRINTED_BY: Mapping[str | None, tuple[type, ...]] = {
    "integer": (int, str),
    "fraction": (float, Decimal, str),
    "date": (date, str),
    "uuid": (UUID, str),
}
_MOST_DIGITS = 4000


class NoIdentityError(Exception):
    """Nothing tells this value from others. The argument is what kind of value it is."""


class TakenKeyError(Exception):
    """The argument's key belongs to a value of another type, so the call must not be cached."""


class Field:
    """One `{field}` of a key's template. `declared` are the classes in its annotation."""

    def __init__(self, name: str, separator: str, declared: Collection[type] = ()) -> None:
        self._name = name
        self._separator = separator
        self._owners = {shape: _owner(kinds, declared) for shape, kinds in _PRINTED_BY.items()}
        self._printed: type | None = None
        self._has_warned = False

    def text(self, value: Any, is_for_a_read: bool = True) -> str:
        """Invalidating another argument's key does no harm, so only a read checks the type."""
        if type(value) is self._printed:
            return str(value)
        if type(value) is str and value.isalpha():
            return self._separated(value)
        try:
            kind, text = _written(value)
        except (NoIdentityError, RecursionError) as error:
            what = error.args[0] if isinstance(error, NoIdentityError) else "a value in itself"
            raise TypeError(
                f"{{{self._name}}} holds {what}, which a key cannot tell from others. Name what "
                f"identifies it, such as {{{self._name}.id}}, or {{{self._name}!s}} for its text"
            ) from None
        if is_for_a_read and (shape := _SHAPE.fullmatch(text)):
            self._check_type(self._owners[shape.lastgroup], kind, value, text)
            if kind in (int, UUID) and not self._separator:
                self._printed = kind
        return self._separated(text)

    def verbatim(self, text: str) -> str:
        """For a field whose conversion or format says that its text is its identity."""
        return self._separated(_escaped(text))

    def _check_type(self, owner: type, kind: type, value: object, text: str) -> None:
        # 0.5 is the same number as a float and as a Decimal, but 0.1 is not.
        if kind is owner or (owner is Decimal and kind is float and Decimal(text) == value):
            return
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                f"a call is not cached: {{{self._name}}} is given as {kind.__name__}, and would "
                f"share its key with the {owner.__name__} that prints alike. Annotate it "
                f"with its type, or write {{{self._name}!s}} if both mean the same"
            )
        raise TakenKeyError

    def _separated(self, text: str) -> str:
        return text.replace(self._separator, "%%") if self._separator else text


def _owner(kinds: tuple[type, ...], declared: Collection[type]) -> type:
    return next((kind for kind in kinds for it in declared if issubclass(it, kind)), kinds[0])


def _escaped(text: str) -> str:
    return _RESERVED.sub(_percent, text)


def _percent(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="surrogatepass"))


def _written(value: Any) -> tuple[type, str]:
    kind, value = (str, value) if type(value) is str else _simplest(value)
    if kind is str:
        return kind, _escaped(value)
    if kind in (int, float, Decimal, UUID, date):
        text = format(value, "f") if kind is Decimal else str(value)
        if _SHAPE.fullmatch(text):
            return kind, text
    return kind, "%=" + _escaped(_spelled(value))


def _simplest(value: Any) -> tuple[type, Any]:
    """Gives the class whose `__eq__` judges the value, and one form for all that are equal."""
    if type(value).__module__ == "numpy" and value.shape == () and value.dtype.kind in "biufcSU":
        value = value.item()
    kind = next(it for it in type(value).__mro__ if "__eq__" in vars(it))
    if kind in (int, float, complex, Decimal, Fraction):
        value = _number(value)
        return type(value), value
    if kind is str:
        return kind, str.__str__(value)
    if kind is date:
        return kind, date(value.year, value.month, value.day)
    return kind, UUID(int=value.int) if kind is UUID else value


def _number(value: Any) -> numbers.Number | Decimal | complex:
    if isinstance(value, complex):
        if value.imag:
            return complex(value)
        value = value.real
    if isinstance(value, Decimal) and value and abs(value.adjusted()) > _MOST_DIGITS:
        raise NoIdentityError(f"a number of over {_MOST_DIGITS} digits")
    try:
        exact = Fraction(*value.as_integer_ratio())
    except OverflowError:
        return float(value)
    except ValueError:
        raise NoIdentityError("a NaN") from None
    if exact.denominator == 1:
        return exact.numerator
    if abs(exact) < 2**53 and float(exact) == exact:
        return float(exact)
    try:
        return Context(_MOST_DIGITS, traps=[Inexact]).divide(exact.numerator, exact.denominator)
    except Inexact:
        return exact


def _spelled(value: Any) -> str:
    """Like `repr`, but the same for equal values, and in every process."""
    kind, value = _simplest(value)
    if kind in _SPELLINGS:
        return _SPELLINGS[kind](value)
    if value is None:
        return "None"
    if isinstance(value, type):
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, Enum) and kind is object:
        return f"{_spelled(type(value))}({value.name or value.value!a})"
    if isinstance(value, ZoneInfo) and value.key:
        return f"ZoneInfo({value.key!a})"
    if isinstance(value, PurePath):
        return f"Path({str(value)!a})"
    if kind.__module__ == ipaddress.__name__:
        return repr(value)
    if (fields := _compared_fields(kind, value)) is not None:
        return _spelled(type(value)) + _pairs(fields.items())
    raise NoIdentityError(f"a {type(value).__name__}")


def _compared_fields(kind: type, value: Any) -> Mapping[str, Any] | None:
    """The fields of a record, unless it has an equality of its own or is an ORM's row."""
    if hasattr(value, "_sa_instance_state"):
        return None
    if kind is SimpleNamespace:
        return dict(vars(value))
    if kind.__module__ == "pydantic.main":
        fields = {name: getattr(value, name) for name in type(value).model_fields}
        return fields | (value.__pydantic_extra__ or {}) | (value.__pydantic_private__ or {})
    code = getattr(kind.__eq__, "__code__", None)
    if not (code and code.co_filename.startswith("<")):  # Generated code has no file.
        return None
    if dataclasses.is_dataclass(kind):
        return {it.name: getattr(value, it.name) for it in dataclasses.fields(kind) if it.compare}
    if attributes := getattr(kind, "__attrs_attrs__", None):
        keys = {it.name: it.eq_key or (lambda field: field) for it in attributes if it.eq}
        return {name: key(getattr(value, name)) for name, key in keys.items()}
    return None


def _listed(values: Iterable[Any]) -> str:
    return ",".join(map(_spelled, values))


def _set(values: Iterable[Any]) -> str:
    return f"set({','.join(sorted(map(_spelled, values)))})"


def _pairs(pairs: Iterable[tuple[Any, Any]]) -> str:
    return f"({','.join(sorted(f'{_spelled(key)}={_spelled(it)}' for key, it in pairs))})"


def _bytes(value: bytes | bytearray | memoryview) -> str:
    if isinstance(value, memoryview) and (value.format, value.ndim) != ("B", 1):
        raise NoIdentityError("a memoryview of more than bytes")
    return repr(bytes(value))


def _moment(name: str, value: datetime) -> str:
    """Aware times are equal if they are the same instant."""
    offset = value.utcoffset()
    since = value.replace(tzinfo=None) - datetime(1970, 1, 1) - (offset or timedelta())
    return f"{name}({since // timedelta.resolution}{'' if offset is None else 'Z'})"


_SPELLINGS: Mapping[type, Callable[[Any], str]] = {
    **dict.fromkeys((int, float, Decimal, Fraction, UUID), repr),
    **dict.fromkeys((bytes, bytearray, memoryview), _bytes),
    **dict.fromkeys((set, frozenset), _set),
    str: ascii,
    complex: lambda it: f"complex({_listed((it.real, it.imag))})",
    tuple: lambda it: f"({_listed(it)})",
    list: lambda it: f"[{_listed(it)}]",
    deque: lambda it: f"deque({_listed(it)})",
    range: lambda it: f"range({_listed((*it[:2], *it[-1:]))})",
    dict: lambda it: "dict" + _pairs(dict.items(it)),
    date: lambda it: f"date({it})",
    datetime: lambda it: _moment("datetime", it),
    time: lambda it: _moment("time", datetime.combine(date(1970, 1, 1), it)),
    timedelta: lambda it: f"timedelta({it // timedelta.resolution})",
}
