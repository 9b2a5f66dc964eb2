"""The backend beside Django's own, and inside transactions on PostgreSQL."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import django
import pytest
from asgiref.testing import ApplicationCommunicator
from django.conf import settings
from django.core.cache import caches
from django.core.handlers.asgi import ASGIHandler
from django.db import DatabaseError, OperationalError, connections, models, transaction
from django.http import Http404, HttpResponse, StreamingHttpResponse
from django.test import Client, RequestFactory, TestCase
from django.urls import path
from django.utils.cache import get_cache_key
from django.views.decorators.cache import cache_page
from redis import ResponseError

import cacheguard.django
from cacheguard import Guard, Loaded
from cacheguard.django import cached
from servers import HOST, PATIENCE, until

urlpatterns = []

VALUES = [7, -(2**62), True, None, "7", b"\xff", {"name": "Lamp"}, 1.5]
BLOCKING = {"pool_class": "redis.BlockingConnectionPool", "max_connections": 1, "timeout": 0.001}


@pytest.fixture(scope="module", autouse=True)
def project(port, rows_server):
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "USER": "test"}
    database |= {"HOST": HOST, "PORT": rows_server.port}
    # The server chooses this level, so Django takes it for READ COMMITTED.
    snapshot = {"options": r"-c default_transaction_isolation=repeatable\ read"}
    shared = {"LOCATION": f"redis://{HOST}:{port}/3", "KEY_PREFIX": "shop", "TIMEOUT": 600}
    ours = {"BACKEND": "cacheguard.django.CacheguardCache", **shared}
    settings.configure(
        ALLOWED_HOSTS=["*"],
        ROOT_URLCONF=__name__,
        INSTALLED_APPS=[__name__],
        DATABASES={
            "default": database | {"ATOMIC_REQUESTS": True},
            "snapshot": database | {"OPTIONS": snapshot},
        },
        CACHES={
            "default": ours | {"CACHEGUARD": {"max_wait": PATIENCE}},
            "stale": ours | {"CACHEGUARD": {"stale": 600}},
            "small": ours | {"OPTIONS": {"max_connections": 1}},
            "blocking": ours | {"OPTIONS": BLOCKING},
            "memory": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"},
            "stock": {"BACKEND": "django.core.cache.backends.redis.RedisCache", **shared},
        },
    )
    django.setup()
    yield
    connections.close_all()


@pytest.fixture
def cache():
    return caches["default"]


@pytest.fixture
def ttl(key):
    stock = caches["stock"]
    return lambda: stock._cache.get_client().ttl(stock.make_key(key))


def no_query():
    pytest.fail("the database was queried")


def elsewhere(call, *arguments):
    """Runs a call as another request would, with its own connections."""

    def request():
        with contextlib.ExitStack() as ending:
            ending.callback(connections.close_all)
            return call(*arguments)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(request).result(PATIENCE)


def sql(statement, *values, using="default"):
    with connections[using].cursor() as cursor:
        cursor.execute(statement, values)
        return cursor.fetchone()[0] if cursor.description else None


@cached("{id}", ignore=["using"])
def name_of(id, using="default"):
    return sql("SELECT name FROM product WHERE id = %s", id, using=using)


def rename(id, name, using="default"):
    sql("UPDATE product SET name = %s WHERE id = %s", name, id, using=using)


def rename_and_invalidate(id):
    with transaction.atomic():
        rename(id, "new")
        name_of.invalidate(id=id)


def serve(key, view):
    urlpatterns.append(path(key, view))
    return lambda **headers: Client(raise_request_exception=False).get(f"/{key}", **headers)


def raising(error):
    def query():
        raise error

    return query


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
    async def name(id):
        return Loaded(next(names))

    async def main():
        return [await name(key), await name(key), await name.invalidate(key), await name(key)]

    assert asyncio.run(main()) == ["old", "old", True, "new"]


@pytest.mark.parametrize("commits", [True, False])
def test_locks_and_counters_are_untouched_by_the_end_of_a_transaction(cache, key, row, commits):
    lock, counter = f"{key}:lock", f"{key}:counter"
    with transaction.atomic():
        rename(key, "new")
        assert not cache.delete(key)
        cache.set(key, "session")
        assert cache.add(lock, "mine") and cache.delete(lock)
        assert elsewhere(caches["stock"].add, lock, "theirs")
        assert [cache.get_or_set(counter, 0), cache.incr(counter)] == [0, 1]
        transaction.set_rollback(not commits)
    assert cache.get_many([key, lock, counter]) == {key: "session", lock: "theirs", counter: 1}


@pytest.mark.parametrize(("using", "seen"), [("default", "new"), ("snapshot", "old")])
def test_a_load_is_cached_only_if_its_view_is_current(cache, key, row, using, seen):
    with transaction.atomic(using):
        sql("SELECT 1 FROM product", using=using)
        elsewhere(rename_and_invalidate, key)
        assert name_of(key, using) == seen
    assert cache.get(key) == ("new" if seen == "new" else None)


def test_a_level_that_is_set_by_a_statement_counts(cache, key, row):
    def request():
        with transaction.atomic():
            sql("SELECT 1 FROM product")
            name_of(key)
        with transaction.atomic():
            sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            sql("SELECT 1 FROM product")
            elsewhere(rename_and_invalidate, key)
            return name_of(key)

    assert (elsewhere(request), cache.get(key)) == ("old", None)


def test_a_transaction_that_began_before_the_import_stores_nothing(cache, key, row):
    with transaction.atomic():
        rename(key, "new")
        del connections["default"]._cacheguard
        assert name_of(key) == "new"
    assert key not in cache


def test_add_sees_an_invalidation_of_its_own_transaction(cache, key):
    cache.set(key, "old")
    with transaction.atomic():
        cache.invalidate(key)
        assert cache.add(key, "new")


def roll_back_a_savepoint(write):
    with transaction.atomic(), transaction.atomic():
        write()
        transaction.set_rollback(True)


def roll_back_the_other_database(write):
    with transaction.atomic("snapshot"), transaction.atomic():
        write()
        transaction.set_rollback(True)


def commit_after_an_error(write):
    with transaction.atomic():
        write()
        with contextlib.suppress(DatabaseError):
            sql("SELECT 1 / 0")


def lose_the_connection(write):
    with transaction.atomic():
        write()
        connections["default"].close()


def roll_back_by_hand(write):
    transaction.set_autocommit(False)
    write()
    transaction.rollback()
    transaction.set_autocommit(True)


def fail_a_request(write):
    def view(request):
        write()
        raise Http404

    assert serve(str(len(urlpatterns)), view)().status_code == 404


@pytest.mark.parametrize(
    "undo",
    [
        roll_back_a_savepoint,
        roll_back_the_other_database,
        commit_after_an_error,
        lose_the_connection,
        roll_back_by_hand,
        fail_a_request,
    ],
)
def test_a_row_that_was_never_committed_is_not_cached(cache, key, row, undo):
    seen = []
    undo(lambda: [rename(key, "unborn"), seen.append(name_of(key))])
    assert (seen, row(), name_of(key), cache.get(key)) == (["unborn"], "old", "old", "old")


def test_a_query_set_is_a_load(monkeypatch, cache, key, row):
    class Product(models.Model):
        __qualname__ = "Product"
        id = models.TextField(primary_key=True)
        name = models.TextField()

        class Meta:
            db_table = "product"

    monkeypatch.setitem(globals(), "Product", Product)  # For pickle.
    with transaction.atomic():
        rename(key, "unborn")
        names = Product.objects.filter(id=key).values_list("name", flat=True)
        assert list(cache.get_or_set(key, names)) == ["unborn"]
        transaction.set_rollback(True)
    assert key not in cache
    with pytest.raises(DatabaseError):
        cache.get_or_set(key, lambda: Product.objects.annotate(error=models.Value(1) / 0))


def test_a_load_after_a_write_is_stored_at_the_commit_before_its_hooks(cache, key, row):
    seen = []
    with transaction.atomic():
        rename(key, "new")
        transaction.on_commit(lambda: seen.append(cache.get(key)))
        seen += [name_of(key), cache.get(key)]
    assert seen == ["new", None, "new"]


def test_a_writer_gets_its_own_row_while_another_request_loads(cache, key, row):
    def load_the_old_row():
        def write_and_read():
            with transaction.atomic():
                rename(key, "mine")
                return name_of(key)

        return elsewhere(write_and_read)

    assert cache.get_or_set(key, load_the_old_row) == "mine"


def test_an_invalidation_outlasts_the_commit_of_another_database(cache, key, row):
    with transaction.atomic("snapshot"):
        with transaction.atomic():
            rename(key, "new", using="snapshot")
            cache.delete(key)
        assert elsewhere(name_of, key) == "old"
    assert name_of(key) == "new"


def test_the_change_is_open_when_the_database_commits(monkeypatch, cache, key, row):
    connection, seen = connections["default"], []
    commit = connection._commit
    assert name_of(key) == "old"
    monkeypatch.setattr(
        connection, "_commit", lambda: [commit(), seen.append(elsewhere(name_of, key))]
    )
    rename_and_invalidate(key)
    assert seen == ["new"]


@pytest.mark.parametrize(
    "invalidate",
    [
        lambda cache, keys: cache.delete_many(keys),
        lambda cache, keys: [name_of.invalidate(id=it) for it in keys],
    ],
)
def test_ten_invalidations_take_two_round_trips(cache, key, row, round_trips, invalidate):
    keys = [f"{key}-{n}" for n in range(10)]
    cache.set_many(dict.fromkeys(keys, "old"))
    with round_trips() as sent, transaction.atomic():
        rename(key, "new")
        invalidate(cache, keys)
    assert (len(sent), cache.get_many(keys)) == (2, {})


def test_the_blocks_around_a_test_case_are_no_transaction(cache, key, row):
    class Case(TestCase):
        def runTest(self):
            rename(key, "fixture")
            assert [name_of(key), cache.get(key)] == ["fixture"] * 2
            rename_and_invalidate(key)
            assert [name_of(key), cache.get(key)] == ["new"] * 2

    Case.setUpClass()
    try:
        Case().debug()
    finally:
        Case.tearDownClass()
        Case.doClassCleanups()


def test_a_cold_page_is_rendered_once(key):
    arrived, renders = [], []

    @cache_page(60)
    def page(request):
        renders.append(1)
        until(lambda: len(arrived) == 100)
        return HttpResponse("page")

    get = serve(key, transaction.non_atomic_requests(lambda it: [arrived.append(1), page(it)][1]))
    with ThreadPoolExecutor(100) as threads:
        pages = list(threads.map(lambda _: get().content, range(100)))
    assert (pages, renders) == ([b"page"] * 100, [1])


def test_a_cold_page_of_an_async_view_is_rendered_once(key):
    arrived, renders = [], []

    @cacheguard.django.cache_page(60)
    async def page(request):
        renders.append(asyncio.get_running_loop())
        await asyncio.to_thread(until, lambda: len(arrived) == 10)
        return HttpResponse("page")

    async def view(request):
        arrived.append(1)
        return await page(request)

    async def get():
        scope = {"type": "http", "method": "GET", "path": f"/{key}", "headers": []}
        request = ApplicationCommunicator(ASGIHandler(), scope)
        await request.send_input({"type": "http.request"})
        await request.receive_output(PATIENCE)
        body = (await request.receive_output(PATIENCE))["body"]
        await request.wait(PATIENCE)
        return body

    async def main():
        assert await asyncio.gather(*(get() for _ in range(10))) == [b"page"] * 10
        assert renders == [asyncio.get_running_loop()]

    serve(key, transaction.non_atomic_requests(view))
    asyncio.run(main())


@pytest.mark.parametrize(
    "respond",
    [
        raising(Http404()),
        lambda: StreamingHttpResponse(iter([])),
        lambda: HttpResponse(headers={"Cache-Control": "private"}),
    ],
)
def test_a_page_that_is_not_stored_is_rendered_side_by_side(key, respond):
    renders, together = [], threading.Barrier(3, timeout=PATIENCE / 2)

    def page(request):
        renders.append(1)
        if len(renders) > 1:
            together.wait()
        return respond()

    get = serve(key, transaction.non_atomic_requests(cache_page(60)(page)))
    responses = [get()]
    with ThreadPoolExecutor(3) as threads:
        responses += threads.map(lambda _: get(), range(3))
    assert len({it.status_code for it in responses}) == 1


def test_looking_up_a_pages_key_holds_no_request_back(cache, key):
    client = cache._cache.get_client()
    before = set(client.keys("*.lock"))
    assert get_cache_key(RequestFactory().get(f"/{key}")) is None
    assert set(client.keys("*.lock")) <= before
