"""No change is lost, whichever of the three stops."""

import contextlib

import pytest
import redis

import servers
from servers import HOST, until

PRODUCTS = '[tables.products]\nkeys = ["product:{id}"]\n'


def insert(database, *ids):
    database.sql(f"INSERT INTO products VALUES {', '.join(f'({id})' for id in ids)}")


def await_gone(server, id):
    until(lambda: not server.exists(f"product:{id}"))


@pytest.fixture
def products(database):
    database.create("products", "id int PRIMARY KEY")
    return database


def test_the_follower_is_killed_in_a_transaction(products, command, server):
    command.configure(products, PRODUCTS)
    ids = range(5000)
    with command.following() as process:
        server.mset({f"product:{id}": "cached" for id in [*ids, -1]})
        server.client_pause(600_000, all=False)
        try:
            insert(products, *ids)
            until(lambda: server.info("clients")["blocked_clients"])
            process.kill()
            process.wait()
            until(lambda: not server.info("clients")["blocked_clients"])
        finally:
            server.client_unpause()
    insert(products, -1)
    if hasattr(products, "dsn"):
        until(lambda: not products.sql("SELECT 1 FROM pg_replication_slots WHERE active"))
    assert server.dbsize() == 5001
    with command.following():
        until(lambda: server.dbsize() == 0)


def test_the_database_is_restarted(products, command, server):
    command.configure(products, PRODUCTS, 'again = "0"\nreplay = "300ms"')
    with command.following():
        server.mset({"product:1": "cached", "product:2": "cached"})
        insert(products, 1)
        products.stop()
        products.start()
        insert(products, 2)
        until(lambda: server.dbsize() == 0)


def test_redis_comes_back_with_values_that_were_invalidated(products, command, tmp_path):
    port = servers.free_port()
    command.redis = f'url = "redis://{HOST}:{port}"'
    command.configure(products, PRODUCTS, 'again = "0"\nreplay = "1h"')
    with contextlib.ExitStack() as running, redis.Redis(HOST, port) as server:
        running.enter_context(servers.standalone(f'dir "{tmp_path}"', port=port))
        with command.following():
            server.mset({f"product:{id}": "cached" for id in (1, 2, 3)})
            server.save()
            insert(products, 1)
            await_gone(server, 1)
            running.close()
            insert(products, 2)
            running.enter_context(servers.standalone(f'dir "{tmp_path}"', port=port))
            until(lambda: server.keys() == [b"product:3"])


def test_sentinel_replaces_the_primary(postgresql, command):
    postgresql.create("products", "id int PRIMARY KEY")
    with servers.sentinel("shop") as (sentinel, primary, replica):
        command.redis = f'url = "redis://"\nsentinels = ["{HOST}:{sentinel}"]\nmaster = "shop"'
        command.configure(postgresql, PRODUCTS, 'again = "0"\nreplay = "1h"')
        old, new = redis.Redis(HOST, primary), redis.Redis(HOST, replica)
        with old, new, redis.Redis(HOST, sentinel) as watcher, command.following():
            old.set("product:1", "cached")
            until(lambda: new.exists("product:1"))
            watcher.execute_command("SENTINEL", "FAILOVER", "shop")
            until(lambda: watcher.sentinel_masters()["shop"]["port"] == replica)
            insert(postgresql, 1)
            old.shutdown(nosave=True, now=True)
            await_gone(new, 1)


def test_the_position_moves_on_while_only_other_tables_change(products, command, tmp_path):
    def position():
        if hasattr(products, "dsn"):
            return products.sql("SELECT confirmed_flush_lsn FROM pg_replication_slots")
        return (tmp_path / "position.json").read_text()

    command.configure(products, PRODUCTS, 'replay = "100ms"')
    with command.following():
        insert(products, 1)
        for number in range(2):
            before = position()
            products.sql(f"CREATE TABLE other{number} AS SELECT 1 AS id")
            until(lambda before=before: position() != before)


def test_a_binary_log_that_was_purged_is_an_error(mariadb, command):
    mariadb.create("products", "id int PRIMARY KEY")
    command.configure(mariadb, PRODUCTS)
    with command.following():
        pass
    mariadb.sql("FLUSH BINARY LOGS")
    [(newest, *_)] = mariadb.sql("SHOW MASTER STATUS")
    until(
        lambda: (
            mariadb.sql("PURGE BINARY LOGS TO %s", newest)
            or len(mariadb.sql("SHOW BINARY LOGS")) == 1
        )
    )
    assert "mysql.position_file: changes may have been missed" in command.refusal()


def test_a_table_id_of_the_binary_log_is_reused_after_a_restart(mariadb, command, server):
    mariadb.create("products", "id int PRIMARY KEY")
    mariadb.create("notes", "number int, id int")
    command.configure(mariadb, PRODUCTS + '[tables.notes]\nkeys = ["note:{id}"]')
    with command.following():
        pass
    server.mset({f"product:{id}": "cached" for id in (1, 2, 3, 4)})
    writes = ["INSERT INTO products (id) VALUES (%s)", "INSERT INTO notes VALUES (4, %s)"]
    for id in (1, 2):
        mariadb.stop()
        mariadb.start()
        for write in writes:
            mariadb.sql(write, id)
        writes.reverse()
    mariadb.sql("ALTER TABLE products ADD stock int DEFAULT 4 FIRST")
    mariadb.sql(writes[0], 3)
    with command.following():
        until(lambda: server.keys() == [b"product:4"])
