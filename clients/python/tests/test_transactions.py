"""Transactions as adapters drive them, and as only Python has them. The suite tests the rest."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest
import redis
import redis.asyncio

import servers
from cacheguard import AsyncCache, Cache, transaction
from cacheguard._rules.transactions import Transaction, add_source
from servers import HOST, PATIENCE, until

driven = ContextVar("driven", default=())
add_source(driven.get)


@contextlib.contextmanager
def inside(*transactions):
    token = driven.set(transactions)
    try:
        yield
    finally:
        driven.reset(token)


@pytest.fixture
def cache(server):
    with Cache(server, ttl=60) as cache:
        yield cache


def open_changes(server, key):
    return (server.execute_command("CACHE.INSPECT", key) or {}).get(b"open", 0)


def test_ten_invalidations_take_two_round_trips(port, server, key):
    sent, keys = [], [f"{key}:{number}" for number in range(10)]

    class Counted(redis.Connection):
        def send_packed_command(self, command, check_health=True):
            sent.append(b"".join(command).count(b"CACHE.INVALIDATE"))
            super().send_packed_command(command, check_health)

    server.mset(dict.fromkeys(keys, "old"))
    pool = redis.ConnectionPool(connection_class=Counted, host=HOST, port=port)
    with redis.Redis.from_pool(pool) as client, Cache(client) as cache:
        client.ping()
        sent.clear()
        with inside(writer := Transaction()):
            for it in keys:
                cache.invalidate(it)
        writer.before_commit()
        writer.before_commit()
        assert open_changes(server, keys[9]) == 1
        writer.end(committed=True)
    assert (sent, server.exists(*keys), open_changes(server, keys[9])) == ([10, 10], 0, 0)


def test_with_two_databases_a_put_is_an_invalidation(cache, server, key):
    server.set(key, "old")
    with inside(first := Transaction(), second := Transaction()):
        cache.put(key, b"never was")
    first.before_commit()
    first.end(committed=True)
    assert not server.exists(key)
    second.end(committed=False)


def test_a_savepoint_that_rolls_back_leaves_only_the_earlier_version(cache, server, key):
    with transaction():
        cache.invalidate(key, version=7)
        with contextlib.suppress(LookupError), transaction():
            cache.invalidate(key, version=8)
            raise LookupError
    assert server.execute_command("CACHE.INSPECT", key)[b"floor"] == b"7"


def test_a_tasks_block_that_outlives_its_parents_can_still_roll_back(cache, server, key):
    async def job(has_loaded, parent_has_ended):
        with contextlib.suppress(LookupError), transaction():
            cache.fetch(key, lambda: b"never was")
            has_loaded.set()
            await parent_has_ended.wait()
            with transaction():
                cache.put(f"{key}+", b"never was")
            raise LookupError

    async def main():
        has_loaded, has_ended = asyncio.Event(), asyncio.Event()
        with transaction():
            task = asyncio.create_task(job(has_loaded, has_ended))
            await has_loaded.wait()
        has_ended.set()
        await task

    server.execute_command("CACHE.INVALIDATE", "starts the history", "OPEN", "id", "1ms")
    asyncio.run(main())
    assert [server.execute_command("CACHE.VALUE", it) for it in (key, f"{key}+")] == [None, None]


def test_the_changes_of_a_transaction_that_is_dropped_are_sent(cache, server, key):
    server.set(key, "old")
    with inside(Transaction()):
        cache.put(key, b"never was")
    until(lambda: not server.exists(key))


def test_a_transaction_is_for_caches_of_both_kinds(port, cache, server, key):
    async def main():
        async with redis.asyncio.Redis(host=HOST, port=port) as client, AsyncCache(client) as tasks:
            async with transaction():
                await asyncio.to_thread(cache.put, key, b"threads")
                await tasks.put(key + "+", b"tasks", 60)
                assert not server.exists(key, key + "+")
            assert server.mget(key, key + "+") == [b"threads", b"tasks"]
            with transaction():
                await tasks.put(key, b"plain with", 60)
                assert open_changes(server, key) == 1
        assert server.get(key) == b"plain with"

    asyncio.run(main())


def test_a_task_that_outlives_its_transaction_is_outside_it(port, server, key):
    async def main():
        async with redis.asyncio.Redis(host=HOST, port=port) as client, AsyncCache(client) as cache:
            async with transaction():
                later = asyncio.create_task(cache.put(key, b"row", 60))
            await later

    asyncio.run(main())
    assert server.get(key) == b"row"


def test_waiters_that_hold_every_connection_do_not_starve_the_load(server, key):
    pool, has_lock, has_pool = threading.Semaphore(4), threading.Event(), threading.Barrier(5)

    def query():
        has_lock.set()
        has_pool.wait(PATIENCE)
        assert pool.acquire(timeout=PATIENCE)
        return b"row"

    def in_a_transaction():
        assert has_lock.wait(PATIENCE)
        with transaction(read_only=True), pool:
            has_pool.wait(PATIENCE)
            return cache.fetch(key, lambda: b"row")

    with Cache(server, ttl=60, max_wait=3600) as cache, ThreadPoolExecutor(5) as threads:
        calls = [threads.submit(cache.fetch, key, query)]
        calls += [threads.submit(in_a_transaction) for _ in range(4)]
        assert {call.result() for call in calls} == {b"row"}


def test_a_counter_is_seeded_in_a_transaction(cache, key):
    with transaction():
        assert cache.queue(key + "queue").increment(key, seed=lambda: 41) == 42


def test_the_outbox_holds_100_000_keys_and_counts_the_rest(tmp_path, caplog):
    events = []
    down = redis.Redis(unix_socket_path=str(tmp_path / "none"), retry=None)
    with Cache(down, max_retry=0, on_event=events.append) as cache:
        with pytest.raises(redis.ConnectionError):
            cache.invalidate_many(map(str, range(100_002)))
        assert [event.key for event in events if event.kind == "dropped"] == ["100000", "100001"]
        assert "the outbox is full" in caplog.text
        cache._engine().outbox.unsent.clear()  # Closing would wait for them.


def test_under_steady_writes_earlier_marks_are_forgotten(key):
    """With an AOF, a mark is safe only after 2 s, so the newest never is."""
    with (
        servers.standalone("appendonly yes") as port,
        redis.Redis(HOST, port) as client,
        Cache(client) as cache,
    ):
        cache.invalidate(key)
        [origin] = cache._engine().outbox._origins.values()
        until(lambda: cache.invalidate("hot") or (key.encode(), False) not in origin.writes)
        assert (b"hot", False) in origin.writes
        origin.writes.clear()
        cache._engine().outbox._origins.clear()  # Closing would wait for the last.
