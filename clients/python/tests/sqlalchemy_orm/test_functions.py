"""A query that calls a function of the database's, which may write."""

from functools import partial

from products import Product, renaming_in_a_query
from sqlalchemy import create_engine, func, select, text
from sqlalchemy.ext.asyncio import AsyncSession
from sqlmodel import Session

import databases
from cacheguard._frameworks import functions
from servers import HOST


def test_a_stored_function_of_mysql_is_a_write(cache, key, stored):
    with databases.running(databases.MYSQL) as mysql:
        mysql.sql("CREATE TABLE product (name text) SELECT 'older' AS name")
        mysql.sql(
            "CREATE FUNCTION Renamed(it text) RETURNS int DETERMINISTIC "
            "BEGIN UPDATE product SET name = it; RETURN 1; END"
        )
        engine = create_engine(f"mysql+pymysql://root@{HOST}:{mysql.port}/test")
        with engine.connect() as connection:  # Asking MySQL's catalog would begin the snapshot.
            connection.execute(text("SELECT GET_LOCK('product', 1)"))
            mysql.sql("UPDATE product SET name = 'old'")
            assert connection.scalar(text("SELECT name FROM product")) == "old"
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


def test_a_function_that_comes_to_write_is_found_out(
    monkeypatch, rows_server, engine, key, row, name_in, stored
):
    monkeypatch.setattr(functions, "_TRUSTED_FOR", 0)
    reading, writing = "STABLE AS 'SELECT $1'", "AS 'SELECT renamed($1, ''unborn'')'"
    for body in reading, writing:
        rows_server.sql(f"CREATE OR REPLACE FUNCTION visit(text) RETURNS text LANGUAGE sql {body}")
        with Session(engine) as session:
            session.execute(select(func.visit(key)))
            if body == writing:
                assert (name_in(session), stored()) == ("unborn", None)


def test_a_user_who_may_not_read_the_catalog_keeps_its_transaction(
    rows_server, engine, key, row, name_in, stored
):
    rows_server.sql("CREATE ROLE clerk; GRANT ALL ON product TO clerk")
    rows_server.sql("REVOKE SELECT ON pg_proc FROM PUBLIC")
    with Session(engine) as session:
        session.execute(text("SET LOCAL ROLE clerk"))
        session.execute(select(func.initcap("a")))
        assert (name_in(session), stored()) == ("old", None)
