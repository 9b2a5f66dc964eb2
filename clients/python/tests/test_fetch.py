"""What is particular to Python in a plain fetch. The shared suite tests the rest."""

import contextlib
import sys

import pytest
import redis

import servers
from cacheguard import NEVER, Cache


def no_query():
    pytest.fail("the database was queried")


def test_the_ttl_and_the_loader_may_be_named(server, key):
    assert Cache(server).fetch(key=key, ttl=60, loader=lambda: b"row") == b"row"
    assert Cache(server).fetch(key, 60, loader=no_query) == b"row"


def test_a_loaders_stop_iteration_arrives_as_it_is(server, key):
    with pytest.raises(StopIteration):
        Cache(server).fetch(key, 60, lambda: next(iter([])))


def test_an_interrupted_caller_unlocks_without_a_backoff(server, key):
    with pytest.raises(SystemExit):
        Cache(server).fetch(key, 60, sys.exit)
    assert not server.exists(key)


def test_the_row_is_returned_if_the_cluster_is_gone_after_the_load(key):
    def query():
        running.close()
        return b"row"

    with contextlib.ExitStack() as running:
        [port] = running.enter_context(servers.cluster(1))
        assert Cache(redis.RedisCluster(servers.HOST, port)).fetch(key, 60, query) == b"row"


def test_a_ttl_may_be_never(server, key):
    Cache(server).fetch(key, NEVER, lambda: b"row")
    assert (server.get(key), server.ttl(key)) == (b"row", -1)


def test_a_client_that_watches_its_commands_sees_those_of_the_cache(port, key):
    seen = []

    class Traced(redis.Redis):
        def execute_command(self, *command, **options):
            seen.append(command[0])
            return super().execute_command(*command, **options)

    Cache(Traced(servers.HOST, port)).fetch(key, 60, lambda: b"row")
    assert seen == ["CACHE.FRESH", "CACHE.GETLOCK", "CACHE.SETJITTER"]
