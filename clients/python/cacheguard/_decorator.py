"""Works out a cached function's key, tags and guard item from its arguments."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from .events import Key
from .options import Duration, Policy, Settings

Filler = Callable[[tuple[Any, ...], dict[str, Any]], Key]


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

    def key(self, *args: Any, **kwargs: Any) -> Key:
        return self.key_of(args, kwargs)

    def for_a_miss(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Policy, Callable[[], Any]]:
        policy = self.policy
        if self._tags:
            policy = policy.changed({"tags": [fill(args, kwargs) for fill in self._tags]})
        if self._item and policy.guard:
            policy = policy.changed({"guard": replace(policy.guard, item=self._item(args, kwargs))})
        return policy, partial(self._function, *args, **kwargs)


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
