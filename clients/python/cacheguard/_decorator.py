"""Works out a cached function's key, tags and guard item from its arguments."""

import inspect
import re
import string
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from .events import Key
from .options import Duration, Settings

_Kind = inspect.Parameter
_POSITIONAL = (_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD)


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
        self._function = function
        self._key = key
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters.values()
        self._positional = [it.name for it in parameters if it.kind in _POSITIONAL]
        self._defaults = {it.name: it.default for it in parameters if it.default is not it.empty}
        self._is_variadic = any(it.kind in (it.VAR_POSITIONAL, it.VAR_KEYWORD) for it in parameters)
        self._policy = policy = settings.policy_for(ttl, options)
        self._tags = [tag for tag in policy.tags if "tags" in options]
        item = policy.guard.item if policy.guard and "guard" in options else None
        self._item = item if isinstance(item, str) else None
        for template in (key, self._item, *self._tags):
            if isinstance(template, str):
                self._check(template)

    def key(self, *args: Any, **kwargs: Any) -> Key:
        if isinstance(self._key, str):
            return self._fill(self._key, args, kwargs)
        return self._key(*args, **kwargs)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Key, Any, Any]:
        """Returns the key, the policy and the loader for these arguments."""
        policy = self._policy
        if self._tags:
            tags = [
                self._fill(it, args, kwargs) if isinstance(it, str) else it for it in self._tags
            ]
            policy = policy.changed({"tags": tags})
        if self._item and policy.guard:
            guard = replace(policy.guard, item=self._fill(self._item, args, kwargs))
            policy = policy.changed({"guard": guard})
        return self.key(*args, **kwargs), policy, partial(self._function, *args, **kwargs)

    def _fill(self, template: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """`Signature.bind` is too slow for every hit, so it serves only the unusual calls."""
        if not self._is_variadic:
            values = {**self._defaults, **dict(zip(self._positional, args, strict=False)), **kwargs}
            if len(values) == len(self._signature.parameters):
                return template.format_map(values)
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return template.format_map(bound.arguments)

    def _check(self, template: str) -> None:
        for _, field, _, _ in string.Formatter().parse(template):
            if field is not None and re.split(r"[.\[]", field)[0] not in self._signature.parameters:
                raise ValueError(
                    f"{template!r} names {{{field}}}, which is not a parameter of "
                    f"{self._function.__qualname__}. For a hash tag, write {{{{{field}}}}}"
                )
