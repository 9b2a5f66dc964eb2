"""Which tables a statement in the binary log may have changed. In doubt, it has."""

import re

# The text of /*!50100 ... */ is run, so only its opening is passed over.
_GAP = r"(?:\s|/\*M?!\d*|\*/|/\*(?!M?!)(?:[^*]|\*(?!/))*\*/|(?:--|#)[^\n]*\n)"
_NAME = r"""(`(?:[^`]|``)+`|"(?:[^"]|"")+"|[\w$]+)"""
_FLAGS = re.IGNORECASE | re.DOTALL
_LEADING = re.compile(rf"{_GAP}*(?:SET STATEMENT [\w\s=,.]+? FOR\s{_GAP}*)?", _FLAGS)
_HARMLESS = re.compile(
    r"""(?:begin|commit|rollback|savepoint|release|xa|grant|revoke|flush|optimize
    |analyze\s+tables?  # MariaDB's ANALYZE UPDATE runs the update.
    |set\s+(?:password|default\s+role)
    |(?:create|alter|drop|rename)\s+(?:or\s+replace\s+)?(?:(?:unique|fulltext|spatial)\s+)?
      (?:index|user|role|view|trigger|procedure|function|event|algorithm|definer|temporary)
    # Heartbeats of hosted servers.
    |(?:insert\s+into|replace\s+into|update|delete\s+from)\s+`?mysql`?(?=\.))\b""",
    _FLAGS | re.VERBOSE,
)
_DEFINITION = re.compile(r"(?:create|alter|drop|rename|truncate|repair)\b", _FLAGS)
_OF_A_SCHEMA = re.compile(
    rf"(?:drop|create{_GAP}+or{_GAP}+replace){_GAP}+(?:database|schema)\b", _FLAGS
)
_FROM_A_QUERY = re.compile(
    r"create\s+(?:or\s+replace\s+)?(?:temporary\s+)?table\b.*\bselect\b", _FLAGS
)
# These two stay within a line, since the one before may end in a comment.
_QUALIFIER = re.compile(rf"{_NAME}\. *[`\"]?\Z")
_ONLY_READ = re.compile(r"\b(?:references|like) +(?:[\w$`\"]+\.)?[`\"]?\Z", _FLAGS)


class Statement:
    def __init__(self, text: str, default_schema: str) -> None:
        self._text = _LEADING.sub("", text, count=1)
        self._default_schema = default_schema.lower()
        self.verb = re.split(r"\W", self._text[:20])[0].upper()  # The rest may hold secrets.

    def may_change(self, schema: str, table: str) -> bool:
        text, schema = self._text, schema.lower()
        if _FROM_A_QUERY.match(text):
            return True  # The query can call a function that writes.
        if _HARMLESS.match(text):
            return False
        if not _DEFINITION.match(text):
            return True  # It can reach any table, through a view, a trigger or a function.
        if not (schema + table).isascii() and not text.isascii():
            return True  # It is in its client's character set.
        if _OF_A_SCHEMA.match(text):
            return bool(_mentions(text, schema))
        for at in _mentions(text, table):
            before = text[max(0, at - 200) : at]
            if _ONLY_READ.search(before):
                continue
            if qualifier := _QUALIFIER.search(before):
                if unquote(qualifier[1]).lower() == schema:
                    return True
            elif self._default_schema == schema or _mentions(text, schema):
                return True
        return False


def _mentions(text: str, name: str) -> list[int]:
    spelled = re.sub('([`"])', r"\1+", re.escape(name))
    return [it.start() for it in re.finditer(rf"(?<![\w$]){spelled}(?![\w$])", text, _FLAGS)]


def unquote(name: str) -> str:
    return name[1:-1].replace(name[0] * 2, name[0]) if name[0] in '`"' else name
