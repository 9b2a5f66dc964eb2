import asyncio

import pytest
import redis.asyncio
from products import Product
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import create_async_engine
from sqlmodel import Session

from cacheguard import TEXT, AsyncCache, Cache
from servers import HOST, PATIENCE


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
    def run(test, driver="asyncpg", **options):
        async def main():
            database = create_async_engine(engine.url.set(f"postgresql+{driver}"), **options)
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
