"""Which keys and tags a table's rows feed."""

import logging
import re
import string
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from .changes import Change, Row, SetupError

log = logging.getLogger(__name__)

_HIGHEST_VERSION = 2**63 - 1
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)(?:\.(\d{1,6}))?(?:\+00)?")


@dataclass
class Invalidations:
    """What is still to be sent. A key or a tag that changed many times is sent once."""

    keys: dict[str | bytes, int | None] = field(default_factory=dict)  # With the highest version.
    tags: set[str] = field(default_factory=set)
    patterns: set[str] = field(default_factory=set)

    def __len__(self) -> int:
        return len(self.keys) + len(self.tags) + len(self.patterns)

    def add_key(self, key: str | bytes, version: int | None = None) -> None:
        earlier = self.keys.get(key)
        if earlier is None or (version is not None and version > earlier):
            self.keys[key] = version


class Template:
    """The name of a key or a tag, such as `product:{id}`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._parts: list[tuple[str, str | None]] = []
        for literal, column, style, conversion in string.Formatter().parse(text):
            if column == "" or style or conversion:
                raise ValueError("braces must hold a column's name and nothing else")
            self._parts.append((literal, column))
        self.columns = [column for _, column in self._parts if column is not None]
        self.fixed_text = "".join(literal for literal, _ in self._parts)

    def name(self, row: Row) -> str | None:
        """None if a column is NULL. Raises KeyError if the log did not tell a column."""
        name = ""
        for literal, column in self._parts:
            value = "" if column is None else row[column]
            if value is None:
                return None
            name += literal + value
        return name

    def pattern(self, row: Row) -> str:
        """A pattern for SCAN, with a wildcard for each column that the row lacks."""
        return "".join(
            _escape(literal) + ("" if column is None else _escape(row.get(column)))
            for literal, column in self._parts
        )


def _escape(text: str | None) -> str:
    return "*" if text is None else re.sub(r"[*?[\]\\]", r"\\\g<0>", text)


@dataclass
class Table:
    name: str
    place: str  # Where the file describes it.
    keys: list[Template]
    tags: list[Template]
    version: str | None = None
    sweep: list[str] = field(default_factory=list)

    @property
    def name_columns(self) -> set[str]:
        return {column for template in self.keys + self.tags for column in template.columns}

    @property
    def columns(self) -> set[str]:
        return self.name_columns | ({self.version} if self.version else set())

    def check_columns(self, types: dict[str, str], version_types: Collection[str]) -> None:
        """`types` has the database's type for each of its columns."""
        for column in sorted(self.columns - types.keys()):
            raise SetupError(
                f"{self.place}: the table has no column {column!r}, only {', '.join(types)}."
                " (For braces that are part of a name, write {{ and }}.)"
            )
        if self.version and types[self.version] not in version_types:
            raise SetupError(
                f"{self.place}.version: {self.version} is of type {types[self.version]},"
                " but a version is an integer or a timestamp"
            )

    def invalidate(self, change: Change, pending: Invalidations) -> None:
        if change.old is None and change.new is None:
            self._invalidate_row({}, None, (), pending)
            pending.patterns.update(self.sweep)
        kept: Iterable[str] = ()
        if change.new is not None:
            kept = self._invalidate_row(change.new, self._version(change.new), (), pending)
        if change.old is not None:
            # For a key that the row no longer feeds, it has been deleted.
            self._invalidate_row(change.old, self._version(change.old, 1), kept, pending)

    def _invalidate_row(
        self, row: Row, version: int | None, done: Iterable[str], pending: Invalidations
    ) -> list[str]:
        keys = []
        for template in self.keys:
            try:
                key = template.name(row)
            except KeyError:
                pending.patterns.add(template.pattern(row))
                continue
            if key is not None and key not in done:
                pending.add_key(key, version)
                keys.append(key)
        for template in self.tags:
            try:
                if tag := template.name(row):
                    pending.tags.add(tag)
            except KeyError:
                pending.patterns.update(self.sweep)
                if not self.sweep:
                    log.warning(
                        "%s: the log does not tell which tags of the form %s changed, so their"
                        " keys stay cached. List patterns for those keys under `sweep`.",
                        self.place,
                        template.text,
                    )
        return keys

    def _version(self, row: Row, step: int = 0) -> int | None:
        text = row.get(self.version) if self.version else None
        if text is None:
            return None
        if text.isdecimal():
            version = int(text) + step
        elif time := _TIMESTAMP.fullmatch(text):
            seconds = (datetime.fromisoformat(time[1]) - datetime(1970, 1, 1)) // timedelta(
                seconds=1
            )
            version = seconds * 1_000_000 + int((time[2] or "").ljust(6, "0")) + step
        else:  # A negative number, or a time such as `infinity`.
            return None
        return version if 0 <= version <= _HIGHEST_VERSION else None
