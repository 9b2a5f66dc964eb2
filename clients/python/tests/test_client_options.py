"""Options that only redis-py has."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import redis.asyncio

import servers
from cacheguard import AsyncCache, Cache
from servers import HOST, PATIENCE, until

OPTIONS = {
    "one connection": {"single_connection_client": True},
    "a pool that raises when full": {"max_connections": 2},
    "health checks": {"health_check_interval": 30},
    "no timeout": {"socket_timeout": None},
    "another encoding": {"encoding": "latin-1", "decode_responses": True},
    "a Unix socket": {"unix_socket_path": None},
}


@pytest.fixture(scope="module")
def addresses(tmp_path_factory):
    path = tmp_path_factory.mktemp("redis") / "socket"
    with servers.standalone(f'unixsocket "{path}"') as port:
        yield port, str(path)


@pytest.fixture
def port(addresses):
    return addresses[0]


@pytest.fixture(params=OPTIONS.values(), ids=OPTIONS)
def options(request, addresses):
    if "unix_socket_path" in request.param:
        return {"unix_socket_path": addresses[1]}
    return {"host": HOST, "port": addresses[0], **request.param}


def query_with_a_waiter(server):
    until(lambda: server.info("cache")["cache_waiters"])
    return b"\xff"


def test_threads(server, options, key):
    key += "é"
    plain = redis.Redis(**options).execute_command
    with (
        redis.Redis(**options) as client,
        Cache(client, ttl=60, max_wait=PATIENCE, local_size=10) as cache,
        ThreadPoolExecutor(20) as threads,
    ):
        token = plain("CACHE.GETLOCK", key)[2]
        calls = [threads.submit(cache.fetch, key, pytest.fail) for _ in range(20)]
        row = query_with_a_waiter(server)
        plain("CACHE.SETJITTER", key, row, 60, "TOKEN", token)
        assert {call.result() for call in calls} == {row}
        assert cache.fetch_many([key, key + "+"], lambda _: {}) == {key: row, key + "+": None}
        assert cache.fetch(key, pytest.fail) == row
        client.set(key, "new")
        until(lambda: cache.fetch(key, pytest.fail) == b"new")
        assert cache.queue(key + "queue").increment(key + "likes", seed=lambda: 1) == 2


def test_asyncio(server, options, key):
    async def main():
        async with (
            redis.asyncio.Redis(**options) as client,
            AsyncCache(client, ttl=60, max_wait=PATIENCE, local_size=10) as cache,
        ):
            token = server.execute_command("CACHE.GETLOCK", key)[2]
            calls = asyncio.gather(*(cache.fetch(key, pytest.fail) for _ in range(20)))
            row = await asyncio.to_thread(query_with_a_waiter, server)
            server.execute_command("CACHE.SETJITTER", key, row, 60, "TOKEN", token)
            assert set(await calls) == {row}
            assert await cache.fetch_many([key, "none"], lambda _: {}) == {key: row, "none": None}
            assert await cache.queue(key + "queue").increment(key + "likes", seed=lambda: 1) == 2

    asyncio.run(main())
