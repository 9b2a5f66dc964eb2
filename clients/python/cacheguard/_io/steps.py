"""Runs the rules of a cache for threads.

Such a rule blocks for Redis. It suspends only to wait for a signal or for an `async` loader, since
either may depend on another task that needs the same thread.
"""

import asyncio
import contextlib
import contextvars
import inspect
import threading
import types
from collections.abc import Awaitable, Callable, Generator
from functools import partial
from typing import Any, NamedTuple, cast

from .base import AsyncCallbackError, T, Work

_LONGEST_WAIT = min(threading.TIMEOUT_MAX, 1e9)


class _Suspension(NamedTuple):
    """The same wait in two ways."""

    in_a_thread: Callable[[], Any]
    in_a_task: Callable[[], Awaitable[Any]]


@types.coroutine
def _suspend(suspension: _Suspension) -> Generator[_Suspension, Any, Any]:
    return (yield suspension)


def finish(work: Work[T]) -> T:
    """Runs a rule to its end."""
    try:
        suspension = work.send(None)
        while True:
            try:
                result = suspension.in_a_thread()
            except BaseException as error:
                suspension = work.throw(error)
            else:
                suspension = work.send(result)
    except StopIteration as end:
        return cast("T", end.value)
    except RuntimeError as error:
        # Python wraps a loader's StopIteration, as from next(rows), when it leaves a coroutine.
        if str(error) == "coroutine raised StopIteration" and error.__cause__:
            raise error.__cause__ from None
        raise


async def finish_in_steps(work: Work[T], to_thread: Callable[..., Callable[..., Work[Any]]]) -> T:
    """Runs a rule on one thread, which is free while the rule is suspended.

    `to_thread` is like asgiref's `sync_to_async`: it hands a step's context back to the task.
    """
    stepping, is_abandoned = threading.Lock(), False

    def close_if_abandoned() -> None:
        """That gives its lock back. A step that is running does so itself, when it is done."""
        if is_abandoned and stepping.acquire(blocking=False):
            try:
                work.close()
            finally:
                stepping.release()

    @to_thread
    def step(resume: Callable[[Any], _Suspension], value: object) -> object:
        try:
            with stepping:
                return resume(value)
        except StopIteration as end:
            return end.value
        finally:
            close_if_abandoned()

    try:
        state = await step(work.send, None)
        while isinstance(state, _Suspension):
            try:
                result = await state.in_a_task()
            except Exception as error:
                state = await step(work.throw, error)
            else:
                state = await step(work.send, result)
    except (Exception, asyncio.CancelledError):
        if inspect.getcoroutinestate(work) != inspect.CORO_CLOSED:
            # The rule's thread may be busy, or may have ended with its request.
            is_abandoned, context = True, contextvars.copy_context()
            await asyncio.shield(asyncio.to_thread(context.run, close_if_abandoned))
            for variable, value in context.items():
                variable.set(value)
        raise
    return cast("T", state)


async def awaited(result: Awaitable[T]) -> T:
    """Lets a rule await something of the application's."""

    def refuse() -> None:
        raise AsyncCallbackError("Cache cannot await an async function: use AsyncCache")

    try:
        return cast("T", await _suspend(_Suspension(refuse, lambda: result)))
    finally:
        if inspect.iscoroutine(result):
            result.close()  # It has not begun if it was refused, or its task was cancelled.


class ThreadSignal:
    def __init__(self) -> None:
        self._event = threading.Event()
        self._wake_task: Callable[[], object] | None = None

    def set(self) -> None:
        self._event.set()
        if wake := self._wake_task:
            with contextlib.suppress(RuntimeError):  # Its event loop has closed.
                wake()

    def clear(self) -> None:
        self._event.clear()

    async def wait(self, timeout: float) -> bool:
        timeout = min(timeout, _LONGEST_WAIT)
        waits = partial(self._event.wait, timeout), partial(self._wait_in_a_task, timeout)
        return bool(await _suspend(_Suspension(*waits)))

    async def _wait_in_a_task(self, timeout: float) -> bool:
        woken = asyncio.Event()
        self._wake_task = partial(asyncio.get_running_loop().call_soon_threadsafe, woken.set)
        if not self._event.is_set():
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(woken.wait(), timeout)
        return self._event.is_set()
