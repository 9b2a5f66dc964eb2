"""A commit is in the log before readers see it, for as long as it waits for a standby."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from keys import cache, in_a_session, left

import databases
from servers import PATIENCE, until

PRODUCTS = '[tables.products]\nkeys = ["product:{id}"]\n'


@contextlib.contextmanager
def standbys(postgresql, names):
    def set_to(value):
        postgresql.sql(f"ALTER SYSTEM SET synchronous_standby_names = '{value}'")
        postgresql.sql("SELECT pg_reload_conf()")
        until(lambda: postgresql.sql("SHOW synchronous_standby_names") == [(value,)])

    set_to(names)
    try:
        postgresql.sql("CHECKPOINT")  # The checkpointer is what makes commits wait.
        yield
    finally:
        set_to("")


@contextlib.contextmanager
def semi_synchronous(mysql):
    is_mysql = isinstance(mysql, databases.Mysql)
    if is_mysql:
        mysql.sql("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'")
    setting = f"SET GLOBAL rpl_semi_sync_{'source' if is_mysql else 'master'}"
    mysql.sql(f"{setting}_wait_point = AFTER_SYNC")
    mysql.sql(f"{setting}_timeout = 3000")
    mysql.sql(f"{setting}_enabled = ON")
    try:
        yield
    finally:
        mysql.sql(f"{setting}_enabled = OFF")
        if is_mysql:
            mysql.sql("UNINSTALL PLUGIN rpl_semi_sync_source")


def test_a_row_that_is_cached_before_the_commit_shows_is_invalidated(database, command, server):
    database.create("products", "id int PRIMARY KEY")
    command.configure(database, PRODUCTS)
    is_postgresql = isinstance(database, databases.Postgresql)
    with command.following(), ThreadPoolExecutor() as threads:
        cache(server, "product:1", "product:2")
        with standbys(database, "absent") if is_postgresql else semi_synchronous(database):
            commit = threads.submit(in_a_session, database, "INSERT INTO products VALUES (1)")
            until(lambda: left(server) == {"product:2"})
            cache(server, "product:1")
            assert not database.sql("SELECT * FROM products")
            if not is_postgresql:
                commit.result()
        commit.result()
        until(lambda: left(server) == {"product:2"})


@pytest.mark.skipif(databases.MYSQL is not databases.Mysql, reason="MariaDB tells its last commit")
def test_a_large_transaction_is_followed_while_some_commit_is_always_under_way(
    mysql, command, server
):
    mysql.create("products", "id int PRIMARY KEY")
    mysql.create("notes", "id int")
    command.configure(mysql, PRODUCTS)
    last = 300_000  # More than the follower holds while it waits for a commit to show.
    with command.following(), contextlib.closing(mysql.connect()) as busy:
        # The server counts a session that has claimed its next id as committing.
        has_gtids = mysql.sql("SELECT @@gtid_mode") == [("ON",)]
        busy.cursor().execute("SET gtid_next = %s", [f"{uuid4()}:1" if has_gtids else "ANONYMOUS"])
        cache(server, f"product:{last}")
        numbers = f"WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n LIMIT {last})"
        insert = f"INSERT INTO products {numbers} SELECT id FROM n"
        in_a_session(mysql, f"SET cte_max_recursion_depth = {last}", insert)
        until(lambda: mysql.sql("INSERT INTO notes VALUES (1)") or not left(server))


@pytest.mark.parametrize("is_logged", [False, True])
def test_a_sweep_waits_for_what_was_written_before_the_table_was_published(
    postgresql, command, server, is_logged
):
    postgresql.sql("CREATE TABLE products (id int PRIMARY KEY)")
    command.configure(postgresql, PRODUCTS)
    with (
        contextlib.closing(postgresql.connect()) as writer,
        ThreadPoolExecutor() as threads,
        contextlib.ExitStack() as waiting,
    ):
        write = writer.cursor().execute
        write("BEGIN; INSERT INTO products VALUES (1)")
        [(id,)] = postgresql.sql(
            "SELECT backend_xid FROM pg_stat_activity WHERE state = 'idle in transaction'"
        )
        postgresql.sql("ALTER PUBLICATION cache ADD TABLE products")
        if is_logged:
            waiting.enter_context(standbys(postgresql, "absent"))
            commit = threads.submit(write, "COMMIT")
        cache(server, "product:1")
        with command.started():
            until(lambda: not left(server))
            cache(server, "product:1")
            assert not postgresql.sql("SELECT * FROM products")
            assert f"waits for transactions to end: {id}\n" in command.log()
            waiting.close()
            commit.result() if is_logged else write("COMMIT")
            until(lambda: not left(server))


@pytest.mark.parametrize("names", ["*", 'ANY 1 (other, "Cacheguard-Follow")'])
def test_it_does_not_start_where_it_would_be_the_synchronous_standby(postgresql, command, names):
    postgresql.create("products", "id int PRIMARY KEY")
    command.configure(postgresql, PRODUCTS)
    with standbys(postgresql, names):
        assert "commits would wait for the follower" in command.problem()


def test_it_stops_when_it_becomes_the_synchronous_standby(postgresql, command):
    postgresql.create("products", "id int PRIMARY KEY")
    command.configure(postgresql, PRODUCTS)
    with command.following() as process, standbys(postgresql, "*"):
        assert process.wait(PATIENCE) == 1
    assert "List only the real standbys" in command.log()
