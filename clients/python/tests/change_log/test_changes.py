"""What each change invalidates, through the command."""

import re
import secrets
import time
from uuid import UUID

import pytest
import redis
from keys import cache, fill, in_a_session, left

from cacheguard import Cache
from cacheguard.change_log.mapping import Sweep, Template
from cacheguard.change_log.sender import Sender
from servers import HOST, until

PRODUCTS = '[tables.products]\nkeys = ["product:{id}", "{{shop}}slug:{slug:plain}"]\n'
COLUMNS = "id int PRIMARY KEY, slug varchar(99), category int, version bigint"


def inspect(server, key):
    fields = server.execute_command("CACHE.INSPECT", key) or {}
    return fields if isinstance(fields, dict) else dict(zip(fields[::2], fields[1::2], strict=True))


def test_each_kind_of_change_invalidates_its_keys(database, command, server):
    database.create("products", COLUMNS)
    database.create("unmapped", "id int PRIMARY KEY")
    command.configure(database, PRODUCTS)
    odd = "it's {é} 🛋\n"
    with command.following():
        for statement, values, keys in [
            ("INSERT INTO products VALUES (1, 'lamp')", [], ["product:1", "{shop}slug:lamp"]),
            ("UPDATE products SET slug = %s", [odd], ["{shop}slug:lamp", "{shop}slug:" + odd]),
            ("UPDATE products SET id = 2, slug = NULL", [], ["product:1", "product:2"]),
            ("DELETE FROM products", [], ["product:2"]),
        ]:
            cache(server, "product:9", "{shop}slug:None", "{shop}slug:", *keys)
            database.sql("INSERT INTO unmapped SELECT COUNT(*) + 9 FROM unmapped")
            database.sql(
                statement.replace("products VALUES", "products (id, slug) VALUES"), *values
            )
            until(lambda: left(server) == {"product:9", "{shop}slug:None", "{shop}slug:"})


def test_tags_and_versions(database, command, server):
    database.create("products", COLUMNS)
    command.configure(database, PRODUCTS + 'tags = "category:{category}"\nversion = "version"')
    version = 2**62 + 1
    with command.following():
        for category in (1, 2, 3):
            tag = f"category:{category}"
            server.execute_command("CACHE.SETJITTER", f"page:{category}", "x", 600, "TAGS", 1, tag)
        database.sql("INSERT INTO products VALUES (1, 'old', 1, 7)")
        until(lambda: left(server) == {"page:2", "page:3"})
        database.sql("UPDATE products SET slug = 'new', category = 2, version = %s", version)
        until(lambda: left(server) == {"page:3"})
        floors = [inspect(server, key)[b"floor"] for key in ("product:1", "{shop}slug:old")]
        assert floors == [b"%d" % version, b"8"]
        database.sql("DELETE FROM products")
        until(lambda: inspect(server, "product:1")[b"floor"] == b"%d" % (version + 1))


@pytest.mark.parametrize(
    ("kind", "column", "moment"),
    [
        ("postgresql", "timestamptz", "2001-09-09 03:46:40.25+02"),
        ("postgresql", "timestamp", "2001-09-09 01:46:40.25"),
        ("mysql", "datetime(6)", "2001-09-09 01:46:40.25"),
    ],
)
def test_a_timestamp_is_a_version_in_microseconds(request, command, server, kind, column, moment):
    database = request.getfixturevalue(kind)
    database.create("products", f"id int PRIMARY KEY, slug text, updated {column}")
    command.configure(database, PRODUCTS + 'version = "updated"')
    with command.following():
        database.sql("INSERT INTO products VALUES (1, 'lamp', %s)", moment)
        until(lambda: server.exists("product:1"))
        assert inspect(server, "product:1")[b"floor"] == b"1000000000250000"


def test_stale_and_again_go_with_each_invalidation(postgresql, command, server):
    postgresql.create("products", COLUMNS)
    command.configure(
        postgresql, '[tables.products]\nkeys = "again:{id}"', 'stale = "1h"\nagain = "1h"'
    )
    with command.started():
        command.catch_up()
        cache(server, "again:1")
        postgresql.sql("INSERT INTO products (id) VALUES (1)")
        until(lambda: not left(server))
        entry = inspect(server, "again:1")
        assert (entry[b"state"], entry[b"repeats"]) == (b"stale", 1)


def test_a_hold_of_zero_is_none_and_not_the_servers(postgresql, command, server):
    postgresql.create("products", COLUMNS)
    table = '[tables.products]\nkeys = "product:{id}"\nversion = "version"'
    command.configure(postgresql, table, 'again = "0"\nhold = "0"')
    with command.following():
        cache(server, "product:1")
        postgresql.sql("INSERT INTO products (id, version) VALUES (1, 7)")
        until(lambda: not left(server))
        assert not server.exists("product:1")


def test_a_truncate_sweeps_the_keys_of_its_table(database, command, server):
    database.create("products", COLUMNS)
    command.configure(database, PRODUCTS + 'tags = ["category:{category}"]\nsweep = ["page:*"]')
    with command.following():
        server.mset({f"product:{number}": "cached" for number in range(2500)})
        cache(server, "{shop}slug:lamp", "page:1", "user:1")
        server.rpush("product:9999", "item")
        database.sql("/* nightly */ TRUNCATE TABLE products")
        until(lambda: server.dbsize() == 3 and "WRONGTYPE" in command.log())
        assert server.exists("user:1", "product:9999") == 2


def test_a_view_from_before_a_sweep_cannot_fill_its_keys(database, command, server):
    database.create("products", COLUMNS)
    command.configure(database, PRODUCTS + 'tags = ["category:{category}"]')
    fill(server, "user:0", "x", time.monotonic())  # The server's history begins with this.
    with command.following():
        view = time.monotonic()
        database.sql("TRUNCATE products")
        command.catch_up()
        assert not fill(server, "product:1", "old", view)
        assert not fill(server, "{shop}slug:lamp", "old", view)
        assert not fill(server, "page:1", "old", view, "category:1")
        assert fill(server, "user:1", "x", view, "group:1")
        until(lambda: fill(server, "product:1", "new", time.monotonic()))


def test_ordinary_changes_never_sweep_the_keys_of_a_text_column(database, command, server):
    is_postgresql = hasattr(database, "dsn")
    text = "text" if is_postgresql else "text COLLATE latin1_bin"
    database.create("products", f"id int PRIMARY KEY, slug {text}, price int")
    command.configure(database, PRODUCTS)
    slug = "\x81" + secrets.token_hex(2000)  # Not in cp1252, and stored outside PostgreSQL's row.
    with command.following():
        server.config_resetstat()
        for statement in [
            f"INSERT INTO products VALUES (1, '{slug}', 1)",
            "UPDATE products SET price = 2",
            "UPDATE products SET slug = NULL",
        ]:
            cache(server, "{shop}slug:" + slug, "{shop}slug:lamp")
            database.sql(statement)
            until(lambda: left(server) == {"{shop}slug:lamp"})
        assert "cmdstat_scan" not in server.info("commandstats")


def test_a_sweep_spares_keys_that_no_row_can_have(database, command, server):
    database.create("products", COLUMNS)
    command.configure(database, PRODUCTS)
    others = {"product:next-id", "product:1:views", "product:"}
    cache(server, "product:1", "product:-2", *others)
    with command.following():
        assert left(server) == others


def test_a_sweep_finds_the_keys_of_a_columns_earlier_type(postgresql, command, server):
    postgresql.create("products", "id text PRIMARY KEY")
    command.configure(postgresql, '[tables.products]\nkeys = "product:{id}"')
    id = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    with command.following():
        cache(server, "product:lamp")
        postgresql.sql("ALTER TABLE products ALTER id TYPE uuid USING md5(id)::uuid")
        until(lambda: not left(server))
        command.catch_up()
        cache(server, "product:add", f"product:{id}")
        postgresql.sql("TRUNCATE products")
        until(lambda: left(server) == {"product:add"})


def test_a_full_server_does_not_hold_the_log_up(postgresql, command, server):
    postgresql.create("products", COLUMNS)
    more = 'version = "version"\nguard = { filter = "products", item = "{id}" }'
    command.configure(postgresql, PRODUCTS + more, 'again = "100ms"')
    with command.following():
        cache(server, "product:1", "product:2")
        server.config_set("maxmemory", 1, "cache.maxmemory-repeats", 1)
        server.delete("products")
        try:
            for id in (1, 2):
                postgresql.sql("INSERT INTO products VALUES (%s, 'lamp', 1, 1)", id)
                until(lambda id=id: f"product:{id}" not in left(server))
        finally:
            server.config_set("maxmemory", 0, "cache.maxmemory-repeats", "10%")
    assert "invalidated, but" in command.log() and "trying again" not in command.log()


def test_a_cluster(postgresql, command, cluster_port):
    postgresql.create("products", COLUMNS)
    command.redis = f'url = "redis://{HOST}:{cluster_port}"\ncluster = true'
    command.configure(postgresql, PRODUCTS + 'tags = ["products", "category:{category}"]')
    keys = [f"product:{number}" for number in range(1, 31)]
    command.client = cluster = redis.RedisCluster(HOST, cluster_port)
    with cluster, command.following():
        for statement in [
            "INSERT INTO products SELECT generate_series(1, 30), NULL, 7",
            "TRUNCATE products",
        ]:
            cache(cluster, *keys)
            cluster.execute_command("CACHE.SETJITTER", "page", "x", 600, "TAGS", 1, "products")
            cluster.execute_command("CACHE.SETJITTER", "list", "x", 600, "TAGS", 1, "category:7")
            postgresql.sql(statement)
            every = [*keys, "page", "list"]
            until(lambda all=every: not any(cluster.execute_command("CACHE.VALUE", k) for k in all))


def test_a_sweep_says_that_a_key_has_moved_behind_it(cluster_port):
    sweep = Sweep(whole={"moving:*"})
    with redis.RedisCluster(HOST, cluster_port) as cluster:
        assert Sender(cluster, ()).sweep(sweep)
        first, *_, last = cluster.get_primaries()
        key = next(it for n in range(99) if cluster.get_node_from_key(it := f"moving:{n}") == last)
        slot, source, target = cluster.keyslot(key), last.redis_connection, first.redis_connection
        steps = iter([None, lambda: source.migrate(HOST, first.port, key, 0, 10_000)])
        cache(cluster, key)
        target.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source.cluster("MYID"))
        try:
            sender = Sender(cluster, (), keep_alive=lambda: (step := next(steps, None)) and step())
            assert not sender.sweep(sweep)
        finally:
            target.flushall()
            target.execute_command("CLUSTER", "SETSLOT", slot, "STABLE")


@pytest.mark.parametrize("via_root", [False, True])
def test_a_partitioned_table(postgresql, command, server, via_root):
    postgresql.sql("CREATE TABLE orders (id int PRIMARY KEY) PARTITION BY RANGE (id)")
    postgresql.sql("ALTER PUBLICATION cache ADD TABLE orders")
    postgresql.sql(f"ALTER PUBLICATION cache SET (publish_via_partition_root = {via_root})")
    postgresql.sql("CREATE TABLE low PARTITION OF orders FOR VALUES FROM (0) TO (10)")
    command.configure(postgresql, '[tables."public.orders"]\nkeys = ["order:{id}"]')
    with command.following():
        cache(server, "order:15")
        postgresql.sql("CREATE TABLE high PARTITION OF orders FOR VALUES FROM (10) TO (20)")
        until(lambda: not left(server))
        cache(server, "order:1", "order:11", "order:12")
        postgresql.sql("INSERT INTO orders VALUES (1), (11)")
        until(lambda: left(server) == {"order:12"})
        postgresql.sql("TRUNCATE low")  # PostgreSQL does not publish this by way of the root.
        until(lambda: not left(server))


def test_a_column_that_the_log_leaves_out_is_a_wildcard(mysql, command, server):
    mysql.create("products", COLUMNS)
    mysql.sql("INSERT INTO products VALUES (1, 'lamp', 1, 1)")
    command.configure(mysql, '[tables.products]\nkeys = ["product[{id}]:{slug:plain}"]')
    with command.following():
        cache(server, "product[1]:lamp", "product[2]:desk", "product1:lamp")
        in_a_session(mysql, "SET binlog_row_image = MINIMAL", "DELETE FROM products")
        until(lambda: left(server) == {"product[2]:desk", "product1:lamp"})
    assert "binlog_row_image is not FULL" in command.log()


def test_only_the_truncate_of_the_mapped_table_counts(mysql, command, server):
    mysql.create("products", COLUMNS + ", picture blob, price decimal(9, 2), data json")
    mysql.sql("CREATE DATABASE other")
    mysql.create("other.products", "id int")
    command.configure(mysql, PRODUCTS)
    with command.following():
        cache(server, "product:1", "product:2")
        mysql.sql("INSERT INTO other.products VALUES (2)")
        mysql.sql("TRUNCATE other.products")
        mysql.sql("FLUSH BINARY LOGS")
        mysql.sql("INSERT INTO products (id, picture, price, data) VALUES (1, x'ff00', 1.5, '[]')")
        until(lambda: left(server) == {"product:2"})
        mysql.sql("truncate `test`.`products`")
        until(lambda: not left(server))


def test_with_no_sweep_patterns_it_finds_the_keys_by_their_tags(postgresql, command, server):
    postgresql.create("products", COLUMNS)
    command.configure(postgresql, '[tables.products]\ntags = ["category:{category}"]')
    call = server.execute_command
    with command.following():
        call("CACHE.SETJITTER", "page:1", "x", 600, "TAGS", 2, "other", "category:1")
        call("CACHE.SETJITTER", "page:2", "x", 600, "TAGS", 1, "subcategory:1")
        token = call("CACHE.GETLOCK", "page:3")[2]
        postgresql.sql("TRUNCATE products")
        until(lambda: left(server) == {"page:2"} and not server.exists("page:3"))
        assert call("CACHE.SETJITTER", "page:3", "x", 600, "TOKEN", token) is None


def test_a_sweep_is_repeated_for_keys_that_a_replica_has_filled_since(postgresql, command, server):
    postgresql.create("products", COLUMNS)
    command.configure(postgresql, PRODUCTS, 'again = "300ms"')
    server.config_resetstat()
    with command.following():  # Its first start sweeps, with a SCAN for each of the two names.
        assert server.info("commandstats")["cmdstat_scan"]["calls"] == 4


def test_a_child_by_inheritance(postgresql, command, server):
    postgresql.create("products", COLUMNS)
    postgresql.sql("CREATE TABLE books (isbn text, PRIMARY KEY (id)) INHERITS (products)")
    postgresql.sql("ALTER PUBLICATION cache ADD TABLE books")
    command.configure(postgresql, '[tables.products]\nkeys = "product:{id}"')
    with command.following():
        cache(server, "product:1", "product:2")
        postgresql.sql("INSERT INTO books (id) VALUES (1)")
        until(lambda: left(server) == {"product:2"})


@pytest.mark.parametrize("key", ["page:{a}:{b}", "page:{a}-{b}.html", "{{{a}}}2_{b}", "p{a}0x{b}"])
@pytest.mark.parametrize("text", ["plain", "a:b%{c}", "a-b_x.c"])
def test_it_also_spells_a_key_as_the_decorator_does(server, key, text):
    page = Cache(server).cached(key, 60)(lambda a, b: b"")
    assert page.key(text, text) in Template(key).keys({"a": text, "b": text})


@pytest.mark.parametrize(("form", "value"), [("integer", -7), ("uuid", UUID(int=2**127 - 1))])
def test_a_sweep_knows_the_decorators_key(server, form, value):
    key = "page:{a}-{b}"
    page = Cache(server).cached(key, 60)(lambda a, b: b"")
    assert re.fullmatch(Template(key).expression({"a": form, "b": form}), page.key(value, value))
