"""No change is lost, whichever of the three stops."""

import contextlib
import json
import signal
import time

import pytest
import redis
from keys import cache, left

import servers
from cacheguard.change_log import config, follower
from cacheguard.change_log.changes import Change, SetupError
from cacheguard.change_log.command import database_of
from servers import HOST, PATIENCE, until

RECORDS = "cacheguard:followers"
PRODUCTS = '[tables.products]\nkeys = ["product:{id}"]\n'


def insert(database, *ids):
    database.sql(f"INSERT INTO products VALUES {', '.join(f'({id})' for id in ids)}")


def await_gone(server, id):
    until(lambda: not server.exists(f"product:{id}"))


def end_the_lease(command):
    """Saves waiting for it."""
    [name] = command.client.hkeys(RECORDS)
    command.client.hset(RECORDS, name, json.dumps(command.record() | {"owner": None}))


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
    cache(server, "product:-2")
    assert server.dbsize() == 5003
    end_the_lease(command)
    with command.following():
        until(lambda: server.dbsize() == 2)
    assert left(server) == {"product:-2"}


def test_the_database_is_restarted(products, command, server):
    command.configure(products, PRODUCTS, 'again = "0"\nreplay = "300ms"')
    with command.following():
        cache(server, "product:1", "product:2", "product:3")
        insert(products, 1)
        products.restart()
        insert(products, 2)
        until(lambda: left(server) == {"product:3"})


def test_redis_comes_back_with_values_that_were_invalidated(products, command, tmp_path):
    port = servers.free_port()
    command.redis = f'url = "redis://{HOST}:{port}"'
    command.configure(products, PRODUCTS, 'again = "0"\nreplay = "1h"')
    with contextlib.ExitStack() as running, redis.Redis(HOST, port) as server:
        command.client = server
        running.enter_context(servers.standalone(f'dir "{tmp_path}"', port=port))
        with command.following():
            server.mset({f"product:{id}": "cached" for id in (1, 2, 3)})
            server.save()
            insert(products, 1)
            await_gone(server, 1)
            running.close()
            insert(products, 2)
            running.enter_context(servers.standalone(f'dir "{tmp_path}"', port=port))
            until(lambda: left(server) == {"product:3"})


def test_sentinel_replaces_the_primary(postgresql, command):
    postgresql.create("products", "id int PRIMARY KEY")
    with servers.sentinel("shop") as (sentinel, primary, replica):
        command.redis = f'url = "redis://"\nsentinels = ["{HOST}:{sentinel}"]\nmaster = "shop"'
        command.configure(postgresql, PRODUCTS, 'again = "0"\nreplay = "1h"')
        old, new = redis.Redis(HOST, primary), redis.Redis(HOST, replica)
        command.client = new
        with old, new, redis.Redis(HOST, sentinel) as watcher, command.following():
            old.set("product:1", "cached")
            until(lambda: new.exists("product:1"))
            watcher.execute_command("SENTINEL", "FAILOVER", "shop")
            until(lambda: watcher.sentinel_masters()["shop"]["port"] == replica)
            insert(postgresql, 1)
            old.shutdown(nosave=True, now=True)
            await_gone(new, 1)


def test_the_position_moves_on_while_only_other_tables_change(products, command):
    def position():
        if hasattr(products, "dsn"):
            return products.sql("SELECT confirmed_flush_lsn FROM pg_replication_slots")
        return command.record()["position"]

    command.configure(products, PRODUCTS, 'replay = "100ms"')
    with command.following():
        insert(products, 1)
        for number in range(2):
            before = position()
            products.sql(f"CREATE TABLE other{number} AS SELECT 1 AS id")
            until(lambda before=before: position() != before)


def test_changes_that_the_database_has_discarded(products, command, server):
    command.configure(products, PRODUCTS)
    with command.following():
        pass
    cache(server, "product:1")
    insert(products, 1)
    if hasattr(products, "dsn"):
        until(lambda: not products.sql("SELECT 1 FROM pg_replication_slots WHERE active"))
        products.sql("SELECT pg_drop_replication_slot('cache')")
        products.sql("SELECT pg_create_logical_replication_slot('cache', 'pgoutput')")
        cause = "the slot has moved past"
    else:
        products.sql("FLUSH BINARY LOGS")
        [*_, (newest, *_)] = products.sql("SHOW BINARY LOGS")
        purge = f"PURGE BINARY LOGS TO '{newest}'"
        until(lambda: products.sql(purge) or len(products.sql("SHOW BINARY LOGS")) == 1)
        cause = "the binary log was purged"
    with command.following():
        await_gone(server, 1)
    assert cause in command.log()


def test_a_position_file_of_an_earlier_release(mysql, command, server):
    mysql.create("products", "id int PRIMARY KEY")
    command.configure(mysql, f'position_file = "position.json"\n{PRODUCTS}')
    cache(server, "product:1", "user:1")
    insert(mysql, 1)
    with command.following():
        assert left(server) == {"user:1"}
    assert "position_file is not used" in command.log()


def test_redis_loses_the_record(products, command, server):
    command.configure(products, PRODUCTS)
    with command.following():
        cache(server, "product:1")
        server.delete(RECORDS)
        await_gone(server, 1)
    assert "the server has lost data" in command.log()


def test_the_position_and_the_lag_wait_for_the_replica_of_redis(postgresql, command):
    postgresql.create("products", "id int PRIMARY KEY")
    with (
        servers.standalone() as primary,
        servers.standalone(f"replicaof {HOST} {primary}") as replica,
        redis.Redis(HOST, primary) as old,
        redis.Redis(HOST, replica) as new,
    ):
        command.redis, command.client = f'url = "redis://{HOST}:{primary}"', old
        command.configure(postgresql, PRODUCTS)
        with command.following():
            cache(old, "product:1", "product:2")
            until(lambda: new.exists("product:2") and b'"products"' in new.hvals(RECORDS)[0])
            new.replicaof("NO", "ONE")
            [[before]] = postgresql.sql("SELECT pg_current_wal_lsn() - '0/0'")
            insert(postgresql, 1)
            committed = time.time()
            command.catch_up()
            assert left(old) == {"product:2"} and command.record()["position"][0] <= before
            assert command.record()["as_of"] < committed
        command.redis, command.client = f'url = "redis://{HOST}:{replica}"', new
        command.configure(postgresql, PRODUCTS, 'replay = "1h"')
        end_the_lease(command)
        with command.following():
            await_gone(new, 1)


def test_a_second_copy_takes_over_from_one_that_hangs(postgresql, command, server):
    postgresql.create("products", "id int PRIMARY KEY")
    command.configure(postgresql, PRODUCTS)
    with command.following() as first, command.started() as second:
        until(lambda: "standing by" in command.log())
        first.send_signal(signal.SIGSTOP)  # As when its machine dies, its connections stay open.
        cache(server, "product:1", "product:2")
        insert(postgresql, 1)
        await_gone(server, 1)
        first.send_signal(signal.SIGCONT)
        until(lambda: command.log().count("standing by") == 2)
        second.terminate()
        assert second.wait(PATIENCE) == 0
        cache(server, "product:3")
        insert(postgresql, 3)
        await_gone(server, 3)
    assert left(server) == {"product:2"}


def test_it_does_not_stand_by_for_a_copy_that_lacks_its_tables(postgresql, command, monkeypatch):
    postgresql.create("products", "id int PRIMARY KEY")
    postgresql.create("notes", "id int PRIMARY KEY")
    command.configure(postgresql, PRODUCTS)
    with command.following():
        command.configure(postgresql, '[tables.notes]\nkeys = ["note:{id}"]')
        settings = config.read(command.file)
        monkeypatch.setattr(follower, "LEASE", 0)  # Saves waiting for the other to be replaced.
        with pytest.raises(SetupError, match=r"tables\.notes: .* lacks this section"):
            follower.Follower(settings, database_of(settings)).run()


def test_a_long_transaction_on_another_table_leaves_time_for_heartbeats(products, command):
    products.create("notes", "note text")
    command.configure(products, PRODUCTS)
    with contextlib.closing(database_of(config.read(command.file))) as database:
        database.connect()
        database.prove()
        with contextlib.closing(database.open(None)) as log:
            products.sql("INSERT INTO notes VALUES " + ", ".join(["(repeat('a', 9000))"] * 500))
            insert(products, 1)
            positions = []
            for event in log.read():
                if isinstance(event, Change):
                    break
                positions += [event] if event else []
    assert max(map(positions.count, positions)) >= 4


def test_a_table_id_of_the_binary_log_is_reused_after_a_restart(mysql, command, server):
    mysql.create("products", "id int PRIMARY KEY")
    mysql.create("notes", "number int, id int")
    command.configure(mysql, PRODUCTS + '[tables.notes]\nkeys = ["note:{id}"]')
    with command.following():
        pass
    server.mset({f"product:{id}": "cached" for id in (1, 2, 4)})
    writes = ["INSERT INTO products (id) VALUES (%s)", "INSERT INTO notes VALUES (4, %s)"]
    for id in (1, 2):
        mysql.restart()
        for write in writes:
            mysql.sql(write, id)
        writes.reverse()
    with command.following():
        until(lambda: left(server) == {"product:4"})
