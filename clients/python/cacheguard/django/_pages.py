"""Has one request render a cold page for Django's cache middleware, while the others wait.

The middleware reads a URL's list of Vary headers and then the page, and later sets both. Those
keys stay plain. The request that renders holds a key beside the one that it missed.

Django imports a backend in the middle of its first request, when the views are already decorated.
So the request, and the decorator that it came through, are found on the stack.
"""

import asyncio
import contextlib
import re
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.core.signals import request_finished
from django.middleware.cache import FetchFromCacheMiddleware, UpdateCacheMiddleware
from django.utils import decorators

from .._frameworks.patching import Hook, around
from .._io.base import REDIS_ERRORS

PREFIX = "views.decorators.cache.cache_"
_PAGE = re.compile(r"cache_page(\..*)\.(?:GET|HEAD)(\.[0-9a-f]{32})\.[0-9a-f]{32}")
_RENDERING, _PASS = b"rendering", b"pass"
_PASS_MS = 30_000
_LONGEST_HOLD = 60


class Miss:
    """A request's wait for a key that it has missed, and then its render."""

    def __init__(
        self, key: str, name_of: Callable[[str], str], call: Callable[..., Any], max_wait: float
    ) -> None:
        headers = _PAGE.sub(r"cache_header\1\2", key)
        self._name, self._lock = name_of(key), name_of(f"{key}.lock")
        self._headers_lock = name_of(f"{headers}.lock") if headers != key else None
        self._call = call
        self._began = time.monotonic()
        self.max_wait = max_wait
        self.data: bytes | None = None
        self.is_waiting, self.is_rendering = True, False

    def poll(self) -> float:
        """Returns how long to pause. The wait ends with `data`, or with this request to render."""
        call, hold = self._call, min(self.max_wait, _LONGEST_HOLD)
        # A URL's first render stores its headers just before its page.
        holder = self._headers_lock and call("GET", self._headers_lock)
        if holder != _RENDERING:
            is_ours = call("SET", self._lock, _RENDERING, "NX", "PX", int(hold * 1000) + 1)
            holder = None if is_ours else call("GET", self._lock) or _RENDERING
        self.data = call("CACHE.FRESH", self._name)
        waited = time.monotonic() - self._began
        if self.data is None and holder == _RENDERING and waited < self.max_wait:
            return min(0.005 + waited / 4, 0.25)
        self.is_waiting = False
        if self.data is None:
            self.is_rendering, _thread.miss = True, self
        elif holder is None:
            call("DEL", self._lock)
        return 0

    def release(self) -> None:
        """Requests for a page that was not stored, such as an error, then render side by side."""
        if self.is_rendering:
            self.is_rendering = False
            with contextlib.suppress(*REDIS_ERRORS):  # The lock runs out by itself.
                if self._call("CACHE.FRESH", self._name) is not None:
                    self._call("DEL", self._lock)
                else:
                    self._call("SET", self._lock, _PASS, "PX", _PASS_MS)


class _Thread(threading.local):
    """For `request_finished`, which names no request. Under ASGI too, it has this thread."""

    miss: Miss | None = None


_thread = _Thread()


def wait_or_render(miss: Miss) -> bytes | None:
    """Returns what another request has stored, or None if this one is to go on to its view."""
    # An application also reads these keys, to purge a page, and then renders nothing.
    middleware = _calling(FetchFromCacheMiddleware.__module__, "process_request")
    if not (middleware and miss.max_wait):
        return None
    request = middleware.f_locals["request"]
    if (earlier := _miss_of(request)) and earlier.is_rendering:
        return None
    request._cacheguard_miss = miss
    if _is_in_event_loop():
        _wait_before_the_view()
    else:
        while pause := miss.poll():
            time.sleep(pause)
    return miss.data


class _WaitingView:
    """Stands between `cache_page` and an async view, the only place where a request can await."""

    def __init__(self, view: Hook, middleware: FetchFromCacheMiddleware) -> None:
        self._view = view
        self._middleware = middleware

    async def __call__(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        while (miss := _miss_of(request)) and miss.is_waiting:
            while pause := await sync_to_async(miss.poll)():
                await asyncio.sleep(pause)
            if (page := self._middleware.process_request(request)) is not None:
                return page
        return await self._view(request, *args, **kwargs)


def _wait_before_the_view() -> None:
    """Changes the view that the calling `cache_page` has closed over, for good.

    If a later Django is written otherwise, nothing is found, and each request renders.
    """
    wrapper = _calling(decorators.__name__, "_view_wrapper")
    if inner := wrapper and wrapper.f_locals.get("_pre_process_request"):
        cells = dict(zip(inner.__code__.co_freevars, inner.__closure__, strict=True))
        if cells.keys() >= {"view_func", "middleware"}:
            view, middleware = cells["view_func"], cells["middleware"].cell_contents
            is_for_pages = isinstance(middleware, FetchFromCacheMiddleware)
            if is_for_pages and iscoroutinefunction(view.cell_contents):
                view.cell_contents = _WaitingView(view.cell_contents, middleware)


def _calling(module: str, function: str) -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) != (module, function):
        frame = frame.f_back
    return frame


def _miss_of(request: object) -> Miss | None:
    return getattr(request, "_cacheguard_miss", None)


def _is_in_event_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


@around(UpdateCacheMiddleware, "process_response")
def _respond(respond: Hook, middleware: object, request: Any, response: object) -> Any:
    """The end of the request would be too late for a response that streams."""
    try:
        return respond(middleware, request, response)
    finally:
        if miss := _miss_of(request):
            request._cacheguard_miss = None
            miss.release()


def _finish(**_: object) -> None:
    miss, _thread.miss = _thread.miss, None
    if miss:
        miss.release()


request_finished.connect(_finish)
