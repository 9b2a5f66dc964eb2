"""Programs written for 0.1.0, on this module and on that of 0.1.0."""

import contextlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

import servers
from cacheguard import Cache, ShedError
from servers import HOST, PATIENCE, until


@pytest.fixture(scope="module")
def port(port_of_each_release):
    return port_of_each_release


@pytest.fixture(scope="module")
def cluster_port(release):
    with servers.cluster() as ports:
        yield ports[0]


@pytest.fixture(params=["RESP2", "RESP3", "decoding", "cluster"])
def client(request, port, cluster_port):
    with {
        "RESP2": lambda: redis.Redis(HOST, port, protocol=2),
        "RESP3": lambda: redis.Redis(HOST, port, protocol=3),
        "decoding": lambda: redis.Redis(HOST, port, decode_responses=True),
        "cluster": lambda: redis.RedisCluster(HOST, cluster_port),
    }[request.param]() as client:
        yield client


def no_query():
    pytest.fail("the database was queried")


def down():
    raise OSError("the database is down")


def node_of(client, key):
    if isinstance(client, redis.RedisCluster):
        return client.get_redis_connection(client.get_node_from_key(key))
    return client


def until_waiters(node, count):
    until(lambda: node.info("clients")["blocked_clients"] == count)


def test_a_crowd_loads_once(client, key):
    node, loads = node_of(client, key), []

    def query():
        loads.append(1)
        until_waiters(node, 1)
        return b"\xff\0row"

    cache = Cache(client, max_wait=PATIENCE)
    with ThreadPoolExecutor(50) as threads:
        rows = set(threads.map(lambda _: cache.fetch(key, 3600, query), range(50)))
    assert (rows, loads) == ({b"\xff\0row"}, [1])
    assert 3500 < client.ttl(key) <= 3960


@pytest.mark.parametrize("row", [None, b""])
def test_a_missing_row_is_not_an_empty_one(client, key, row):
    assert Cache(client).fetch(key, 60, lambda: row) == row
    assert Cache(client).fetch(key, 60, no_query) == row


def test_a_row_read_before_a_delete_is_not_stored(client, key):
    assert Cache(client).fetch(key, 60, lambda: client.delete(key) and b"old") == b"old"
    assert Cache(client).fetch(key, 60, lambda: b"new") == b"new"


def test_a_failure_unlocks_and_the_backoff_sheds(client, key):
    with pytest.raises(OSError, match="is down"):
        Cache(client).fetch(key, 60, down)
    assert client.execute_command("CACHE.GETLOCK", key)[0] in ("shed", b"shed")
    with pytest.raises(ShedError) as shed:
        Cache(client).fetch(key, 60, no_query)
    assert 500 < shed.value.retry_after <= 600


def test_a_wait_ends_at_max_wait(client, key):
    client.execute_command("CACHE.GETLOCK", key)
    with pytest.raises(ShedError):
        Cache(client, max_wait=0.02).fetch(key, 60, no_query)


def test_stale_is_served_during_a_refresh_and_after_a_failed_one(client, key):
    cache = Cache(client, stale=3600)

    def until_stale():
        until(lambda: client.execute_command("CACHE.GET", key)[0] in ("stale", b"stale"))

    def refresh():
        return cache.fetch(key, 0.001, no_query) + b", then new"

    cache.fetch(key, 0.001, lambda: b"old")
    until_stale()
    assert cache.fetch(key, 0.001, refresh) == b"old, then new"
    until_stale()
    assert cache.fetch(key, 60, down) == b"old, then new"


def test_every_argument_keeps_its_name_and_place(server, key):
    assert Cache(server, 60, 1).fetch(key, 60, lambda: b"row") == b"row"
    cache = Cache(client=server, stale=60, max_wait=1)
    assert cache.fetch(key=key, ttl=60, loader=no_query) == b"row"
    assert cache.fetch(key, 60, loader=no_query) == b"row"


@pytest.mark.parametrize(
    ("row", "stored"), [(json.dumps([1]), b"[1]"), ("é", "é".encode()), (7, b"7")]
)
def test_text_and_numbers_are_bytes_on_a_miss_as_on_a_hit(server, key, row, stored):
    assert Cache(server).fetch(key, 60, lambda: row) == stored
    assert Cache(server).fetch(key, 60, no_query) == stored


def test_a_loaders_stop_iteration_arrives_as_it_is(server, key):
    with pytest.raises(StopIteration):
        Cache(server).fetch(key, 60, lambda: next(iter([])))


def test_a_user_whose_rules_were_written_for_the_release(server, port, key):
    commands = ["+@connection", "+cache.getlock", "+cache.setjitter", "+cache.unlock"]
    server.execute_command("ACL", "SETUSER", "old", "on", ">secret", "~*", *commands)
    with redis.Redis(HOST, port, username="old", password="secret") as client:
        assert Cache(client).fetch(key, 60, lambda: b"row") == b"row"
        assert Cache(client).fetch(key, 60, no_query) == b"row"


def test_a_bad_ttl_takes_no_lock(server, key):
    with pytest.raises(ValueError, match="positive"):
        Cache(server).fetch(key, 0, no_query)
    assert not server.exists(key)


def test_an_interrupted_caller_unlocks_without_a_backoff(server, key):
    with pytest.raises(SystemExit):
        Cache(server).fetch(key, 60, sys.exit)
    assert not server.exists(key)


def test_a_failed_fill_returns_the_row_and_frees_the_lock_and_the_gate(release, key, caplog):
    gate = 'cache.gates "* concurrency=1"'
    with servers.standalone(gate) as port, redis.Redis(HOST, port) as client:
        row = Cache(client).fetch(key, 60, lambda: client.config_set("maxmemory", 1) and b"row")
        client.config_set("maxmemory", 0)
        assert Cache(client, max_wait=0).fetch(key, 60, lambda: b"again") == b"again"
    assert row == b"row"
    assert "CACHE.SETJITTER failed" in caplog.text


def test_the_row_is_returned_if_the_cluster_is_gone_after_the_load(release, key):
    def query():
        running.close()
        return b"row"

    with contextlib.ExitStack() as running:
        [port] = running.enter_context(servers.cluster(1))
        assert Cache(redis.RedisCluster(HOST, port)).fetch(key, 60, query) == b"row"
