"""What the tests of the follower share."""

import contextlib


def cache(server, *keys):
    for key in keys:
        server.set(key, "cached")


def left(server):
    keys = set(server.keys()) - {b"cacheguard:followers", b"products"}  # The record, and a filter.
    return {key.decode() for key in keys if server.execute_command("CACHE.VALUE", key)}


def in_a_session(database, *statements):
    with contextlib.closing(database.connect()) as connection:
        for statement in statements:
            connection.cursor().execute(statement)
