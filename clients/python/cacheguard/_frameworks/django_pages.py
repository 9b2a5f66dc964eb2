"""Has one request render a cold page for Django's cache middleware, while the others wait.

The middleware reads a URL's list of Vary headers and then the page, and later sets both. Those
keys stay plain. The request that renders holds a key beside the one that it missed.
"""

import asyncio
import contextlib
import re
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

from django.core.signals import request_finished
from django.middleware.cache import FetchFromCacheMiddleware, UpdateCacheMiddleware

from .._io.base import REDIS_ERRORS
from .patching import Hook, around

PREFIX = "views.decorators.cache.cache_"
_PAGE = re.compile(r"cache_page(\..*)\.(?:GET|HEAD)(\.[0-9a-f]{32})\.[0-9a-f]{32}")
_RENDERING, _PASS = b"rendering", b"pass"
_PASS_MS = 30_000


@dataclass
class _Render:
    call: Callable[..., Any]
    lock: str
    until: float
    is_stored: bool = False


class _Thread(threading.local):
    """Under ASGI too, a request's sync code has one thread, but not one context."""

    render: _Render | None = None


_thread = _Thread()


def wait_or_render(
    key: str, name_of: Callable[[str], str], call: Callable[..., Any], max_wait: float
) -> Any:
    """Follows a miss. Returns what another request has stored, or None if this one must render."""
    began = time.monotonic()
    is_rendering = _thread.render and began < _thread.render.until
    if is_rendering or not max_wait or not _is_the_middleware() or _is_in_event_loop():
        return None
    lock, headers = name_of(f"{key}.lock"), _PAGE.sub(r"cache_header\1\2", key)
    hold = min(max_wait, 60)
    while True:
        # A URL's first render stores its headers just before its page.
        holder = call("GET", name_of(f"{headers}.lock")) if headers != key else None
        if holder != _RENDERING:
            is_ours = call("SET", lock, _RENDERING, "NX", "PX", int(hold * 1000) + 1)
            holder = None if is_ours else call("GET", lock) or _RENDERING
        data = call("CACHE.VALUE", name_of(key))
        if data is not None:
            if holder is None:
                call("DEL", lock)
            return data
        waited = time.monotonic() - began
        if holder != _RENDERING or waited >= max_wait:
            _thread.render = _Render(call, lock, began + waited + hold)
            return None
        time.sleep(min(0.005 + waited / 4, 0.25))


def note_stored(key: str) -> None:
    if _thread.render and _PAGE.search(key):
        _thread.render.is_stored = True


def _is_the_middleware() -> bool:
    """An application also reads these keys, to purge a page, and then renders nothing."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") != FetchFromCacheMiddleware.__module__:
        frame = frame.f_back
    return frame is not None and frame.f_code.co_name == "process_request"


def _is_in_event_loop() -> bool:
    """`cache_page` on an async view blocks the loop, which the render would need."""
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


def _release(**_: object) -> None:
    """Requests for a page that was not stored, such as an error, then render side by side."""
    render, _thread.render = _thread.render, None
    with contextlib.suppress(*REDIS_ERRORS):  # The lock runs out by itself.
        if render and render.is_stored:
            render.call("DEL", render.lock)
        elif render:
            render.call("SET", render.lock, _PASS, "PX", _PASS_MS)


@around(UpdateCacheMiddleware, "process_response")
def _respond(respond: Hook, *args: Any, **kwargs: Any) -> Any:
    """The end of the request would be too late for a response that streams."""
    try:
        return respond(*args, **kwargs)
    finally:
        _release()


request_finished.connect(_release)
