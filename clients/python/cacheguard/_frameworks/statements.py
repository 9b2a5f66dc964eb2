"""Tells from its text what a statement may do. A doubt costs only the sharing of a load."""

import re
from functools import lru_cache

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
# A function that is all of the query, or its table, may write, unless it is the database's own.
_CALL = re.compile(
    rf"""(?:\A{_START}select(?!.*\bfrom\b)|\bfrom)\s+
    (?!pg_|current_|generate_|json|(?:set_config|get_lock|now|version|sleep|unnest|cast|lateral)\b)
    [\w."]+\s*\(""",
    _FLAGS | re.VERBOSE,
)
_ISOLATION = re.compile(_START + r"(?:set|begin|start)\b.*isolation", _FLAGS)
_LONGEST_REMEMBERED = 10_000


def may_write(statement: object) -> bool:
    if not isinstance(statement, str):
        return True
    is_short = len(statement) <= _LONGEST_REMEMBERED
    return (_may_write if is_short else _may_write.__wrapped__)(statement)


@lru_cache(maxsize=512)
def _may_write(statement: str) -> bool:
    start = _VERB.match(statement)
    verb = start[1].lower() if start else ""
    if verb in _QUERIES and (_WRITING.search(statement) or _CALL.search(statement)):
        return True
    return verb not in _QUERIES | _HARMLESS or bool(_SECOND_STATEMENT.search(statement))


def may_set_isolation(statement: object) -> bool:
    return not isinstance(statement, str) or bool(_ISOLATION.match(statement))


def is_read_committed(level: object) -> bool:
    return str(level).upper().replace("_", " ") in ("READ COMMITTED", "AUTOCOMMIT")
