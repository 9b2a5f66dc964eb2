"""Makes a loader of the default that `get_or_set` is given."""

import inspect
from collections.abc import Awaitable
from dataclasses import replace
from typing import Any

from asgiref.sync import async_to_sync
from django.db import connections
from django.db.models import Model, QuerySet

from ..loaders import Loaded, Uncached, current_load


def is_a_load(default: Any) -> bool:
    """A QuerySet runs its query only when it is stored, and a row may yet be rolled back."""
    return callable(default) or isinstance(default, Loaded | Uncached | QuerySet | Model)


def result_of(default: Any) -> Any:
    return default() if callable(default) else default


def run(default: Any) -> Any:
    """As `result_of`, but it also takes a coroutine, or a function that gives one."""
    result = result_of(default)
    return async_to_sync(_awaited)(result) if inspect.isawaitable(result) else result


def load_boxed(default: Any) -> Any:
    """Django caches None like any value, so values are boxed on their way through the Cache."""
    try:
        result = result_of(default)
        is_wrapped = isinstance(result, Loaded | Uncached)
        if isinstance(value := result.value if is_wrapped else result, QuerySet):
            len(value)  # Or its query would run in the codec, and its error be the codec's.
    finally:
        if current_load().in_background:
            connections.close_all()  # No request ends in this thread, so Django would not.
    return replace(result, value=(value,)) if is_wrapped else (value,)


def unboxed(box: tuple[Any] | None) -> Any:
    """There is no box if a guard says that the row does not exist."""
    return box and box[0]


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result
