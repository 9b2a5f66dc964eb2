"""Steps that several scenarios take."""

import itertools
import re
from collections.abc import Callable
from typing import Any

from harness.calls import Ask, Cache, Call, Caller
from harness.deployment import LOCKING_READS, Node
from servers import PATIENCE, until

KEY = "product:1"
FAILED = ["FAILED", "0", "PASS"]


def products(count: int) -> list[str]:
    return [f"product:{number}" for number in range(1, count + 1)]


def rows(keys: list[str]) -> dict[str, str]:
    return {key: f"row of {key}" for key in keys}


def found(call: Call) -> dict[str, Any]:
    """The result of a fetch_many, without the keys that have no row."""
    return {key: value for key, value in (call.result() or {}).items() if value is not None}


def is_about(left_ms: int, least: int, most: int | None = None) -> bool:
    """Whether a time to live began within these bounds, at some moment of this scenario."""
    return least - PATIENCE * 1000 <= left_ms <= (most or least)


def share_a_load(cache: Cache, server: Node, count: int, **fields: Any) -> tuple[Ask, list[Call]]:
    return share_among([cache] * count, server, **fields)


def share_among(callers: list[Caller], server: Node, **fields: Any) -> tuple[Ask, list[Call]]:
    """Has callers share one locking read, and gives the load that it wins.

    Nothing shows when a caller has joined a read, so on a slow machine one may come too late.
    """
    token = server.lock(KEY)
    calls = [caller.start("fetch", key=KEY, options={}, **fields) for caller in callers]
    cache = calls[0].cache
    server.await_reads(KEY, len(calls))
    reads = len(server.sent(*LOCKING_READS))

    def has_read_again() -> bool:
        for connection in server.connections(cache.name):
            server.call("CLIENT", "UNBLOCK", connection["id"])
        return len(server.sent(*LOCKING_READS)) >= reads + 3

    until(has_read_again)
    server.call("CACHE.UNLOCK", KEY, token)
    return cache.asked(), calls


def unlocks(server: Node, key: str = KEY) -> list[list[str]]:
    """Waits for a key's UNLOCK, and gives what follows the token in each."""
    until(lambda: server.sent("CACHE.UNLOCK", key=key))
    sent = server.sent("CACHE.UNLOCK", key=key)
    return [[re.sub("^0M?S$", "0", word.upper()) for word in c.words[3:]] for c in sent]


def fills_soon(server: Node, story: Callable[[str], object]) -> str:
    """Tells a story with one new key after another until a key is filled, and gives that key.

    A view counts as a little older than it is, so at first it reaches back to the server's flush.
    """
    keys = (f"product:{number}" for number in itertools.count(100))
    filled = []

    def fills() -> bool:
        story(key := next(keys))
        filled.append(key)
        return server.value(key) is not None

    until(fills)
    return filled[-1]
