"""After a planned failover, the old primary goes on answering until Sentinel demotes it."""

import asyncio

import pytest
import redis
import redis.asyncio

import servers
from cacheguard import AsyncCache, Cache
from servers import HOST, PATIENCE, until


@pytest.fixture(scope="module")
def ports():
    with servers.sentinel("main") as ports:
        yield ports


@pytest.mark.parametrize("is_async", [False, True], ids=["threads", "asyncio"])
def test_local_copies_go_with_a_primary_that_the_client_has_left(ports, port, key, is_async):
    def appoint(primary, row):
        with redis.Redis(HOST, primary) as server, redis.Redis(HOST, ports[0]) as sentinel:
            server.set(key, row)
            sentinel.sentinel_remove("main")
            sentinel.sentinel_monitor("main", HOST, primary, 1)

    appoint(ports[1], "old")
    loop = asyncio.new_event_loop()
    run = loop.run_until_complete if is_async else lambda result: result
    sentinel = (redis.asyncio if is_async else redis).Sentinel([(HOST, ports[0])])
    client = sentinel.master_for("main")
    kind = AsyncCache if is_async else Cache
    cache = kind(client, ttl=60, local_size=10, local_max_age=PATIENCE * 10)
    try:
        assert run(cache.fetch(key, pytest.fail)) == b"old"
        appoint(port, "new")
        assert run(client.get(key)) == b"new"  # Its first connection, for which it asks Sentinel.
        until(lambda: run(cache.fetch(key, pytest.fail)) == b"new")
    finally:
        run(cache.aclose() if is_async else cache.close())
        for each in client, *sentinel.sentinels:
            run(each.connection_pool.disconnect())
        loop.close()
