"""`follow`, called from an application's own program."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from keys import fill

from cacheguard import Cache
from cacheguard.change_log.postgresql import follow
from servers import until


@pytest.fixture
def sql(postgresql):
    sql = postgresql.sql
    sql("CREATE TABLE products (note text, id text PRIMARY KEY, name text)")
    sql("ALTER TABLE products ALTER note SET STORAGE EXTERNAL")
    sql("INSERT INTO products VALUES (repeat('large', 9999), '1', 'old'), (NULL, '2', 'kept')")
    sql("ALTER PUBLICATION cache ADD TABLE products")
    return sql


@pytest.fixture
def following(postgresql, sql, server):
    def keys(table, row):
        assert table == "public.products"
        return server.scan_iter("product:*") if row is None else [f"product:{row['id']}"]

    @contextlib.contextmanager
    def following(again="1h", keys=keys, more_dsn=""):
        active = "FROM pg_replication_slots WHERE active"
        with ThreadPoolExecutor() as threads:
            listener = threads.submit(
                follow, postgresql.dsn + more_dsn, "cache", server, keys, again
            )
            try:
                until(lambda: listener.done() or sql(f"SELECT 1 {active}"))
                yield
            finally:
                sql(f"SELECT pg_terminate_backend(active_pid) {active}")
                with pytest.raises(psycopg.DatabaseError):
                    listener.result()
                until(lambda: not sql(f"SELECT 1 {active}"))

    return following


@pytest.fixture
def name(sql, server):
    def name(id, meanwhile=lambda: None):
        def query():
            rows = sql("SELECT name FROM products WHERE id = %s", id)
            meanwhile()
            return rows[0][0].encode() if rows else None

        return Cache(server).fetch(f"product:{id}", 3600, query)

    return name


def test_each_kind_of_change_invalidates_its_keys(following, sql, name, server):
    odd = "it's: é\n"
    with following():
        assert [name(id) for id in ("1", "2", "3", odd)] == [b"old", b"kept", None, None]
        sql("UPDATE products SET name = 'new' WHERE id = '1'")
        until(lambda: name("1") == b"new")
        sql("INSERT INTO products VALUES (NULL, %s, 'odd')", odd)
        until(lambda: name(odd) == b"odd")
        sql("UPDATE products SET id = '3' WHERE id = '1'")
        until(lambda: (name("1"), name("3")) == (None, b"new"))
        sql("DELETE FROM products WHERE id = '3'")
        until(lambda: name("3") is None)
        assert server.get("product:2") == b"kept"
        fill(server, "user:1", "x", time.monotonic())  # The server's history begins with this.
        view = time.monotonic()
        sql("TRUNCATE products")
        until(lambda: name("2") is None)
        assert not fill(server, "product:4", "old", view)


def test_a_row_read_before_a_commit_is_not_stored(following, sql, name, server):
    def update():
        sql("UPDATE products SET name = 'new'")
        until(lambda: not server.exists("product:1"))

    with following():
        assert name("1", meanwhile=update) == b"old"
        assert name("1") == b"new"


def test_changes_made_while_the_listener_is_down_are_not_lost(following, sql, name):
    with following():
        assert name("1") == b"old"
    sql("UPDATE products SET name = 'new'")
    assert name("1") == b"old"
    with following():
        until(lambda: name("1") == b"new")


def test_the_slot_advances_and_the_invalidation_is_repeated(following, sql, server):
    fired = server.info("cache")["cache_repeats_fired"]
    with following(again="10ms"):
        [[before]] = sql("SELECT pg_current_wal_lsn()")
        sql("DELETE FROM products WHERE id = '2'")
        until(lambda: server.info("cache")["cache_repeats_fired"] > fired)
        until(
            lambda: sql("SELECT 1 FROM pg_replication_slots WHERE confirmed_flush_lsn > %s", before)
        )


def test_a_key_built_from_a_large_column_that_an_update_left_alone(following, sql, server):
    sql("ALTER TABLE products REPLICA IDENTITY FULL")
    server.set("note:large", "cached")
    with following(keys=lambda table, row: [f"note:{row['note'][:5]}"]):
        sql("UPDATE products SET name = 'new' WHERE id = '1'")
        until(lambda: not server.exists("note:large"))


@pytest.mark.parametrize("published", ["orders", "orders_eu"])
def test_a_partition_comes_under_the_name_that_was_published(following, sql, published):
    sql("CREATE TABLE orders (id int PRIMARY KEY) PARTITION BY RANGE (id)")
    sql("CREATE TABLE orders_eu PARTITION OF orders DEFAULT PARTITION BY RANGE (id)")
    sql("CREATE TABLE orders_eu_1 PARTITION OF orders_eu DEFAULT")
    sql(f"ALTER PUBLICATION cache ADD TABLE {published}")
    seen = []
    with following(keys=lambda *change: seen.append(change) or []):
        sql("INSERT INTO orders VALUES (1)")
        until(lambda: seen)
    assert seen == [(f"public.{published}", {"id": "1"})]


def test_a_key_of_a_foreign_type_is_logged_and_passed(following, sql, server, caplog):
    server.rpush("product:1", "item")
    server.set("product:2", "cached")
    with following():
        sql("UPDATE products SET name = 'new'")
        until(lambda: not server.exists("product:2") and "WRONGTYPE" in caplog.text)


def test_a_truncate_may_outlast_the_timeout_of_the_database(following, sql, server):
    def slow_keys(table, row):
        time.sleep(3)
        return ["product:1"]

    server.set("product:1", "cached")
    with following(keys=slow_keys, more_dsn=" options=-cwal_sender_timeout=2s"):
        sql("TRUNCATE products")
        [[after]] = sql("SELECT pg_current_wal_lsn()")
        until(
            lambda: sql("SELECT 1 FROM pg_replication_slots WHERE confirmed_flush_lsn >= %s", after)
        )
        assert not server.exists("product:1")
