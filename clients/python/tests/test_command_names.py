"""redis-py's cluster client refuses a command whose name has two dots."""

import pytest
import redis

import servers


@pytest.fixture(params=[2, 3])
def run(request, cluster_port):
    with redis.RedisCluster(servers.HOST, cluster_port, protocol=request.param) as client:
        yield client.execute_command


def test_a_filter_in_a_cluster(run, key):
    run("CACHE.BFRESERVE", key, 0.0001, 100)
    assert run("CACHE.BFADD", key, "a")
    assert run("CACHE.BFMADD", key, "a", "b") == [0, 1]
    assert run("CACHE.BFGUARD", key)
    assert run("CACHE.BFCHECK", key, "a", "b", "c") == [1, 1, 0]
    assert run("CACHE.BFCARD", key) == 2


def test_a_queue_in_a_cluster(run, key):
    queue, counter = f"{{{key}}}queue", f"{{{key}}}likes"
    run("CACHE.WBSET", queue, counter, 41)
    assert run("CACHE.WBINCRBY", queue, counter, 1) == 42
    [[name, value, sequence]] = run("CACHE.WBCLAIM", queue, 10)
    assert (name, value) == (counter.encode(), b"42")
    assert run("CACHE.WBACK", queue, "1h", counter, sequence) == 1
