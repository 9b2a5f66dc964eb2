import contextlib
import os
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor

import psycopg2
import pytest

from cacheguard import Cache
from change_log import follow
from servers import HOST, free_port, listening, until


@pytest.fixture(scope="module")
def dsn():
    programs = subprocess.check_output(["pg_config", "--bindir"], text=True).strip()
    port = free_port()
    with tempfile.TemporaryDirectory() as directory:
        options = {"cwd": directory}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            options["user"] = "nobody"
            subprocess.check_call(["chown", "nobody", directory])
        create = [f"{programs}/initdb", "--no-sync", "-Atrust", "-Utest", "-EUTF8", "--no-locale"]
        subprocess.check_output([*create, directory], **options)
        serve = [f"{programs}/postgres", "-D.", f"-h{HOST}", f"-p{port}", "-k", "", "-F"]
        with listening(port, [*serve, "--wal_level=logical"], signal.SIGQUIT, **options):
            dsn = f"host={HOST} port={port} user=test dbname=postgres"
            until(lambda: subprocess.call([f"{programs}/pg_isready", "-qd", dsn]) == 0)
            yield dsn


@pytest.fixture
def sql(dsn, server):
    def sql(statement, *values):
        cursor.execute(statement, values)
        return cursor.fetchall() if cursor.description else None

    with contextlib.closing(psycopg2.connect(dsn)) as connection:
        connection.autocommit = True
        cursor = connection.cursor()
        server.flushall()
        sql("CREATE TABLE products (note text, id text PRIMARY KEY, name text)")
        sql("ALTER TABLE products ALTER note SET STORAGE EXTERNAL")
        sql("INSERT INTO products VALUES (repeat('large', 9999), '1', 'old'), (NULL, '2', 'kept')")
        sql("CREATE PUBLICATION cache FOR TABLE products")
        sql("SELECT pg_create_logical_replication_slot('cache', 'pgoutput')")
        yield sql
        sql("SELECT pg_drop_replication_slot('cache')")
        sql("DROP PUBLICATION cache; DROP TABLE products")


@pytest.fixture
def following(dsn, sql, server):
    def keys(table, row):
        assert table == "public.products"
        return server.scan_iter("product:*") if row is None else [f"product:{row['id']}"]

    @contextlib.contextmanager
    def following(again="1h"):
        active = "FROM pg_replication_slots WHERE active"
        with ThreadPoolExecutor() as threads:
            listener = threads.submit(follow, dsn, "cache", server, keys, again)
            try:
                until(lambda: listener.done() or sql(f"SELECT 1 {active}"))
                yield
            finally:
                sql(f"SELECT pg_terminate_backend(active_pid) {active}")
                with pytest.raises(psycopg2.DatabaseError):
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
        sql("TRUNCATE products")
        until(lambda: name("2") is None)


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
