"""Reads a cached function's parameters, and the classes that they are annotated with."""

import contextlib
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


def declared_classes(function: Callable[..., Any], path: str) -> list[type]:
    """Of a parameter or its attribute, as in `user.id`. A default stands in for an annotation."""
    name, *attributes = path.split(".")
    if not (parameter := signature_of(function).parameters.get(name)):
        return []
    if parameter.annotation is parameter.empty:
        classes = [type(parameter.default)]
    else:
        names = getattr(inspect.unwrap(function), "__globals__", {})
        classes = _resolved(parameter.annotation, names)
    for attribute in attributes:
        classes = [kind for it in classes for kind in _of_attribute(it, attribute)]
    return classes


def _of_attribute(owner: type, name: str) -> list[type]:
    with contextlib.suppress(Exception):
        for base in owner.__mro__:
            if name in (annotations := inspect.get_annotations(base)):
                return _resolved(annotations[name], vars(sys.modules[base.__module__]))
    return []


def _resolved(annotation: object, names: dict[str, Any]) -> list[type]:
    """An annotation that cannot be resolved declares no class."""
    alone = SimpleNamespace(__annotations__={"it": annotation})
    try:
        return _classes_in(typing.get_type_hints(alone, names)["it"])
    except Exception:
        return []


def _classes_in(hint: Any) -> list[type]:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, UnionType):
        return [kind for it in arguments for kind in _classes_in(it)]
    if origin is typing.Annotated or getattr(origin, "__name__", "") == "Mapped":  # SQLAlchemy's.
        return _classes_in(arguments[0])
    if origin is typing.Literal:
        return [type(it) for it in arguments]
    for alias in ("__supertype__", "__value__"):  # Of a NewType, and of a `type` statement.
        if hasattr(hint, alias):
            return _classes_in(getattr(hint, alias))
    return [hint] if origin is None and isinstance(hint, type) else []
