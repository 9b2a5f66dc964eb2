"""Works out a cached function's key, tags and guard item from its arguments."""

import inspect
import re
import string
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID

from .events import Key
from .options import Duration, Policy, Settings

Filler = Callable[[tuple[Any, ...], dict[str, Any]], Key]

_FORMATTER = string.Formatter()
_PRINTERS = ("__format__", "__str__", "__repr__")


class Recipe:
    def __init__(
        self,
        function: Callable[..., Any],
        key: str | Callable[..., Key],
        ttl: Duration | None,
        options: Mapping[str, Any],
        settings: Settings,
    ) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{function.__qualname__} is a generator: return a list instead")
        signature = inspect.signature(function)
        self._function = function
        self.policy = policy = settings.policy_for(ttl, options)
        self.key_of: Filler = (
            _filler(key, signature)
            if isinstance(key, str)
            else lambda args, named: key(*args, **named)
        )
        tags = policy.tags if "tags" in options else ()
        self._tags = [_filler(tag, signature) for tag in tags]
        item = policy.guard.item if policy.guard and "guard" in options else None
        self._item = _filler(item, signature) if isinstance(item, str) else None
        templates = [it for it in (key, *tags, item) if isinstance(it, str)]
        self._fields = {
            field for it in templates for _, field, _, _ in _FORMATTER.parse(it) if field
        }
        self._signature = signature
        self._is_method = next(iter(signature.parameters), None) in ("self", "cls")

    def key(self, /, *args: Any, **kwargs: Any) -> Key:
        # `shop.page.invalidate(2)` passes no object, so 2 would stand in for it.
        if self._is_method and args and type(args[0]) in (str, bytes, int, float, bool, UUID):
            raise TypeError(f"this is a method: give its object first, before {args[0]!r}")
        return self.key_of(args, kwargs)

    def for_a_miss(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Policy, Callable[[], Any]]:
        if self._fields:
            self._refuse_addresses(args, kwargs)
        policy = self.policy
        if self._tags:
            policy = policy.changed({"tags": [fill(args, kwargs) for fill in self._tags]})
        if self._item and policy.guard:
            policy = policy.changed({"guard": replace(policy.guard, item=self._item(args, kwargs))})
        return policy, partial(self._function, *args, **kwargs)

    def _refuse_addresses(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Python reuses an address, so a key made from one would serve another object's value."""
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        for field in self._fields:
            kind = type(_FORMATTER.get_field(field, (), bound.arguments)[0])
            if all(getattr(kind, name) is getattr(object, name) for name in _PRINTERS):
                raise TypeError(
                    f"{{{field}}} is a {kind.__name__}, which prints as its address in memory. "
                    f"Name what identifies it, such as {{{field}.id}}"
                )


def _filler(template: Key, signature: inspect.Signature) -> Filler:
    """`Signature.bind` is too slow for every hit, so it serves only the unusual calls."""
    if isinstance(template, bytes):
        return lambda *_: template
    names = list(signature.parameters)
    by_position = _numbered(template, names).format
    parameters = signature.parameters.values()
    defaults = {it.name: it.default for it in parameters if it.default is not it.empty}
    is_variadic = any(it.kind in (it.VAR_POSITIONAL, it.VAR_KEYWORD) for it in parameters)
    size = -1 if is_variadic else len(names)

    def fill(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        if len(args) == size and not kwargs:
            return by_position(*args)
        values = {**defaults, **dict(zip(names, args, strict=False)), **kwargs}
        if len(values) != size:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            values = bound.arguments
        return template.format_map(values)

    return fill


def _numbered(template: str, names: list[str]) -> str:
    """Turns "product:{id}" into "product:{0}", and refuses a field that is not a parameter."""

    def number(match: re.Match[str]) -> str:
        name = match[1]
        if name is None:
            return match[0]
        if name not in names:
            raise ValueError(
                f"{template!r} names {{{name}}}, which is not a parameter of the function. "
                f"For a hash tag, write {{{{{name}}}}}"
            )
        return f"{{{names.index(name)}"

    return re.sub(r"\{\{|\{([^.\[!:}]*)", number, template)
