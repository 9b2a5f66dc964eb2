"""What the tests of the follower share."""

import contextlib
import math
import time


def cache(server, *keys):
    for key in keys:
        server.set(key, "cached")


def left(server):
    keys = set(server.keys()) - {b"cacheguard:followers", b"products"}  # The record, and a filter.
    return {key.decode() for key in keys if server.execute_command("CACHE.VALUE", key)}


def fill(server, key, value, view, *tags):
    """Fills a key from a view that began at that monotonic time. Tells whether it is stored."""
    token = server.execute_command("CACHE.GETLOCK", key)[2]
    options = ["TOKEN", token, "LAG", f"{math.ceil(1000 * (time.monotonic() - view))}ms"]
    options += ["TAGS", len(tags), *tags] if tags else []
    return bool(token and server.execute_command("CACHE.SETJITTER", key, value, "1h", *options))


def in_a_session(database, *statements):
    with contextlib.closing(database.connect()) as connection:
        for statement in statements:
            connection.cursor().execute(statement)
