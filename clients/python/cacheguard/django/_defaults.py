"""Makes a loader of the default that `get_or_set` is given."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from asgiref.sync import async_to_sync, sync_to_async
from django.db import connections
from django.db.models import Model, QuerySet

from ..loaders import Loaded, Uncached, current_load


def is_a_load(default: Any) -> bool:
    """A QuerySet runs its query only when it is stored, and a row may yet be rolled back."""
    kinds = Loaded, Uncached, QuerySet, Model, Awaitable
    return callable(default) or isinstance(default, kinds)


def result_of(default: Any) -> Any:
    return default() if callable(default) else default


def run(default: Any) -> Any:
    """As `result_of`, but it also takes a coroutine, or a function that gives one."""
    result = result_of(default)
    return async_to_sync(_awaited)(result) if inspect.isawaitable(result) else result


def load_boxed(default: Any) -> Any:
    try:
        return _boxed(run(default))
    finally:
        if current_load().in_background:
            connections.close_all()  # No request ends in this thread, so Django would not.


def load_for_a_task(default: Any) -> Any:
    """As `load_boxed`, but it leaves a coroutine for the caller's task to await."""
    if current_load().in_background:
        return load_boxed(default)
    if inspect.iscoroutinefunction(default):
        return _awaited_and_boxed(default)
    result = result_of(default)
    return _awaited_and_boxed(lambda: result) if inspect.isawaitable(result) else _boxed(result)


def unboxed(box: tuple[Any] | None) -> Any:
    """There is no box if a guard says that the row does not exist."""
    return box and box[0]


def _boxed(result: Any) -> Any:
    """Django caches None like any value, so values are boxed on their way through the Cache."""
    is_wrapped = isinstance(result, Loaded | Uncached)
    if isinstance(value := result.value if is_wrapped else result, QuerySet):
        len(value)  # Or its query would run in the codec, and its error be the codec's.
    return replace(result, value=(value,)) if is_wrapped else (value,)


async def _awaited_and_boxed(start: Callable[[], Awaitable[Any]]) -> Any:
    return await sync_to_async(_boxed)(await start())


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result
