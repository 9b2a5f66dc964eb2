"""Which keys, tags and items of a guard a table's rows feed."""

import re
import string
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum

from .._keys import Field
from .changes import Change, Row, SetupError

_HIGHEST_VERSION = 2**63 - 1
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)(?:\.(\d{1,6}))?(?:\+00)?")
# What a column can look like in a key. Python's decorator writes a separator as %%.
_FORMS = {
    "integer": r"(?:-|%%)?[0-9]+",
    "uuid": r"(?:[-0-9a-fA-F]|%%){36}",
    "any": ".*",
}


class Spelling(Enum):
    """Why an application may spell a column's value otherwise than the log, and the way out."""

    SURE = ""
    BOOLEAN = "is a boolean. Give the application's two words, as in {%s:true/false}"
    CASELESS = (
        "is compared without regard to case or accents, so one row answers to many names. Write"
        " {%s:lower} if the application puts names in lower case, or {%s:plain} if it uses only"
        " the stored spelling"
    )
    ZEROFILL = "has ZEROFILL. Write {%s:plain} for no leading zeros, or a width, as in {%s:05}"
    OTHER = (
        "has a type that programs print in different ways. Write {%s:plain} if the application"
        " prints it as the database does"
    )
    UNREADABLE = "has a type or a character set that a name cannot hold"


@dataclass(frozen=True)
class Column:
    type: str
    spelling: Spelling
    can_be_version: bool
    form: str  # One of _FORMS.


def _style(text: str) -> Callable[[str], str]:
    if text in ("", "plain", "lower", "upper"):
        return {"lower": str.lower, "upper": str.upper}.get(text, str)
    if re.fullmatch(r"0[0-9]{1,2}", text):
        return lambda value: value.zfill(int(text))
    if words := re.fullmatch(r"([^/]*)/([^/]*)", text):
        return lambda value: words[2] if value in ("f", "0") else words[1]
    raise ValueError("after a column's colon comes plain, lower, upper, true/false or a width")


class Template:
    """The name of a key, a tag or an item, such as `product:{id}` or `user:{email:lower}`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.styles: list[tuple[str, str]] = []  # Each column, and what follows its colon.
        self._parts: list[tuple[str, str | None, Callable[[str], str]]] = []
        for literal, column, style, conversion in string.Formatter().parse(text):
            if column == "" or conversion:
                raise ValueError("braces must hold a column's name")
            self._parts.append((literal, column, _style(style or "")))
            if column:
                self.styles.append((column, style or ""))
        self.fixed_text = "".join(literal for literal, _, _ in self._parts)
        # What stands between two columns, where Python's decorator has to escape that too.
        between = "".join(it[0] + "\0" * bool(it[1]) for it in self._parts).split("\0")[1:-1]
        separators = [re.sub(r"(?s).*[:{}].*|[%0-9A-F]", "", it)[:1] for it in between]
        self._fields = [Field("", separator) for separator in [*separators, ""]]
        self._is_escaped = re.compile(f"[{re.escape(''.join(separators))}%:{{}}]").search

    def __repr__(self) -> str:
        return repr(self.text)

    def name(self, row: Row) -> str | None:
        """None if a column is NULL. Raises KeyError if the log did not tell a column."""
        name = ""
        for literal, column, spell in self._parts:
            value = "" if column is None else row[column]
            if value is None:
                return None
            name += literal + spell(value)
        return name

    def keys(self, row: Row) -> list[str]:
        """Its name, and the key that Python's decorator makes, if that escapes a character."""
        name = self.name(row)
        if name is None:
            return []
        for column, _ in self.styles:
            if self._is_escaped(row[column] or ""):
                break
        else:
            return [name]
        fields = iter(self._fields)
        return [
            name,
            "".join(
                literal + (next(fields).verbatim(spell(row[column] or "")) if column else "")
                for literal, column, spell in self._parts
            ),
        ]

    def pattern(self, row: Row) -> str:
        """A pattern for SCAN, with a wildcard for each column that the row lacks."""
        pattern = ""
        for literal, column, spell in self._parts:
            value = "" if column is None else row.get(column)
            if value is None or self._is_escaped(value):
                pattern += _escape(literal) + "*"
            else:
                pattern += _escape(literal + spell(value))
        return pattern

    def expression(self, forms: dict[str, str]) -> str:
        """A regular expression for every name, given the forms of the columns."""
        return "".join(
            re.escape(text) + (_FORMS[forms.get(column, "any")] if column else "")
            for text, column, _ in self._parts
        )


def _escape(text: str) -> str:
    return re.sub(r"[*?[\]\\]", r"\\\g<0>", text)


def _prefix(pattern: str) -> str:
    """The text before the first wildcard."""
    return re.sub(r"(?s)\\(.)|[*?[].*", r"\1", pattern)


@dataclass
class Sweep:
    """Keys that have to be searched for, because the log does not name them."""

    patterns: dict[str, str] = field(default_factory=dict)  # By the widest of their kind.
    # Regular expressions. A key that a pattern finds is somebody else's unless it fits one.
    names: set[str] = field(default_factory=set)
    tags: dict[str, str] = field(default_factory=dict)  # Patterns, by their regular expressions.
    whole: set[str] = field(default_factory=set)  # Patterns that the file gives, as they are.

    def __bool__(self) -> bool:
        return bool(self.patterns or self.tags or self.whole)

    def prefixes(self) -> set[str]:
        """Each key and tag that it is for begins with one of these."""
        return set(map(_prefix, (*self.patterns, *self.tags.values(), *self.whole)))

    def add(self, widest: str, pattern: str) -> None:
        """Each pattern costs a pass over all keys, so two of one kind become the widest."""
        if self.patterns.setdefault(widest, pattern) != pattern:
            self.patterns[widest] = widest

    def update(self, other: "Sweep") -> None:
        self.names |= other.names
        self.tags |= other.tags
        self.whole |= other.whole
        for widest, pattern in other.patterns.items():
            self.add(widest, pattern)


@dataclass
class Invalidations:
    """What is still to be sent. A key or a tag that changed many times is sent once."""

    keys: dict[str | bytes, int | None] = field(default_factory=dict)  # With the highest version.
    tags: set[str] = field(default_factory=set)
    sweep: Sweep = field(default_factory=Sweep)
    items: list[tuple[str, str]] = field(default_factory=list)  # Each with its filter, first.
    incomplete_filters: set[str] = field(default_factory=set)

    def __len__(self) -> int:
        return len(self.keys) + len(self.tags) + len(self.items)

    def add_key(self, key: str | bytes, version: int | None = None) -> None:
        earlier = self.keys.get(key)
        if earlier is None or (version is not None and version > earlier):
            self.keys[key] = version


@dataclass
class Guard:
    filter: str
    item: Template
    error_rate: float


@dataclass
class Table:
    name: str
    place: str  # Where the file describes it.
    keys: list[Template]
    tags: list[Template]
    version: str | None
    sweep: list[str]
    guard: Guard | None
    forms: dict[str, str] = field(default_factory=dict, repr=False)  # Set by `check_columns`.

    @property
    def templates(self) -> list[Template]:
        return self.keys + self.tags + ([self.guard.item] if self.guard else [])

    @property
    def columns(self) -> set[str]:
        named = {column for template in self.templates for column, _ in template.styles}
        return named | ({self.version} if self.version else set())

    def check_columns(self, columns: dict[str, Column]) -> None:
        for name in sorted(self.columns - columns.keys()):
            raise SetupError(
                f"{self.place}: the table has no column {name!r}, only {', '.join(columns)}."
                " (For braces that are part of a name, write {{ and }}.)"
            )
        if self.version and not columns[self.version].can_be_version:
            raise SetupError(
                f"{self.place}.version: {self.version} is of type {columns[self.version].type},"
                " but a version is an integer or a timestamp"
            )
        for name, style in (pair for template in self.templates for pair in template.styles):
            column = columns[name]
            subject = f"{self.place}: {name} ({column.type})"
            if column.spelling is Spelling.UNREADABLE or (column.spelling.value and not style):
                raise SetupError(
                    f"{subject} {column.spelling.value.replace('%s', name)}."
                    " Or have the loader give such keys a tag with the row's id, and list that"
                )
            if "/" in style and column.spelling is not Spelling.BOOLEAN:
                raise SetupError(f"{subject} is no boolean, so it cannot be spelled {style}")
        self.forms = {name: columns[name].form for key in self.keys for name, _ in key.styles}

    def invalidate(self, change: Change, pending: Invalidations) -> None:
        kept: Iterable[str] = ()
        if change.new is not None:
            kept = self._invalidate_row(change.new, self._version(change.new), (), pending)
            if self.guard:
                try:
                    if (item := self.guard.item.name(change.new)) is not None:
                        pending.items.append((self.guard.filter, item))
                except KeyError:
                    pending.incomplete_filters.add(self.guard.filter)
        if change.old is not None:
            # For a key that the row no longer feeds, it has been deleted.
            self._invalidate_row(change.old, self._version(change.old, 1), kept, pending)

    def _invalidate_row(
        self, row: Row, version: int | None, done: Iterable[str], pending: Invalidations
    ) -> list[str]:
        keys = []
        for template in self.keys:
            try:
                names = template.keys(row)
            except KeyError:
                pending.sweep.add(template.pattern({}), template.pattern(row))
                pending.sweep.names.add(template.expression(self.forms))
                continue
            for key in names:
                if key not in done:
                    pending.add_key(key, version)
                    keys.append(key)
        needs_sweep = not row and bool(self.columns)
        for template in self.tags:
            try:
                if tag := template.name(row):
                    pending.tags.add(tag)
            except KeyError:
                needs_sweep = True
                if not self.sweep:
                    pending.sweep.tags[template.expression({})] = template.pattern({})
        if needs_sweep:
            pending.sweep.whole.update(self.sweep)
        return keys

    def _version(self, row: Row, step: int = 0) -> int | None:
        text = row.get(self.version) if self.version else None
        if text is None:
            return None
        if text.isdecimal():
            version = int(text) + step
        elif time := _TIMESTAMP.fullmatch(text):
            try:
                since = datetime.fromisoformat(time[1]) - datetime(1970, 1, 1)
            except ValueError:  # MySQL can hold a date such as 0000-00-00.
                return None
            version = since // timedelta(microseconds=1) + int((time[2] or "").ljust(6, "0")) + step
        else:  # A negative number, or a time such as `infinity`.
            return None
        return version if 0 <= version <= _HIGHEST_VERSION else None
