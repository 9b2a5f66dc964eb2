"""Sessions on PostgreSQL, which nothing tells the cache about."""

import contextlib
import gc
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from products import SNAPSHOT, Product, elsewhere, renaming, renaming_in_a_query
from sqlalchemy import create_engine, event, exc, func, select, text
from sqlmodel import Session

from cacheguard import PICKLE
from servers import PATIENCE, until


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


def test_a_thread_that_is_handed_a_session_does_not_cache_the_rows_that_it_remembers(
    session, key, name_in, rename_elsewhere, stored
):
    _remembered = remember_the_row(session, key)
    rename_elsewhere()
    assert (elsewhere(lambda: name_in(session)), stored()) == ("old", None)


def test_a_thread_that_adds_to_an_open_session_is_in_its_transaction(session, cache, key, stored):
    session.execute(text("SELECT 1"))
    elsewhere(lambda: [session.add(Product(id=f"{key}+", name="unborn")), cache.put(key, "unborn")])
    session.rollback()
    assert stored() is None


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


def test_a_put_that_waits_for_its_commit_does_not_outlast_a_later_change(
    session, cache, key, row, stored
):
    session.execute(renaming("another", "new"))
    cache.put(key, "old")
    elsewhere(lambda: cache.invalidate(key))
    session.commit()
    assert stored() is None


def test_both_of_two_sessions_are_found_after_their_use_in_a_thread(
    engine, cache, key, row, stored
):
    with Session(engine) as primary, Session(engine):
        elsewhere(lambda: primary.execute(renaming(key, "unborn")))
        cache.put(key, "unborn")
    assert stored() is None


@pytest.mark.parametrize("savepoint", [False, True])
def test_a_session_that_is_dropped_closes_its_changes(engine, cache, key, row, stored, savepoint):
    session = Session(engine)
    if savepoint:
        session.begin_nested()
    session.execute(text("SELECT 1"))
    cache.invalidate(key)
    del session
    gc.collect()
    assert not engine.pool.checkedout()
    until(lambda: elsewhere(lambda: cache.fetch(key, row)) and stored())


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
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
