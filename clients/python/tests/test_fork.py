"""A cache that is made and used before a fork, as under gunicorn --preload."""

import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from cacheguard import Cache, transaction
from servers import HOST, PATIENCE, until

fork = multiprocessing.get_context("fork")


@pytest.fixture(params=["standalone", "cluster"])
def local(request, port, cluster_port):
    """Gives a client, and a function that reads through a local cache."""
    is_cluster = request.param == "cluster"
    client = redis.RedisCluster(HOST, cluster_port) if is_cluster else redis.Redis(HOST, port)
    with client, Cache(client, local_size=2, local_max_age=3600) as cache:
        yield client, lambda key: cache.fetch(key, 60, lambda: None)


def test_each_process_has_its_own_copies_and_connections(local, key):
    client, get = local
    both_ready = fork.Barrier(2, timeout=PATIENCE)

    def read(side):
        both_ready.wait()
        for number in list(range(20)) * 10:
            assert get(f"{key}:{side}:{number}") == f"{side}:{number}".encode()
        assert get(key) == b"old"
        both_ready.wait()
        if side == "child":
            client.set(key, "new")
        until(lambda: get(key) == b"new")

    for name in (f"{side}:{number}" for side in ("parent", "child") for number in range(20)):
        client.set(f"{key}:{name}", name)
    client.set(key, "old")
    assert get(key) == b"old"
    child = fork.Process(target=read, args=["child"], daemon=True)
    child.start()
    read("parent")
    child.join()
    assert child.exitcode == 0


def test_a_child_waits_for_its_parents_load_and_does_not_give_its_token_back(server, key):
    forked = threading.Event()

    def query():
        assert forked.wait(PATIENCE)
        until(lambda: server.info("cache")["cache_waiters"] == 2)
        return b"row"

    def in_child():
        assert cache.fetch(key, 60, lambda: b"again") == b"row"
        cache.close()

    with Cache(server, max_wait=PATIENCE) as cache, ThreadPoolExecutor() as threads:
        calls = [threads.submit(cache.fetch, key, 60, query)]
        until(lambda: server.exists(key))
        calls.append(threads.submit(cache.fetch, key, 60, query))
        until(lambda: server.info("cache")["cache_waiters"] == 1)
        child = fork.Process(target=in_child, daemon=True)
        child.start()
        forked.set()
        child.join()
        assert (child.exitcode, [call.result() for call in calls]) == (0, [b"row"] * 2)


def test_a_program_that_never_closes_ends_and_gives_its_tokens_back(server, port, key):
    program = f"""if True:
        import sys, threading, redis
        sys.path = {sys.path!r}
        from cacheguard import Cache
        cache = Cache(redis.Redis({HOST!r}, {port}), stale=60, background_refresh=1)
        assert cache.fetch({key!r}, 60, threading.Event().wait) == b"old"
    """
    server.execute_command("CACHE.LOGICALSET", key, "old", "1h")
    server.execute_command("CACHE.INVALIDATE", key, "STALE", "1h")
    subprocess.run([sys.executable, "-c", program], check=True, timeout=PATIENCE)
    assert server.execute_command("CACHE.LOGICALGET", key)[2] is not None


def test_a_child_does_not_serve_what_its_parent_has_yet_to_invalidate(server, key):
    def in_child():
        assert cache.fetch(key, 60, lambda: b"new") == b"new"
        with transaction():
            cache.invalidate(key + "child")
        server.config_set("min-replicas-to-write", 0)
        until(lambda: not server.exists(key, key + "child"))

    server.mset({key: "old", key + "child": "old"})
    with Cache(server) as cache:
        server.config_set("min-replicas-to-write", 1)
        try:
            with transaction():
                cache.invalidate(key)
            child = fork.Process(target=in_child, daemon=True)
            child.start()
            child.join()
        finally:
            server.config_set("min-replicas-to-write", 0)
    assert child.exitcode == 0


def test_a_program_that_never_closes_sends_its_outbox_as_it_ends(server, port, key):
    program = f"""if True:
        import sys, redis
        sys.path = {sys.path!r}
        from cacheguard import Cache, transaction
        client = redis.Redis({HOST!r}, {port})
        cache = Cache(client)
        client.config_set("min-replicas-to-write", 1)
        try:
            with transaction():
                cache.invalidate({key!r})
        finally:
            client.config_set("min-replicas-to-write", 0)
    """
    server.set(key, "old")
    subprocess.run([sys.executable, "-c", program], check=True, timeout=PATIENCE)
    assert not server.exists(key)
