"""Async sessions and connections, and FastAPI's requests."""

import asyncio
import itertools
import time
from typing import Annotated

import httpx
import psycopg
import pytest
from fastapi import Depends, FastAPI, HTTPException
from products import SNAPSHOT, Product, renaming
from sqlalchemy import func, select, text
from sqlalchemy.ext.asyncio import AsyncSession
from sqlmodel import Session

from cacheguard import transaction
from cacheguard._frameworks import functions
from servers import HOST, PATIENCE, until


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
            assert stored() is None
            await getattr(session, end)()
            assert stored() == left

    in_asyncio(test)


@pytest.mark.parametrize("driver", ["asyncpg", "psycopg"])
def test_a_writer_that_is_cancelled_at_any_step_leaves_no_transaction_in_the_pool(
    monkeypatch, in_asyncio, rows_server, key, driver
):
    """The pool's next user would commit the writes, or find that its own COMMIT does nothing."""
    monkeypatch.setattr(functions, "_TRUSTED_FOR", 0)
    unfinished = "SELECT 1 FROM pg_stat_activity WHERE state LIKE 'idle in transaction%%'"

    async def test(database, cache):
        async def write():
            async with AsyncSession(database) as session:
                await session.connection()
                has_begun.set()
                await session.execute(select(func.pi()))
                await session.execute(renaming(key, "new"))
                await cache.invalidate(key)
                await session.commit()

        for steps in itertools.count():
            has_begun = asyncio.Event()
            writer = asyncio.create_task(write())
            await has_begun.wait()
            for _ in range(steps):
                time.sleep(0.001)  # For the reply, so that each run takes the same steps.
                await asyncio.sleep(0)
            if not writer.cancel():
                return writer.result()
            await asyncio.wait([writer])
            await asyncio.to_thread(until, lambda: not rows_server.sql(unfinished))

    in_asyncio(test, driver)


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


@pytest.mark.parametrize(("status", "left"), [(200, "mine"), (409, None)])
def test_a_fastapi_handler_is_in_the_transaction_that_its_dependency_has_wrapped(
    in_asyncio, rows_server, cache, key, stored, status, left
):
    app = FastAPI()

    def connect():
        address = f"postgresql://test@{HOST}:{rows_server.port}/postgres"
        with transaction(), psycopg.connect(address) as connection:
            yield connection

    @app.get("/")
    def rename(connection: Annotated[psycopg.Connection, Depends(connect)]):
        connection.execute("UPDATE product SET name = 'mine' WHERE id = %s", [key])
        query = "SELECT name FROM product WHERE id = %s"
        cache.fetch(key, lambda: connection.execute(query, [key]).fetchone()[0])
        if status != 200:
            raise HTTPException(status)

    async def test(*_):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return (await client.get("http://shop/")).status_code

    assert (in_asyncio(test), stored()) == (status, left)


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
