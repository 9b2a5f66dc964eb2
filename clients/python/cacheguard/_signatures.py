"""Reads a cached function's parameters, and the classes that they are annotated with."""

import inspect
import sys
import typing
from collections.abc import Callable
from types import SimpleNamespace, UnionType
from typing import Any


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """An annotation may name what is defined later, or only for a type checker."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def declared_classes(function: Callable[..., Any], parameter: inspect.Parameter) -> list[type]:
    """A default stands in for a missing annotation. One that cannot be resolved declares none."""
    if parameter.annotation is parameter.empty:
        return [type(parameter.default)]
    alone = SimpleNamespace(__annotations__={"it": parameter.annotation})
    try:
        names = getattr(inspect.unwrap(function), "__globals__", {})
        return _classes_in(typing.get_type_hints(alone, names)["it"])
    except Exception:
        return []


def _classes_in(hint: Any) -> list[type]:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, UnionType):
        return [kind for it in arguments for kind in _classes_in(it)]
    if origin is typing.Annotated:
        return _classes_in(arguments[0])
    if origin is typing.Literal:
        return [type(it) for it in arguments]
    for alias in ("__supertype__", "__value__"):  # Of a NewType, and of a `type` statement.
        if hasattr(hint, alias):
            return _classes_in(getattr(hint, alias))
    return [hint] if origin is None and isinstance(hint, type) else []
