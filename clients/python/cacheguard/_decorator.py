"""Works out a cached function's key, tags and guard item from its arguments."""

import inspect
import re
import string
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID

from ._keys import Field, TakenKeyError
from ._rules.nesting import taint
from ._signatures import declared_classes, signature_of
from .events import Key
from .loaders import Loaded, Uncached
from .options import Duration, Policy, Settings

Arguments = Mapping[str, Any]

_FORMATTER = string.Formatter()
_PRINTERS = ("__format__", "__str__", "__repr__")


class Recipe:
    def __init__(
        self,
        function: Callable[..., Any],
        key: str | Callable[..., Key],
        ttl: Duration | None,
        ignore: Iterable[str],
        options: Mapping[str, Any],
        settings: Settings,
    ) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{function.__qualname__} is a generator: return a list instead")
        self._function = function
        self._signature = signature_of(function)
        parameters = self._signature.parameters
        self._names = list(parameters)
        self._defaults = {
            n: it.default for n, it in parameters.items() if it.default is not it.empty
        }
        variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        self._is_variadic = any(it.kind in variadic for it in parameters.values())
        self.policy = policy = settings.policy_for(ttl, options)

        self._key = _Template(key, self._names) if isinstance(key, str) else key
        self._usual_size = -1
        """How many positional arguments make a call whose key needs no names."""
        if isinstance(self._key, _Template):
            declared = partial(declared_classes, function)
            self._key.check_as_key({ignore} if isinstance(ignore, str) else set(ignore), declared)
            if self._key.by_position and not self._is_variadic:
                self._usual_size = len(self._names)
        tags = policy.tags if "tags" in options else ()
        self._tags = [_Template(it, self._names) if isinstance(it, str) else it for it in tags]
        item = policy.guard.item if policy.guard and "guard" in options else None
        self._item = _Template(item, self._names) if isinstance(item, str) else None

    def key_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Key | None:
        """Gives None if the key belongs to other arguments, so that the call must not be cached."""
        template = self._key
        if not isinstance(template, _Template):
            if (made := template(*args, **kwargs)) is None:
                raise TypeError("a key function must return str or bytes, not None")
            return made
        try:
            if kwargs or len(args) != self._usual_size:
                return template.key(self._bind(args, kwargs, self._signature.bind))
            key = template.start
            for position, field, after in template.by_position:
                key += field.text(args[position]) + after
        except TakenKeyError:
            return None
        return key

    def key(self, /, *args: Any, **kwargs: Any) -> Key:
        """The caller may leave out the arguments that the key ignores."""
        # `shop.page.invalidate(2)` passes no object, so 2 would stand in for it.
        is_method = self._names[:1] in (["self"], ["cls"])
        if is_method and args and type(args[0]) in (str, bytes, int, float, bool, UUID):
            raise TypeError(f"this is a method: give its object first, before {args[0]!r}")
        if not isinstance(self._key, _Template):
            return self._key(*args, **kwargs)
        values = self._bind(args, kwargs, self._signature.bind_partial)
        # Likewise `page.invalidate(2)` for `page(session, number=1)`.
        if missing := [it for it in self._names if it not in values and (args or it in self._key)]:
            raise TypeError(f"missing a required argument: {missing[0]!r}")
        return self._key.key(values, is_for_a_read=False)

    def for_a_miss(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Policy, Callable[[], Any]]:
        """Tags and items are written as they print, since the application names them by hand."""
        policy = self.policy
        if self._tags or policy.guard:
            values = self._bind(args, kwargs, self._signature.bind)
            if self._tags:
                tags = [it if isinstance(it, bytes) else it.printed(values) for it in self._tags]
                policy = policy.changed({"tags": tags})
            if policy.guard and isinstance(self._key, _Template) and not self._item:
                item = policy.guard.item_for(self._key.printed(values))
                policy = policy.changed({"guard": replace(policy.guard, item=item)})
            elif policy.guard and self._item:
                item = self._item.printed(values)
                policy = policy.changed({"guard": replace(policy.guard, item=item)})
        return policy, partial(self._function, *args, **kwargs)

    def _bind(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        bind: Callable[..., inspect.BoundArguments],
    ) -> Arguments:
        """`Signature.bind` is too slow for every hit, so it serves only the unusual calls."""
        names = self._names
        if not self._is_variadic and len(args) + len(kwargs) <= len(names):
            values = dict(zip(names, args))  # noqa: B905 (the keyword costs more than the rest)
            if len(args) == len(names):
                return values
            values = {**self._defaults, **values, **kwargs}
            if values.keys() == self._signature.parameters.keys():
                return values
        bound = bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.arguments


class _Template:
    """A format string whose fields begin with a function's parameters."""

    def __init__(self, text: str, parameters: list[str]) -> None:
        self._text = text
        self._parameters = parameters
        self._literals = [""]
        self._slots: list[tuple[str, str | None, str]] = []
        for literal, path, form, conversion in _FORMATTER.parse(text):
            self._literals[-1] += literal
            if path is not None:
                self._slots.append((path, conversion, form or ""))
                self._literals.append("")
        self._named = {re.split(r"[.\[]", path)[0] for path, _, _ in self._slots}
        for name in self._named.difference(parameters):
            raise ValueError(
                f"{text!r} names {{{name}}}, which is not a parameter of the function. "
                f"For a hash tag, write {{{{{name}}}}}"
            )
        self._fields: list[tuple[str, str | None, str, Field, str]] = []
        self.start = self._literals[0]
        self.by_position: list[tuple[int, Field, str]] = []
        """The key's fields, if each is a bare parameter."""

    def __contains__(self, parameter: str) -> bool:
        return parameter in self._named

    def check_as_key(self, ignored: set[str], declared: Callable[[str], list[type]]) -> None:
        for name in ignored.difference(self._parameters):
            raise ValueError(f"ignore names {name!r}, which is not a parameter of the function")
        if left_out := [it for it in self._parameters if it not in self._named | ignored]:
            raise ValueError(
                f"{self._text!r} leaves out {', '.join(left_out)}, so calls that differ in that "
                f"would share a result. Put it in the key or, if it cannot change the result, "
                f"write ignore={[*sorted(ignored), *left_out]}"
            )
        for slot, after in zip(self._slots, self._literals[1:], strict=True):
            is_last = len(self._fields) == len(self._slots) - 1
            separator = "" if is_last else self._separator(slot[0], after)
            field = Field(slot[0], separator, declared(slot[0]))
            self._fields.append((*slot, field, after))
        names = self._parameters
        if all(
            path in names and not (conversion or form) for path, conversion, form in self._slots
        ):
            self.by_position = [(names.index(it[0]), *it[3:]) for it in self._fields]

    def key(self, values: Arguments, is_for_a_read: bool = True) -> str:
        key = self.start
        for path, conversion, form, field, after in self._fields:
            value = values[path] if path in values else _FORMATTER.get_field(path, (), values)[0]
            if conversion or form:
                _refuse_an_address(path, value)
                value = _FORMATTER.convert_field(value, conversion)
                key += field.verbatim(format(value, form.format_map(values))) + after
            else:
                key += field.text(value, is_for_a_read) + after
        return key

    def printed(self, values: Arguments) -> str:
        for path, _, _ in self._slots:
            _refuse_an_address(path, _FORMATTER.get_field(path, (), values)[0])
        return self._text.format_map(values)

    def _separator(self, path: str, literal: str) -> str:
        """The character that a field must not hold, or none if all fields escape one there."""
        if re.search("[:{}]", literal):
            return ""
        if usable := re.search("[^%0-9A-F]", literal):
            return usable[0]
        raise ValueError(
            f"{self._text!r} does not show where {{{path}}} ends: put a colon after it"
        )


def bare(result: Any) -> Any:
    """What its caller gets of a loader's result, where no cache has come between them."""
    if isinstance(result, Uncached):
        taint()
    return result.value if isinstance(result, Loaded | Uncached) else result


def _refuse_an_address(path: str, value: object) -> None:
    """Python reuses an address, so a name made from one would stand for another object too."""
    kind = type(value)
    if all(getattr(kind, name) is getattr(object, name) for name in _PRINTERS):
        raise TypeError(
            f"{{{path}}} is a {kind.__name__}, which prints as its address in memory. "
            f"Name what identifies it, such as {{{path}.id}}"
        )
