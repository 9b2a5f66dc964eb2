"""The configuration file. Every error names its place in the file."""

import difflib
import logging
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote_to_bytes

from .changes import SetupError
from .mapping import Guard, Table, Template

if sys.version_info >= (3, 11):  # noqa: UP036
    import tomllib
else:
    import tomli as tomllib

log = logging.getLogger(__name__)

T = TypeVar("T")

_KINDS = {
    str: "a string",
    int: "a whole number",
    float: "a fraction",
    bool: "true or false",
    dict: "a table",
}
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_HOST = r"(?:\[[^\]@]*\]|[^:@/?,\[]*)(?::\d+|:(?=/))?"
_ADDRESS = rf"{_HOST}(?:,{_HOST})*(?:/[^@?]*)?"
# The user and the password end at the last @ before the options, which follow an address.
_WITH_USER = re.compile(
    rf"(?P<scheme>\w+://)(?![^:@]*/|{_ADDRESS}\?\w+=)(?P<user>.*?)"
    rf"(?P<rest>@(?:{_ADDRESS}\?\w+=.*|[^@]*))"
)


@dataclass
class RedisSettings:
    url: str
    cluster: bool
    sentinels: list[str]
    master: str


@dataclass
class PostgresqlSettings:
    dsn: str
    slot: str
    publication: str


@dataclass
class MysqlSettings:
    url: str
    server_id: int
    tls_ca: Path | None


@dataclass
class Config:
    name: str  # Empty leaves it to the database's settings.
    redis: RedisSettings
    database: PostgresqlSettings | MysqlSettings
    tables: list[Table]
    again: float  # Times are seconds.
    stale: float
    hold: float | None  # None leaves it to the server.
    replay: float


class _Section:
    def __init__(self, place: str, fields: dict[str, Any], *known: str) -> None:
        self.place, self.fields = place, fields
        for name in fields:
            if known and name not in known:
                guess = difflib.get_close_matches(name.lower(), known, 1)
                hint = f"did you mean {guess[0]}?" if guess else f"expected {', '.join(known)}"
                raise self.error(name, f"no such setting; {hint}")

    def place_of(self, name: str) -> str:
        name = name if re.fullmatch(r"[\w-]+", name) else f'"{name}"'
        return f"{self.place}.{name}" if self.place else name

    def error(self, name: str, problem: str) -> SetupError:
        return SetupError(f"{self.place_of(name)}: {problem}")

    def get(self, name: str, kind: type[T], default: T | None = None) -> T:
        value = self.fields.get(name, default)
        if value is None or self.fields.get(name) == "":
            raise self.error(name, "is missing" if value is None else "is empty")
        if type(value) is not kind:
            raise self.error(name, f"expected {_KINDS[kind]}")
        return value

    def section(self, name: str, *known: str) -> "_Section":
        return _Section(self.place_of(name), self.get(name, dict), *known)

    def address(self, name: str) -> str:
        """These hold passwords, so they may come from the environment."""
        text = self.get(name, str).strip()
        variable = re.fullmatch(r"\$\{(\w+)\}", text)
        if variable and not (text := os.environ.get(variable[1], "").strip()):
            raise self.error(name, f"the environment has no variable {variable[1]}, or it is empty")
        if not (url := _WITH_USER.fullmatch(text)):
            return text
        # Part of a password with a bare @ or / would be taken for the host, and be logged.
        escaped = (quote(unquote_to_bytes(it), safe="") for it in url["user"].split(":", 1))
        return url["scheme"] + ":".join(escaped) + url["rest"]

    def each(self, name: str, make: Callable[[str], T]) -> list[T]:
        texts = self.fields.get(name, [])
        made = []
        for text in texts if isinstance(texts, list) else [texts]:
            if not isinstance(text, str) or not text.strip():
                raise self.error(name, "expected a list of strings, none of them empty")
            try:
                made.append(make(text))
            except ValueError as error:
                raise self.error(name, f"{text!r}: {error}") from None
        return made

    def duration(self, name: str, default: str) -> float:
        text = str(self.fields.get(name, default)).strip().lower()
        match = re.fullmatch(r"(\d+(?:\.\d+)?) *(ms|s|m|h)", "0s" if text == "0" else text)
        if not match or (seconds := float(match[1]) * _UNITS[match[2]]) > 3600:
            raise self.error(name, 'expected up to an hour, with a unit: "250ms", "1s", "5m", "1h"')
        return seconds


def read(path: Path) -> Config:
    try:
        fields = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SetupError(error) from None
    times = ("again", "stale", "hold", "replay")
    file = _Section("", fields, "redis", "postgresql", "mysql", "tables", "name", *times)
    if ("postgresql" in fields) == ("mysql" in fields):
        raise SetupError("give either [postgresql] or [mysql]")
    tables = file.section("tables")
    if not tables.fields:
        raise file.error("tables", "names no table")
    name = file.get("name", str, "")
    if not re.fullmatch(r"[\w.-]*", name):
        raise file.error("name", "expected only letters, digits, dots, hyphens and underscores")
    return Config(
        name,
        _redis(file),
        _mysql(file, path.parent) if "mysql" in fields else _postgresql(file),
        _tables(tables),
        again=file.duration("again", "1s"),
        stale=file.duration("stale", "0"),
        hold=file.duration("hold", "0") if "hold" in fields else None,
        replay=file.duration("replay", "5s"),
    )


def _redis(file: _Section) -> RedisSettings:
    section = file.section("redis", "url", "cluster", "sentinels", "master")
    sentinels = section.each("sentinels", str)
    cluster = section.get("cluster", bool, False)
    if cluster and sentinels:
        raise section.error("sentinels", "a cluster has none")
    if "master" in section.fields and not sentinels:
        raise section.error("sentinels", "is missing, and master needs it")
    master = section.get("master", str, None if sentinels else "")
    return RedisSettings(section.address("url"), cluster, sentinels, master)


def _postgresql(file: _Section) -> PostgresqlSettings:
    section = file.section("postgresql", "dsn", "slot", "publication")
    slot, publication = (section.get(name, str, "cache") for name in ("slot", "publication"))
    if not re.fullmatch(r"[a-z0-9_]{1,63}", slot):
        raise section.error("slot", "expected up to 63 lower-case letters, digits and underscores")
    return PostgresqlSettings(section.address("dsn"), slot, publication)


def _mysql(file: _Section, folder: Path) -> MysqlSettings:
    section = file.section("mysql", "url", "server_id", "position_file", "tls_ca")
    server_id = section.get("server_id", int)
    if not 0 < server_id < 2**32:
        raise section.error("server_id", f"expected 1 to {2**32 - 1}")
    if "position_file" in section.fields:
        log.warning("mysql.position_file is not used, as the position is in Redis: remove it")
    tls_ca = folder / section.get("tls_ca", str) if "tls_ca" in section.fields else None
    return MysqlSettings(section.address("url"), server_id, tls_ca)


def _tables(section: _Section) -> list[Table]:
    tables = [_table(section, name) for name in section.fields]
    filters = [table.guard.filter for table in tables if table.guard]
    for table in tables:
        if table.guard and filters.count(table.guard.filter) > 1:
            raise SetupError(f"{table.place}.guard.filter: each table needs a filter of its own")
    return tables


def _table(tables: _Section, name: str) -> Table:
    for inner, value in tables.get(name, dict).items():
        if isinstance(value, dict) and inner != "guard":
            raise tables.error(name, f'quote a name that has a dot: [tables."{name}.{inner}"]')
    section = tables.section(name, "keys", "tags", "version", "sweep", "guard")
    keys, tags = section.each("keys", _key), section.each("tags", _template)
    guard = _guard(section) if "guard" in section.fields else None
    if not keys and not tags and not guard:
        raise tables.error(name, "has no keys and no tags")
    version = section.get("version", str) if "version" in section.fields else None
    if version and not keys:
        raise section.error("version", "applies to keys, and the table has none")
    sweep = section.each("sweep", _with_fixed_text)
    return Table(name, section.place, keys, tags, version, sweep, guard)


def _guard(table: _Section) -> Guard:
    section = table.section("guard", "filter", "item", "error_rate")
    section.get("item", str)
    [item] = section.each("item", _template)
    if not item.styles:
        raise section.error("item", 'expected a column in braces, as in "{id}"')
    error_rate = section.get("error_rate", float, 0.001)
    if not 1e-20 <= error_rate < 1:
        raise section.error("error_rate", "expected a fraction between 0 and 1")
    return Guard(section.get("filter", str), item, error_rate)


def _template(text: str) -> Template:
    if "${" in text:
        raise ValueError("write a column as {name}, with no $")
    return Template(text)


def _key(text: str) -> Template:
    template = _template(text)
    _with_fixed_text(template.fixed_text)
    if "*" in template.fixed_text:
        raise ValueError("a key is no pattern; to invalidate a group of keys, give them a tag")
    return template


def _with_fixed_text(text: str) -> str:
    if not re.search(r"\w", text):
        raise ValueError("it needs some fixed text, or a TRUNCATE would invalidate every key")
    return text
