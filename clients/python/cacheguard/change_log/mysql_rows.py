"""Table maps and row events of the binary log, from the two servers' protocol manuals.

It decodes only the columns that names are built from, and of the others needs only the length.
So a type that a general reader cannot decode, or a value that Python cannot hold, does no harm.
"""

import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from .changes import Row

Decode = Callable[[bytes], str]
# What a damaged or unknown event raises.
UNREADABLE = (ValueError, LookupError, struct.error)

_DECIMAL, _DATE, _YEAR, _TIMESTAMP, _DATETIME, _TIME = 246, 10, 13, 17, 18, 19
_VARCHAR, _STRING, _ENUM, _SET, _BIT, _JSON, _COMPRESSED_VARCHAR = 15, 254, 247, 248, 16, 245, 141
_INTEGERS = {1: 1, 2: 2, 9: 3, 3: 4, 8: 8}
_FIXED = _INTEGERS | {4: 4, 5: 8, 6: 0, _DATE: 3, _YEAR: 1}
_WITH_FRACTION = {_TIMESTAMP: 4, _DATETIME: 5, _TIME: 3}
_BLOB = 252
_BLOBS = {_BLOB, _JSON, 255, 242, 140}  # The others are GEOMETRY, VECTOR and a compressed BLOB.
_METADATA_SIZES = (
    dict.fromkeys(_FIXED, 0)
    | dict.fromkeys([4, 5, *_WITH_FRACTION, *_BLOBS], 1)
    | dict.fromkeys([_DECIMAL, _VARCHAR, _STRING, _BIT, _COMPRESSED_VARCHAR], 2)
)
_DIGIT_BYTES = (0, 1, 1, 2, 2, 3, 3, 4, 4)
_COLUMN_NAMES, _ENUM_LABELS = 4, 6
# MySQL's latin1 is cp1252, but also has the five bytes that Python's refuses.
LATIN1 = "MySQL's latin1"
_FROM_LATIN1 = {it: bytes([it]).decode("cp1252", "ignore") or chr(it) for it in range(256)}


@dataclass(frozen=True)
class Encoding:
    """A column as the catalog has it now. An event from before an ALTER TABLE may be misread by
    it, but that statement follows in the log, and invalidates everything."""

    is_unsigned: bool
    codec: str | None  # None: its bytes are only compared.


class _Reader:
    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data, self.at = data, at

    def __bool__(self) -> bool:
        return self.at < len(self.data)

    def take(self, size: int) -> bytes:
        self.at += size
        if self.at > len(self.data):
            raise ValueError("the event ends too soon")
        return self.data[self.at - size : self.at]

    def number(self) -> int:
        [first] = self.take(1)
        return first if first < 251 else _little(self.take({252: 2, 253: 3, 254: 8}[first]))

    def string(self) -> bytes:
        return self.take(self.number())


def _little(data: bytes) -> int:
    return int.from_bytes(data, "little")


def table_name(body: bytes) -> tuple[str, str, int]:
    """A table map's schema and table, and where its columns begin."""
    at = 10 + body[8]
    end = at + 1 + body[at]
    return body[9 : at - 1].decode(), body[at + 1 : end].decode(), end + 1


class Layout:
    """How to read the rows that follow a table map."""

    def __init__(self, body: bytes, wanted: Mapping[str, Encoding]) -> None:
        reader = _Reader(body, table_name(body)[2])
        types, metadata = reader.string(), _Reader(reader.string())
        reader.take((len(types) + 7) // 8)
        optional = {}
        while reader:
            kind = reader.take(1)[0]
            optional[kind] = _Reader(reader.string())
        if _COLUMN_NAMES not in optional:
            raise ValueError("it was logged without binlog_row_metadata = FULL")
        self.bitmap_size = (len(types) + 7) // 8
        self._json_bytes = (types.count(_JSON) + 7) // 8
        # For each: its name, its size or that of its length, which of the two, and its decoder.
        self._columns: list[tuple[str, int, bool, Decode | None]] = []
        for kind in types:
            name = optional[_COLUMN_NAMES].string().decode()
            if kind not in _METADATA_SIZES:  # The length of an old DATETIME(6) is not in the log.
                raise ValueError(
                    f"{name} has type {kind}, whose length is not known."
                    " If it is a time in an old format, ALTER TABLE ... FORCE converts it"
                )
            details, labels = metadata.take(_METADATA_SIZES[kind]), [b""]
            if kind == _STRING and details[0] in (_ENUM, _SET):
                kind = details[0]
            if kind == _ENUM:
                listed = optional[_ENUM_LABELS]
                labels += [listed.string() for _ in range(listed.number())]
            decode = _decoder(kind, details, labels, wanted[name]) if name in wanted else None
            self._columns.append((name, *_size(kind, details), decode))

    def rows(self, data: bytes, images: int, is_partial: bool) -> Iterator[list[Row]]:
        """`data` has the rows' bitmaps and the rows. An update has two images of each row."""
        reader = _Reader(data)
        layouts = []
        for _ in range(images):
            present = _little(reader.take(self.bitmap_size))
            layouts.append([it for bit, it in enumerate(self._columns) if present >> bit & 1])
        at = reader.at
        while at < len(data):
            began = at
            rows: list[Row] = []
            row: Row = {}
            for columns in layouts:
                if rows and is_partial:  # Flags tell which JSON values are only differences.
                    at += 1 + (self._json_bytes if data[at] & 1 else 0)
                row = dict(row)  # The new image can leave out what has not changed.
                start, at = at, at + (len(columns) + 7) // 8
                nulls = _little(data[start:at])
                for name, size, has_length, decode in columns:
                    if nulls & 1:
                        if decode:
                            row[name] = None
                    else:
                        start, at = at, at + size
                        if has_length:
                            start, at = at, at + _little(data[start:at])
                        if decode:
                            row[name] = decode(data[start:at])
                    nulls >>= 1
                rows.append(row)
            if not began < at <= len(data):
                raise ValueError("a row does not fit its event")
            yield rows


def split_rows(body: bytes, has_extra: bool) -> tuple[bytes, int]:
    """A row event's table id, and where its bitmaps begin."""
    reader = _Reader(body, 8 + (_little(body[8:10]) if has_extra else 0))
    reader.number()
    return body[:6], reader.at


def _size(kind: int, details: bytes) -> tuple[int, bool]:
    if kind in _FIXED:
        return _FIXED[kind], False
    if kind in _WITH_FRACTION:
        return _WITH_FRACTION[kind] + (details[0] + 1) // 2, False
    if kind in _BLOBS:
        return details[0], True
    if kind in (_ENUM, _SET):
        return details[1], False
    if kind == _BIT:
        return details[1] + bool(details[0]), False
    if kind == _DECIMAL:
        return sum(size for size, _ in _digit_groups(*details)), False
    if kind == _STRING:  # The two high bits of its length are kept, inverted, in the type.
        return 1 if details[0] & 0x30 == 0x30 else 2, True
    return 1 if _little(details) < 256 else 2, True


def _decoder(kind: int, details: bytes, labels: list[bytes], encoding: Encoding) -> Decode:
    codec, is_signed = encoding.codec, not encoding.is_unsigned
    if codec is None:
        return bytes.hex
    if kind in _INTEGERS:
        return lambda data: str(int.from_bytes(data, "little", signed=is_signed))
    if kind in (_VARCHAR, _STRING, _BLOB):
        return lambda data: _text(data, codec)
    if kind == _ENUM:
        return lambda data: _text(labels[_little(data)], codec)
    if kind == _DECIMAL:
        return lambda data: _decimal(data, *details)
    return {_DATE: _date, _YEAR: _year, _TIMESTAMP: _timestamp, _DATETIME: _datetime}[kind]


def _text(data: bytes, codec: str) -> str:
    return data.decode("latin1").translate(_FROM_LATIN1) if codec == LATIN1 else data.decode(codec)


def _digit_groups(precision: int, scale: int) -> list[tuple[int, int]]:
    """The bytes and the digits of each group. Whole groups of nine are nearest to the point."""
    (before, first), (after, last) = divmod(precision - scale, 9), divmod(scale, 9)
    groups = [
        (_DIGIT_BYTES[first], first),
        *[(4, 9)] * (before + after),
        (_DIGIT_BYTES[last], last),
    ]
    return [group for group in groups if group[0]]


def _decimal(data: bytes, precision: int, scale: int) -> str:
    is_negative = data[0] < 0x80
    reader = _Reader(bytes(it ^ (0xFF * is_negative) for it in (data[0] ^ 0x80, *data[1:])))
    digits = "".join(
        f"{int.from_bytes(reader.take(size), 'big'):0{count}}"
        for size, count in _digit_groups(precision, scale)
    )
    whole, fraction = digits[: precision - scale], digits[precision - scale :]
    return "-" * is_negative + (whole.lstrip("0") or "0") + (f".{fraction}" if scale else "")


def _date(data: bytes) -> str:
    value = _little(data)
    return f"{value >> 9:04}-{value >> 5 & 15:02}-{value & 31:02}"


def _year(data: bytes) -> str:
    return str(data[0] and 1900 + data[0])


def _microseconds(fraction: bytes) -> int:
    return int(int.from_bytes(fraction, "big") * 100 ** (3 - len(fraction)))


def _timestamp(data: bytes) -> str:
    """It serves only as a version."""
    return str(int.from_bytes(data[:4], "big") * 1_000_000 + _microseconds(data[4:]))


def _datetime(data: bytes) -> str:
    value = int.from_bytes(data[:5], "big")
    year, month = divmod(value >> 22 & 0x1FFFF, 13)
    clock = f"{value >> 12 & 31:02}:{value >> 6 & 63:02}:{value & 63:02}"
    return f"{year:04}-{month:02}-{value >> 17 & 31:02} {clock}.{_microseconds(data[5:]):06}"
