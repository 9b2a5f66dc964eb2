"""The backend's calls, beside those of Django's own."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.core.cache import caches
from django.db import OperationalError, transaction
from django.http import Http404
from project import elsewhere, raising
from redis import ResponseError

from cacheguard import Guard, Loaded, OwnKeyError, Uncached, current_load
from cacheguard.django import cached
from servers import PATIENCE, until

VALUES = [7, -(2**62), True, None, "7", b"\xff", {"name": "Lamp"}, 1.5]


@pytest.fixture
def ttl(key):
    stock = caches["stock"]
    return lambda: stock._cache.get_client().ttl(stock.make_key(key))


def no_query():
    pytest.fail("the database was queried")


@pytest.mark.parametrize("value", VALUES, ids=repr)
def test_each_backend_reads_what_the_other_stored(cache, key, value):
    stock = caches["stock"]
    stock.set(key, value)
    read = [cache.get(key, "no"), cache.get_or_set(key, no_query), cache.get_many([key])[key]]
    read += [cache.get_or_set(key + "+", lambda: value), stock.get(key + "+", "no")]
    assert [(type(it), it) for it in read] == [(type(value), value)] * 5


@pytest.mark.parametrize("state", ["missing", "locked", "string", "entry"])
@pytest.mark.parametrize(
    "call",
    [
        lambda cache, key: cache.get(key, "no"),
        lambda cache, key: list(cache.get_many([key, key + "+"]).values()),
        lambda cache, key: key in cache,
        lambda cache, key: cache.add(key, 1),
        lambda cache, key: cache.add(key, 1, 0),
        lambda cache, key: cache.set(key, 1),
        lambda cache, key: cache.set_many({key: 1}),
        lambda cache, key: cache.touch(key, 7200),
        lambda cache, key: cache.touch(key, None),
        lambda cache, key: cache.touch(key, 0),
        lambda cache, key: cache.incr(key, 2),
        lambda cache, key: cache.decr(key),
        lambda cache, key: cache.incr_version(key),
        lambda cache, key: [cache.delete(key), None][1],
        lambda cache, key: cache.delete_many([key]),
        lambda cache, key: cache.get_or_set(key, 1, timeout=0),
    ],
)
def test_every_call_answers_as_djangos_own_backend_does(cache, key, ttl, state, call):
    def observe(backend):
        try:
            result = call(backend, key)
        except ValueError:
            result = ValueError
        value = backend.get(key)
        return result, value, value and round(ttl() / 600)

    stock = caches["stock"]
    if state in ("string", "entry"):
        stock.set(key, 41)
    expected = observe(stock)
    stock.delete(key)
    if state == "locked":
        stock._cache.get_client().execute_command("CACHE.GETLOCK", stock.make_key(key))
    elif state != "missing":
        cache.get_or_set(key, 41, stale=1 if state == "entry" else 0)
    assert observe(cache) == expected


def test_get_or_set_keeps_djangos_timeouts(cache, key, ttl):
    cache.get_or_set(key, int, 3600)
    assert 3500 < ttl() <= 3600
    cache.delete(key)
    cache.get_or_set(key, int, None)
    assert ttl() == -1
    cache.delete(key)
    cache.get_or_set(key, int, 2**31 - 1)
    assert ttl() == -1


@pytest.mark.parametrize("alias", ["small", "blocking"])
@pytest.mark.parametrize(
    ("call", "left"),
    [
        (lambda cache, key: cache.set(key, 1), 1),
        (lambda cache, key: cache.add(key, 1), 1),
        (lambda cache, key: cache.set_many({key: 1}), 1),
        (lambda cache, key: cache.get_or_set(key, lambda: 1), 1),
        (lambda cache, key: cache.clear(), None),
    ],
)
def test_a_call_queues_when_the_pool_of_the_process_is_full(monkeypatch, key, alias, call, left):
    pool = caches[alias]._cache.get_client().connection_pool
    borrow = pool.get_connection
    taken = [borrow()]

    def give_back_after_one_refusal():
        try:
            return borrow()
        finally:
            if taken:
                pool.release(taken.pop())

    monkeypatch.setattr(pool, "get_connection", lambda *_, **__: give_back_after_one_refusal())
    call(caches[alias], key)
    assert (taken, caches[alias].get(key)) == ([], left)


def test_threads_share_one_load_though_each_has_its_own_backend(server, key):
    queries = []

    def query():
        queries.append(1)
        until(lambda: server.info("cache")["cache_waiters"] == 1)
        return ["row"]

    with ThreadPoolExecutor(30) as threads:
        rows = list(threads.map(lambda _: caches["default"].get_or_set(key, query), range(30)))
    assert (rows, queries) == ([["row"]] * 30, [1])


def test_a_row_read_before_a_delete_is_not_stored(cache, key):
    assert cache.get_or_set(key, lambda: [cache.delete(key), "old"][1]) == "old"
    assert key not in cache


@pytest.mark.parametrize(
    "invalidate",
    [
        lambda cache, key: cache.delete(key),
        lambda cache, key: cache.delete_many([key]),
        lambda cache, key: cache.clear(),
        lambda cache, key: cache.invalidate(key, stale=60),
        lambda cache, key: cache.invalidate_tag(key),
    ],
)
def test_a_row_read_between_an_invalidation_and_its_commit_does_not_stay(cache, key, invalidate):
    assert cache.get_or_set(key, Loaded("old", tags=[key])) == "old"
    assert key in cache
    with transaction.atomic():
        invalidate(cache, key)
        assert key not in cache
        elsewhere(lambda: caches["default"].get_or_set(key, Loaded("old", tags=[key])))
    assert key not in cache


def test_touching_a_tagged_key_does_not_free_it_from_its_tag(cache, key, ttl):
    cache.get_or_set(key, "old", 10, tags=[key])
    assert cache.touch(key, 5000)
    assert (cache.get(key), 4000 < ttl() <= 5000) == ("old", True)
    assert cache.touch(key, None)
    assert (cache.get(key), ttl()) == ("old", -1)
    with pytest.raises(ResponseError, match="not an integer"):
        cache.incr(key)
    assert cache.get(key) == "old"
    cache.invalidate_tag(key)
    assert not cache.touch(key)
    assert key not in cache
    cache.get_or_set(key, "new", tags=[key])
    assert cache.touch(key, 0)
    assert key not in cache


def test_a_tagged_counter_keeps_its_tag_and_its_timeout(cache, key, ttl):
    cache.get_or_set(key, 2**62, 100, tags=[key])
    assert [cache.incr(key, 3), cache.decr(key), cache.get(key)] == [2**62 + n for n in (3, 2, 2)]
    assert 0 < ttl() <= 100
    cache.invalidate_tag(key)
    with pytest.raises(ValueError, match="not found"):
        cache.incr(key)


def test_a_404_is_never_answered_with_a_stale_value(key):
    cache = caches["stale"]
    cache.get_or_set(key, lambda: "old")
    cache.invalidate(key, stale=600)
    with pytest.raises(Http404):
        cache.get_or_set(key, raising(Http404()))


def test_a_shed_call_gets_the_fallback(cache, key):
    with pytest.raises(OperationalError):
        cache.get_or_set(key, raising(OperationalError()), backoff=600)
    assert cache.get_or_set(key, no_query, fallback=lambda key, _: key) == key


def test_a_stale_value_is_only_for_get_or_set(key):
    cache = caches["stale"]
    cache.get_or_set(key, lambda: "old")
    cache.invalidate(key, stale=600)
    assert (cache.get(key), cache.get_many([key]), key in cache) == (None, {}, False)
    assert cache.get_or_set(key, raising(OperationalError())) == "old"


def test_aget_or_set_is_guarded_and_awaits_a_coroutine(cache, key):
    async def query():
        await cache.adelete(key)
        return "old"

    async def main():
        assert await cache.aget_or_set(key, query) == "old"
        assert await cache.aget_or_set(key, lambda: query()) == "old"
        assert await cache.aget_or_set(key, lambda: "new") == "new"
        assert await cache.aget(key) == "new"

    asyncio.run(main())


def test_async_loaders_run_side_by_side_and_leave_djangos_thread_free(key):
    loading, go_on = [], asyncio.Event()

    @cached(key + "{id}")
    async def double(id: int):
        loading.append(id)
        await go_on.wait()
        return await sync_to_async(lambda: id * 2)()

    async def main():
        calls = asyncio.gather(*(double(id) for id in (1, 2, 3, 1, 2, 3)))
        async with asyncio.timeout(PATIENCE):
            while await sync_to_async(len)(loading) < 3:
                pass
            go_on.set()
            return await calls

    assert (asyncio.run(main()), sorted(loading)) == ([2, 4, 6] * 2, [1, 2, 3])


@pytest.mark.parametrize("is_async", [False, True])
def test_sync_code_does_not_wait_for_an_async_loader_that_needs_its_thread(cache, key, is_async):
    get_or_set = async_to_sync(cache.aget_or_set) if is_async else cache.get_or_set

    async def query():
        return await sync_to_async(cache.get_or_set)(key + "inner", lambda: "inner")

    async def main():
        began, go_on = asyncio.Event(), asyncio.Event()

        async def slow_query():
            began.set()
            await go_on.wait()
            return await query()

        call = asyncio.create_task(cache.aget_or_set(key, slow_query))
        await began.wait()
        async with asyncio.timeout(PATIENCE / 2):
            own = await sync_to_async(lambda: get_or_set(key, lambda: "own"))()
        go_on.set()
        return own, await call

    assert asyncio.run(main()) == ("own", "inner")
    assert cache.get_many([key, key + "inner"]) == {key: "inner", key + "inner": "inner"}


@pytest.mark.parametrize("turns", range(12))
def test_a_task_that_is_cancelled_leaves_no_lock(cache, key, turns):
    async def main():
        call = asyncio.create_task(cache.aget_or_set(key, asyncio.Event().wait))
        for turn in range(turns):
            await (sync_to_async(int)() if turn % 4 == 3 else asyncio.sleep(0))
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call

    asyncio.run(main())
    until(lambda: cache._call("TYPE", cache.make_key(key)) == b"none")


def test_a_task_that_is_cancelled_does_not_wait_for_its_sync_loader(cache, key):
    began, go_on = threading.Event(), threading.Event()

    def query():
        began.set()
        return go_on.wait(PATIENCE)

    async def main():
        call = asyncio.create_task(cache.aget_or_set(key, query))
        await asyncio.to_thread(began.wait)
        call.cancel()
        await asyncio.wait([call])
        go_on.set()

    asyncio.run(main())
    assert cache.get_or_set(key, no_query) is True


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_task_that_outlives_its_requests_thread_leaves_no_lock(cache, key, is_cancelled):
    began, go_on, calls = asyncio.Event(), asyncio.Event(), []

    async def query():
        began.set()
        await go_on.wait()

    async def view():
        calls.append(asyncio.create_task(cache.aget_or_set(key, query)))
        await began.wait()

    async def main():
        await sync_to_async(async_to_sync(view))()  # As under a middleware that is not async.
        calls[0].cancel() if is_cancelled else go_on.set()
        await asyncio.wait(calls)
        assert cache._call("TYPE", cache.make_key(key)) == b"none"
        assert calls[0].cancelled() if is_cancelled else calls[0].exception()

    asyncio.run(main())


def test_a_task_that_has_timed_out_is_outside_its_load(cache, key):
    async def main():
        async def query():
            timeout.reschedule(0)
            await asyncio.Event().wait()

        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as timeout:
                await cache.aget_or_set(key, query)
        with pytest.raises(RuntimeError, match="outside a loader"):
            current_load()

    asyncio.run(main())


def test_an_async_loader_is_inside_its_load(cache, key):
    async def missing():
        raise Http404

    async def main():
        with pytest.raises(Http404):
            await cache.aget_or_set(key, missing)
        with pytest.raises(OwnKeyError):
            await cache.aget_or_set(key, lambda: cache.aget_or_set(key, no_query))
        assert await cache.aget_or_set(key, lambda: cache.aget_or_set(key + "1", Uncached(7))) == 7
        assert await cache.aget_or_set(key, lambda: 8) == 8

    asyncio.run(main())


def test_a_row_that_a_guard_rules_out_is_none(cache, key):
    cache._shared.cache.rebuild_filter(key, lambda: [1], capacity=10, error_rate=1e-9)
    assert cache.get_or_set(key, no_query, guard=Guard(key, 2)) is None


def test_delete_tells_whether_the_key_existed_whatever_its_type(cache, key):
    cache._cache.get_client().sadd(cache.make_key(key), 1)
    assert [cache.delete(key), cache.delete(key)] == [True, False]


@pytest.mark.parametrize("alias", ["default", "memory"])
def test_the_decorator_takes_coroutines_and_other_backends(key, alias):
    names = iter(["old", "new"])

    @cached("{id}", 60, cache=alias, tags=["tag:{id}"])
    async def name(id: str):
        return Loaded(next(names))

    async def main():
        return [await name(key), await name(key), await name.invalidate(key), await name(key)]

    assert asyncio.run(main()) == ["old", "old", True, "new"]


def test_the_decorator_takes_a_function_that_sync_to_async_has_made(key):
    names = iter(["old", "new"])

    @cached("{id}")
    @sync_to_async
    def name(id: str):
        return next(names)

    async def main():
        return [await name(key), await name(key), await name.invalidate(key), await name(key)]

    assert asyncio.run(main()) == ["old", "old", True, "new"]


def test_the_decorator_gives_no_call_the_result_of_one_that_prints_alike(key):
    kind_of = cached(key + "{id}")(lambda id: Loaded(type(id)))
    assert [kind_of("7"), kind_of(7), kind_of("7")] == [str, int, str]
