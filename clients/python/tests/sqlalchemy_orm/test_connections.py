"""Connections that are used with no session, or that a session has joined."""

import contextlib

import pytest
from products import SNAPSHOT, Product, renaming
from sqlalchemy import text
from sqlmodel import Session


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
