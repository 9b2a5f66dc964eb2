"""Tells from its text what a statement may do. In doubt, it writes."""

import re
from functools import lru_cache
from typing import NamedTuple

_START = r"(?:[\s(]|/\*(?:[^*]|\*(?!/))*\*/|--[^\n]*\n)*"
_FLAGS = re.IGNORECASE | re.DOTALL
_VERB = re.compile(_START + r"(\w*)", _FLAGS)
_QUERIES = frozenset(("select", "with", "values", "table"))
_HARMLESS = frozenset(("set", "show", "begin", "savepoint", "release", "rollback", "pragma"))
# A locking read counts, since another caller's load could be waiting for its locks.
_WRITING = re.compile(
    r"""(?<![\w"`'.])(?:insert|update|delete|merge|into|share)(?![\w"`'])""", _FLAGS
)
_SECOND_STATEMENT = re.compile(r";\s*\S")
_CALL = re.compile(r"""\b(\w+)["`]?\s*\(""")
_FROM = re.compile(r"\bfrom\b(?!\s+dual\b)", _FLAGS)
_SAVEPOINT = re.compile(
    r"(?:\s+(?:work|tran|transaction|to|savepoint)\b)*\s*([^\s;/]*)", re.IGNORECASE
)
_ISOLATION = re.compile(_START + r"(?:set|begin|start)\b.*isolation", _FLAGS)
# Django's default on MySQL. A level that is set for one transaction says nothing of the next.
_SESSION_READS_COMMITTED = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"
_LONGEST_REMEMBERED = 10_000


class Statement(NamedTuple):
    writes: bool = True
    calls: frozenset[str] = frozenset()
    """Each word before a bracket, which may name a function that writes."""
    reads_tables: bool = False
    sets_isolation: bool = False
    """So that the connection may keep a snapshot."""
    begins: str | None = None
    """The savepoint that it sets."""
    undoes: str | None = None
    """The savepoint that it rolls back to. A plain ROLLBACK gives a name that none has."""


def understood(statement: object) -> Statement:
    if not isinstance(statement, str):
        return Statement(sets_isolation=True)
    is_short = len(statement) <= _LONGEST_REMEMBERED
    return (_understood if is_short else _understood.__wrapped__)(statement)


@lru_cache(maxsize=512)
def _understood(text: str) -> Statement:
    start = _VERB.match(text)
    verb, rest = (start[1].lower(), text[start.end() :]) if start else ("", text)
    is_query = verb in _QUERIES or (verb == "set" and rest.lstrip().startswith("@"))
    writes = bool(_WRITING.search(text)) if is_query else verb not in _HARMLESS
    writes = writes or bool(_SECOND_STATEMENT.search(text))
    savepoint = named[1].lower() if (named := _SAVEPOINT.match(rest)) else ""
    return Statement(
        writes,
        names_called(text) if is_query and not writes else frozenset(),
        reads_tables=is_query and bool(_FROM.search(text)),
        sets_isolation=text != _SESSION_READS_COMMITTED and bool(_ISOLATION.match(text)),
        begins=savepoint if verb in ("savepoint", "save") else None,
        undoes=savepoint if verb == "rollback" else None,
    )


def names_called(text: str) -> frozenset[str]:
    """With no schema, quotes or capitals."""
    return frozenset(map(str.lower, _CALL.findall(text)))


def is_read_committed(level: object) -> bool:
    return str(level).upper().replace("_", " ") in ("READ COMMITTED", "AUTOCOMMIT")
