"""Sessions and connections on PostgreSQL, which nothing tells the cache about."""

import asyncio
import contextlib
import gc
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated

import httpx
import pytest
import redis.asyncio
from fastapi import Depends, FastAPI, HTTPException
from sqlalchemy import create_engine, event, exc, func, select, text, update
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlmodel import Field, Session, SQLModel

import databases
from cacheguard import PICKLE, TEXT, AsyncCache, Cache
from servers import HOST, PATIENCE, until

SNAPSHOT = {"isolation_level": "REPEATABLE READ"}


class Product(SQLModel, table=True):
    id: str = Field(primary_key=True)
    name: str


@pytest.fixture(scope="module")
def engine(rows_server):
    engine = create_engine(f"postgresql+psycopg2://test@{HOST}:{rows_server.port}/postgres")
    yield engine
    engine.dispose()


@pytest.fixture
def session(engine, row):
    with Session(engine) as session:
        yield session


@pytest.fixture
def cache(server):
    with Cache(server, codec=TEXT, ttl=60, max_wait=PATIENCE * 2) as cache:
        server.execute_command("CACHE.INVALIDATE", "starts the history", "OPEN", "id", "1ms")
        yield cache


@pytest.fixture
def stored(server, key):
    return lambda: (server.execute_command("CACHE.VALUE", key) or b"").decode() or None


@pytest.fixture
def name_in(cache, key):
    return lambda session: cache.fetch(key, lambda: session.get(Product, key).name)


@pytest.fixture
def rename_elsewhere(rows_server, server, key):
    def rename():
        rows_server.sql("UPDATE product SET name = 'new' WHERE id = %s", key)
        server.execute_command("CACHE.INVALIDATE", key)

    return rename


@pytest.fixture
def in_asyncio(engine, port, row, cache):
    def run(test, **options):
        async def main():
            database = create_async_engine(engine.url.set("postgresql+asyncpg"), **options)
            async with (
                redis.asyncio.Redis(host=HOST, port=port) as client,
                AsyncCache(client, codec=TEXT, ttl=60) as cache,
            ):
                try:
                    return await test(database, cache)
                finally:
                    await database.dispose()

        return asyncio.run(main())

    return run


def elsewhere(call):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call).result(PATIENCE)


def renaming(key, name):
    return update(Product).where(Product.id == key).values(name=name)


def renaming_in_a_query(key, name):
    return select(func.renamed(Product.id, name)).where(Product.id == key)


def take_a_snapshot(session, key):
    session.connection(execution_options=SNAPSHOT).execute(text("SELECT 1"))


def set_the_level(session, key):
    session.execute(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
    session.execute(text("SELECT 1"))
    session.connection().detach()  # Or the other tests would find its level in doubt.


def remember_the_row(session, key):
    return session.get(Product, key)


def remember_it_past_a_commit(session, key):
    session.expire_on_commit = False
    return session.get(Product, key), session.commit()


def remember_it_into_the_next_transaction(session, key):
    return remember_it_past_a_commit(session, key), session.execute(text("SELECT 1"))


@pytest.mark.parametrize(
    "begin",
    [
        take_a_snapshot,
        set_the_level,
        remember_the_row,
        remember_it_past_a_commit,
        remember_it_into_the_next_transaction,
    ],
)
def test_a_row_from_an_old_view_is_not_cached(
    session, key, name_in, rename_elsewhere, stored, begin
):
    _remembered = begin(session, key)
    rename_elsewhere()
    assert (name_in(session), stored()) == ("old", None)


@pytest.mark.parametrize(
    "begin",
    [
        lambda session, key: session.execute(text("SELECT 1")),
        lambda session, key: (session.get(Product, key), session.commit()),
        lambda session, key: session.execute(select(func.count(func.lower(Product.id)))),
    ],
    ids=["read committed", "expired", "functions that only read"],
)
def test_a_session_that_remembers_nothing_fills(
    session, key, name_in, rename_elsewhere, stored, begin
):
    _remembered = begin(session, key)
    rename_elsewhere()
    assert (name_in(session), stored()) == ("new", "new")


@pytest.mark.parametrize(
    "write",
    [
        lambda session, key: setattr(session.get(Product, key), "name", "mine"),
        lambda session, key: session.execute(renaming(key, "mine")),
        lambda session, key: session.connection().exec_driver_sql(
            f"WITH it AS (UPDATE product SET name = 'mine' WHERE id = '{key}') SELECT 1"
        ),
        lambda session, key: session.execute(renaming_in_a_query(key, "mine")),
    ],
    ids=["unflushed", "statement", "driver", "function"],
)
@pytest.mark.parametrize(("end", "left"), [("commit", "mine"), ("rollback", None), ("close", None)])
def test_a_writers_load_is_stored_only_by_its_commit(
    session, key, name_in, stored, write, end, left
):
    write(session, key)
    assert (name_in(session), stored()) == ("mine", None)
    getattr(session, end)()
    assert stored() == left


@pytest.mark.parametrize(("end", "left"), [("commit", "mine"), ("rollback", None)])
@pytest.mark.parametrize("store", ["put", "fetch"])
def test_savepoints_are_honoured(session, cache, key, name_in, stored, store, end, left):
    savepoint = session.begin_nested()
    session.execute(renaming(key, "mine"))
    cache.put(key, "mine") if store == "put" else name_in(session)
    getattr(savepoint, end)()
    assert stored() is None
    session.commit()
    assert stored() == left


def test_a_stored_function_of_mysql_is_a_write(cache, key, stored):
    with databases.running(databases.MYSQL) as mysql:
        mysql.sql("CREATE TABLE product (name text) SELECT 'old' AS name")
        mysql.sql(
            "CREATE FUNCTION Renamed(it text) RETURNS int DETERMINISTIC "
            "BEGIN UPDATE product SET name = it; RETURN 1; END"
        )
        engine = create_engine(f"mysql+pymysql://root@{HOST}:{mysql.port}/test")
        for query, left in [("renamed('unborn')", None), ("lower('A')", "old")]:
            with engine.connect() as connection:
                connection.execute(text(f"SELECT {query} FROM (SELECT 1) AS one"))
                cache.fetch(key, lambda: connection.scalar(text("SELECT name FROM product")))
            assert stored() == left
        with engine.connect() as connection:
            connection.execute(text("SELECT 1 UNION SELECT 2 UNION SELECT 3"))
            assert connection.scalar(text("SELECT FOUND_ROWS()")) == 3
        engine.dispose()


def test_an_async_session_asks_which_functions_write(in_asyncio, key, stored):
    async def test(database, cache):
        for query, left in [(renaming_in_a_query(key, "unborn"), None), (select(func.pi()), "old")]:
            async with AsyncSession(database) as session:
                await session.execute(query.add_columns(func.abs(1)))
                name = select(Product.name).where(Product.id == key)
                await cache.fetch(key, partial(session.scalar, name))
            assert stored() == left

    in_asyncio(test)


def test_a_user_who_may_not_read_the_catalog_keeps_its_transaction(
    rows_server, engine, key, row, name_in, stored
):
    rows_server.sql("CREATE ROLE clerk; GRANT ALL ON product TO clerk")
    rows_server.sql("REVOKE SELECT ON pg_proc FROM PUBLIC")
    with Session(engine) as session:
        session.execute(text("SET LOCAL ROLE clerk"))
        session.execute(select(func.initcap("a")))
        assert (name_in(session), stored()) == ("old", None)


def test_a_commit_that_postgresql_turns_into_a_rollback_stores_nothing(
    session, key, name_in, stored, row
):
    session.execute(renaming(key, "unborn"))
    name_in(session)
    with contextlib.suppress(exc.DataError):
        session.execute(text("SELECT 1 / 0"))
    session.commit()
    assert (row(), stored()) == ("old", None)


def test_what_follows_a_commit_does_not_wait_for_the_session_to_close(
    session, cache, key, name_in, stored
):
    assert name_in(session) == "old"
    product = session.get(Product, key)
    product.name = "new"
    session.commit()
    session.refresh(product)
    cache.put(key, product.name)
    assert stored() is None
    session.close()
    assert stored() == "new"


def test_a_listener_of_the_last_flush_opens_its_change_before_the_commit(
    session, cache, key, name_in, stored
):
    seen = [name_in(session)]
    event.listen(session, "after_flush", lambda *_: cache.invalidate(key))
    event.listen(session, "after_commit", lambda _: seen.append(stored()))
    session.get(Product, key).name = "new"
    session.commit()
    assert seen == ["old", None]


def test_ten_invalidations_take_two_round_trips(session, server, cache, key, round_trips):
    keys = [f"{key}:{n}" for n in range(10)]
    cache.put_many(dict.fromkeys(keys, "old"))
    with round_trips() as sent:
        session.get(Product, key).name = "new"
        for it in keys:
            cache.invalidate(it)
        session.commit()
    assert (len(sent), server.exists(*keys)) == (2, 0)


@pytest.mark.parametrize("owner", ["session", "connection"])
@pytest.mark.parametrize(("change", "end"), [("invalidate", "commit"), ("put", "rollback")])
def test_a_change_just_before_the_first_write_ends_with_its_transaction(
    engine, cache, key, row, stored, owner, change, end
):
    with Session(engine) if owner == "session" else engine.connect() as it:
        if owner == "connection":
            it.execute(text("SELECT 1"))
        if change == "put":
            cache.put(key, "unborn")
        else:
            cache.invalidate(key)
            elsewhere(lambda: cache.fetch(key, row))
        assert stored()
        it.execute(renaming(key, "new"))
        getattr(it, end)()
        assert stored() is None


def test_a_put_after_a_commit_outlives_the_next_transaction(session, cache, key, stored):
    session.execute(renaming(key, "new"))
    session.commit()
    cache.put(key, "new")
    session.execute(renaming("another", "new"))
    session.commit()
    assert stored() == "new"


def test_both_of_two_sessions_are_found_after_their_use_in_a_thread(
    engine, cache, key, row, stored
):
    with Session(engine) as primary, Session(engine):
        elsewhere(lambda: primary.execute(renaming(key, "unborn")))
        cache.put(key, "unborn")
    assert stored() is None


def test_a_session_that_is_dropped_closes_its_changes(engine, cache, key, row, stored):
    session = Session(engine)
    session.execute(text("SELECT 1"))
    cache.invalidate(key)
    del session
    gc.collect()
    until(lambda: elsewhere(lambda: cache.fetch(key, row)) and stored())


@pytest.mark.parametrize(("end", "left"), [("commit", "mine"), ("rollback", None), ("close", None)])
@pytest.mark.parametrize("store", ["put", "fetch"])
def test_a_connections_row_is_stored_only_by_its_commit(
    engine, cache, key, row, stored, store, end, left
):
    with engine.connect() as connection:
        connection.execute(renaming(key, "mine"))
        cache.put(key, "mine") if store == "put" else cache.fetch(key, lambda: "mine")
        assert stored() is None
        getattr(connection, end)()
        assert stored() == left


def test_a_connections_savepoint_is_honoured(engine, cache, key, row, stored):
    with engine.begin() as connection:
        with contextlib.suppress(LookupError), connection.begin_nested():
            connection.execute(renaming(key, "unborn"))
            cache.put(key, "unborn")
            raise LookupError
        with connection.begin_nested():
            cache.put(f"{key}+", "kept")
    assert (stored(), cache.fetch(f"{key}+", str)) == (None, "kept")


def test_a_connections_old_snapshot_is_not_cached(
    engine, cache, key, row, rename_elsewhere, stored
):
    with engine.execution_options(**SNAPSHOT).connect() as connection:
        query = text("SELECT name FROM product WHERE id = :id").bindparams(id=key)
        connection.execute(query)
        rename_elsewhere()
        assert (cache.fetch(key, lambda: connection.scalar(query)), stored()) == ("old", None)


@pytest.mark.parametrize("mode", ["rollback_only", "create_savepoint"])
def test_the_commit_of_a_session_that_has_joined_a_connection_stores_nothing(
    engine, key, row, name_in, stored, mode
):
    with engine.connect() as connection, connection.begin() as outer:
        with Session(connection, join_transaction_mode=mode) as session:
            session.get(Product, key).name = "unborn"
            assert name_in(session) == "unborn"
            session.commit()
            assert (name_in(session), stored()) == ("unborn", None)
        outer.rollback()
    assert (row(), stored()) == ("old", None)


@pytest.mark.parametrize("autocommits", [False, True])
def test_a_connection_with_nothing_to_commit_holds_no_change_back(
    engine, cache, key, row, stored, autocommits
):
    options = {"isolation_level": "AUTOCOMMIT"} if autocommits else {}
    with engine.execution_options(**options).connect() as connection:
        connection.execute(renaming(key, "new") if autocommits else text("SELECT 1"))
        cache.put(key, "put")
        assert stored() == "put"


def test_an_async_connection_is_followed(in_asyncio, key, stored):
    async def test(database, cache):
        async with database.begin() as connection:
            await cache.put(key, "mine")
            await connection.execute(renaming(key, "mine"))
            assert stored() is None
        assert stored() == "mine"
        async with AsyncSession(database) as session:
            await cache.put(key, "unborn")
            await session.execute(renaming(key, "unborn"))
        assert stored() is None

    in_asyncio(test)


def test_waiters_that_hold_the_whole_pool_do_not_starve_the_loader(
    engine, cache, key, row, name_in
):
    small = create_engine(engine.url, pool_size=2, max_overflow=0, pool_timeout=PATIENCE)
    has_the_lock, pool_is_taken = threading.Event(), threading.Barrier(3, timeout=PATIENCE)

    def load():
        has_the_lock.set()
        pool_is_taken.wait()
        with Session(small) as session:
            return session.get(Product, key).name

    def wait():
        with Session(small) as session:
            session.execute(text("SELECT 1"))
            pool_is_taken.wait()
            return name_in(session)

    with ThreadPoolExecutor(3) as threads:
        calls = [threads.submit(cache.fetch, key, load)]
        assert has_the_lock.wait(PATIENCE)
        calls += [threads.submit(wait) for _ in range(2)]
        assert [it.result(PATIENCE) for it in calls] == ["old"] * 3
    small.dispose()


def test_a_row_can_be_pickled_but_makes_no_key(session, cache, key):
    product = session.get(Product, key)
    assert cache.fetch(key, lambda: product, codec=PICKLE).name == "old"
    with pytest.raises(TypeError, match=r"\{product\.id\}"):
        cache.cached("{product}")(lambda product: "")(product)


def test_an_async_session_keeps_its_old_view_out(in_asyncio, key, rename_elsewhere, stored):
    async def test(database, cache):
        async with AsyncSession(database) as session:
            await session.execute(text("SELECT 1"))
            rename_elsewhere()

            async def load():
                return (await session.get(Product, key)).name

            return await cache.fetch(key, load, timeout=PATIENCE)

    assert (in_asyncio(test, **SNAPSHOT), stored()) == ("old", None)


@pytest.mark.parametrize(("end", "left"), [("commit", "mine"), ("close", None)])
def test_an_async_sessions_put_follows_its_commit(in_asyncio, key, stored, end, left):
    async def test(database, cache):
        await cache.put(key, "old")
        async with AsyncSession(database) as session:
            await asyncio.gather(session.execute(renaming(key, "mine")))  # In a task of its own.
            await cache.put(key, "mine")
            assert stored() == "old"
            await getattr(session, end)()
            assert stored() == left

    in_asyncio(test)


def test_tasks_do_not_see_each_others_sessions(in_asyncio, key, stored):
    async def test(database, cache):
        async def write():
            async with AsyncSession(database) as session:
                await session.execute(renaming(key, "mine"))
                has_written.set()
                await reader

        async def read():
            await has_written.wait()
            await cache.put(key, "old")
            assert stored() == "old"

        has_written = asyncio.Event()
        reader = asyncio.create_task(read())
        await asyncio.create_task(write())

    in_asyncio(test)


@pytest.mark.parametrize("handler", ["sync", "async"])
def test_a_fastapi_handler_finds_the_session_of_its_dependency(
    in_asyncio, engine, cache, key, rename_elsewhere, stored, handler
):
    """The row comes from the identity map, so no event fires in the handler's context."""
    app = FastAPI()

    def open_session():
        with Session(engine) as session:
            yield session

    def product(session: Annotated[Session, Depends(open_session)]):
        found = session.get(Product, key)
        rename_elsewhere()
        return found

    async def test(_, tasks):
        @app.get("/sync")
        def in_a_thread(found: Annotated[Product, Depends(product)]):
            return cache.fetch(key, lambda: found.name)

        @app.get("/async")
        async def in_a_task(found: Annotated[Product, Depends(product)]):
            return await tasks.fetch(key, lambda: found.name, timeout=PATIENCE)

        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return (await client.get(f"http://shop/{handler}")).json()

    assert (in_asyncio(test), stored()) == ("old", None)


def test_a_sync_session_ends_the_changes_of_an_async_cache(in_asyncio, engine, key, stored):
    async def test(_, cache):
        with Session(engine) as session:
            session.execute(renaming(key, "mine"))
            await cache.put(key, "mine")
            assert stored() is None
            session.commit()
        await asyncio.to_thread(until, lambda: stored() == "mine")

    in_asyncio(test)


def test_twenty_requests_for_a_missing_row_all_get_the_404(in_asyncio, cache, key):
    app, arrived = FastAPI(), []

    def load():
        until(lambda: len(arrived) == 20)
        raise HTTPException(404)

    app.get("/")(lambda: [arrived.append(1), cache.fetch(key, load)])

    async def test(*_):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return await asyncio.gather(*(client.get("http://shop/") for _ in range(20)))

    assert [it.status_code for it in in_asyncio(test)] == [404] * 20


def test_a_framework_is_followed_if_it_is_imported_later_and_is_never_imported_for_that():
    program = (
        "import sys, cacheguard\n"
        "from cacheguard._rules.transactions import current\n"
        "assert not {'django', 'sqlalchemy', 'pydantic', 'anyio'} & sys.modules.keys()\n"
        "import django.db.backends.sqlite3.base, sqlalchemy.orm\n"
        "with sqlalchemy.orm.Session() as session, session.begin():\n"
        "    assert len(current()) == 1\n"
        "assert not current()[0].is_open\n"
        "assert 'cacheguard._frameworks.django_orm' in sys.modules"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
