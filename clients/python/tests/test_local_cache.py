"""The LocalCache of 0.1.0, with its import line, on this module and on that of 0.1.0."""

from contextlib import closing

import pytest
import redis

from cacheguard import Cache
from local_cache import LocalCache
from servers import HOST, until


@pytest.fixture(scope="module")
def port(port_of_each_release):
    return port_of_each_release


@pytest.fixture
def local(port):
    with closing(LocalCache(size=2, max_age=3600, host=HOST, port=port, client_name="local")) as it:
        yield it


def nothing():
    return b"nothing fresh"


def reads(server):
    stats = server.info("commandstats")
    return {name.lower(): stat for name, stat in stats.items()}["cmdstat_cache.get"]["calls"]


@pytest.mark.parametrize("row", [b"row", None])
def test_repeated_reads_stay_in_the_process(local, server, key, row):
    def get():
        return local.get(key, lambda: Cache(server).fetch(key, 3600, lambda: row))

    def stays_local():
        before = reads(server)
        return [get() for _ in range(100)] == [row] * 100 and reads(server) == before

    assert get() == row
    until(stays_local)


@pytest.mark.parametrize(
    ("change", "then"),
    [
        ("SET {} new", b"new"),
        ("CACHE.SETJITTER {} new 1h", b"new"),
        ("CACHE.LOGICALSET {} new 1h", b"new"),
        ("CACHE.SETNULL {}", None),
        ("CACHE.INVALIDATE {}", nothing()),
        ("CACHE.INVALIDATE {} STALE 1h", nothing()),
        ("FLUSHALL", nothing()),
    ],
)
def test_a_change_reaches_the_local_copy(local, server, key, change, then):
    server.execute_command("CACHE.LOGICALSET", key, "old", "1h")
    assert local.get(key, nothing) == b"old"
    server.execute_command(*change.format(key).split())
    until(lambda: local.get(key, nothing) == then)


def test_a_logical_expiry_ends_the_local_copy_without_a_message(local, server, key):
    def copied():
        server.execute_command("CACHE.LOGICALSET", key, "row", "300ms")
        return local.get(key, nothing) == b"row"

    until(copied)
    until(lambda: server.execute_command("CACHE.GET", key)[0] == b"stale")
    until(lambda: local.get(key, nothing) == nothing())


def test_the_least_recently_used_copy_makes_room(local, server, key):
    server.mset({key + name: name for name in "abc"})
    for name in "abac":
        local.get(key + name, nothing)
    before = reads(server)
    assert (local.get(key + "a", nothing), reads(server)) == (b"a", before)
    assert (local.get(key + "b", nothing), reads(server)) == (b"b", before + 1)


@pytest.mark.parametrize("kind", ["normal", "pubsub"])
def test_a_lost_connection_drops_every_copy(local, server, key, kind):
    server.set(key, "old")
    assert local.get(key, nothing) == b"old"
    for client in server.client_list(kind):
        if client["name"] == "local":
            server.client_kill_filter(client["id"])
    server.set(key, "new")
    with pytest.raises(redis.ConnectionError):
        until(lambda: local.get(key, nothing) != b"old")
    assert local.get(key, nothing) == b"new"
