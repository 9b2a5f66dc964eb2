"""FastAPI runs each `def` dependency and handler in its own copy of the request's context.

So the transactions that one of them has used are handed back to the request, for the next.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from types import ModuleType
from typing import Any

from .patching import Hook, once_imported

_adopters: dict[ContextVar[tuple[Any, ...]], Hook] = {}


def hand_back(variable: ContextVar[tuple[Any, ...]], adopt: Callable[[Any], object]) -> None:
    """`adopt` runs in the request's context, with each item that a thread left in `variable`."""
    _adopters[variable] = adopt


def _follow_into_threads(to_thread: ModuleType) -> None:
    run_sync = to_thread.run_sync

    async def run_and_hand_back(func: Hook, *args: Any, **options: Any) -> Any:
        used: list[tuple[Hook, object]] = []

        def run() -> Any:
            try:
                return func(*args)
            finally:
                for variable, adopt in _adopters.copy().items():
                    used.extend((adopt, it) for it in variable.get())

        try:
            return await run_sync(run, **options)
        finally:
            for adopt, it in used:
                adopt(it)

    vars(to_thread)["run_sync"] = wraps(run_sync)(run_and_hand_back)


once_imported("anyio.to_thread", _follow_into_threads)
