"""The backend inside Django's transactions, on PostgreSQL."""

import contextlib

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.core.cache import caches
from django.db import DatabaseError, connections, models, transaction
from django.http import Http404
from django.test import TestCase, override_settings
from project import elsewhere, serve, urlpatterns

from cacheguard.django import cached


def sql(statement, *values, using="default"):
    with connections[using].cursor() as cursor:
        cursor.execute(statement, values)
        return cursor.fetchone()[0] if cursor.description else None


@cached("{id}", ignore=["using"])
def name_of(id: str, using="default"):
    return sql("SELECT name FROM product WHERE id = %s", id, using=using)


def rename(id, name, using="default"):
    sql("UPDATE product SET name = %s WHERE id = %s", name, id, using=using)


def rename_and_invalidate(id):
    with transaction.atomic():
        rename(id, "new")
        name_of.invalidate(id=id)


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


def test_an_async_loader_is_in_its_callers_transaction(cache, key, row):
    @async_to_sync
    @cached("{id}")
    async def name(id: str):
        return await sync_to_async(name_of.__wrapped__)(id)

    with transaction.atomic():
        rename(key, "never was")
        assert name(key) == "never was"
        transaction.set_rollback(True)
    assert name(key) == cache.get(key) == "old"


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


def test_a_lower_level_for_one_transaction_is_not_taken_for_the_connections(cache, key, row):
    def request():
        with transaction.atomic("snapshot"):
            sql("SET TRANSACTION ISOLATION LEVEL READ COMMITTED", using="snapshot")
            name_of(key, "snapshot")
        with transaction.atomic("snapshot"):
            sql("SELECT 1 FROM product", using="snapshot")
            elsewhere(rename_and_invalidate, key)
            return name_of(key, "snapshot")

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


def roll_back_a_savepoint_in_sql(write):
    with transaction.atomic():
        sql("SAVEPOINT mine")
        write()
        sql("ROLLBACK TO SAVEPOINT Mine")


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
        roll_back_a_savepoint_in_sql,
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


def test_a_function_that_writes_inside_a_query_is_a_write(cache, key, row):
    with transaction.atomic():
        sql("SELECT id, renamed(id, 'unborn') FROM product WHERE id = %s", key)
        assert name_of(key) == "unborn"
        transaction.set_rollback(True)
    assert key not in cache


@pytest.mark.parametrize("debug", [False, True])
def test_a_copy_is_a_write(cache, key, debug):
    with override_settings(DEBUG=debug), transaction.atomic():
        with (
            connections["default"].cursor() as cursor,
            cursor.copy("COPY product FROM STDIN") as it,
        ):
            it.write_row((key, "unborn"))
        assert name_of(key) == "unborn"
        transaction.set_rollback(True)
    assert key not in cache


def test_a_query_set_is_a_load(monkeypatch, cache, key, row):
    class Product(models.Model):
        __qualname__ = "Product"
        id = models.TextField(primary_key=True)
        name = models.TextField()

        class Meta:
            app_label, db_table = "project", "product"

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
