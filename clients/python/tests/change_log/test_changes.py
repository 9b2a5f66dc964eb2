"""What each change invalidates, through the command."""

import pytest
import redis

from servers import HOST, until

PRODUCTS = '[tables.products]\nkeys = ["product:{id}", "{{shop}}slug:{slug}"]\n'
COLUMNS = "id int PRIMARY KEY, slug varchar(99), category int, version bigint"


def cache(server, *keys):
    for key in keys:
        server.set(key, "cached")


def left(server):
    return {key.decode() for key in server.keys("*") if server.execute_command("CACHE.VALUE", key)}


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
    ("kind", "column", "time"),
    [
        ("postgresql", "timestamptz", "2001-09-09 03:46:40.25+02"),
        ("postgresql", "timestamp", "2001-09-09 01:46:40.25"),
        ("mariadb", "datetime(6)", "2001-09-09 01:46:40.25"),
    ],
)
def test_a_timestamp_is_a_version_in_microseconds(request, command, server, kind, column, time):
    database = request.getfixturevalue(kind)
    database.create("products", f"id int PRIMARY KEY, slug text, updated {column}")
    command.configure(database, PRODUCTS + 'version = "updated"')
    with command.following():
        database.sql("INSERT INTO products VALUES (1, 'lamp', %s)", time)
        until(lambda: server.exists("product:1"))
        assert inspect(server, "product:1")[b"floor"] == b"1000000000250000"


def test_stale_and_again_go_with_each_invalidation(postgresql, command, server):
    postgresql.create("products", COLUMNS)
    command.configure(
        postgresql, '[tables.products]\nkeys = "again:{id}"', 'stale = "1h"\nagain = "1h"'
    )
    with command.following():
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
        server.rpush("product:list", "item")
        database.sql("/* nightly */ TRUNCATE TABLE products")
        until(lambda: server.dbsize() == 2 and "WRONGTYPE" in command.log())
        assert server.exists("user:1", "product:list") == 2


def test_a_full_server_does_not_hold_the_log_up(postgresql, command, server):
    postgresql.create("products", COLUMNS)
    command.configure(postgresql, PRODUCTS + 'version = "version"', 'replay = "0"')
    with command.following():
        cache(server, "product:1", "product:2")
        server.config_set("maxmemory", 1, "cache.maxmemory-repeats", 1)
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
    command.configure(postgresql, PRODUCTS + 'tags = ["products"]')
    keys = [f"product:{number}" for number in range(1, 31)]
    with redis.RedisCluster(HOST, cluster_port) as cluster, command.following():
        for statement in [
            "INSERT INTO products SELECT generate_series(1, 30)",
            "TRUNCATE products",
        ]:
            cache(cluster, *keys)
            cluster.execute_command("CACHE.SETJITTER", "page", "x", 600, "TAGS", 1, "products")
            postgresql.sql(statement)
            until(
                lambda: not any(cluster.execute_command("CACHE.VALUE", k) for k in [*keys, "page"])
            )


@pytest.mark.parametrize("via_root", [False, True])
def test_a_partitioned_table(postgresql, command, server, via_root):
    postgresql.sql("CREATE TABLE orders (id int PRIMARY KEY) PARTITION BY RANGE (id)")
    postgresql.sql("ALTER PUBLICATION cache ADD TABLE orders")
    postgresql.sql(f"ALTER PUBLICATION cache SET (publish_via_partition_root = {via_root})")
    postgresql.sql("CREATE TABLE low PARTITION OF orders FOR VALUES FROM (0) TO (10)")
    command.configure(postgresql, '[tables."public.orders"]\nkeys = ["order:{id}"]')
    with command.following():
        cache(server, "order:1", "order:11", "order:12")
        postgresql.sql("CREATE TABLE high PARTITION OF orders FOR VALUES FROM (10) TO (20)")
        postgresql.sql("INSERT INTO orders VALUES (1), (11)")
        until(lambda: left(server) == {"order:12"})


def test_a_column_that_the_log_leaves_out_is_a_wildcard(mariadb, command, server):
    mariadb.create("products", COLUMNS)
    mariadb.sql("INSERT INTO products VALUES (1, 'lamp', 1, 1)")
    command.configure(mariadb, '[tables.products]\nkeys = ["product[{id}]:{slug}"]')
    with command.following():
        cache(server, "product[1]:lamp", "product[2]:desk", "product1:lamp")
        mariadb.sql("SET STATEMENT binlog_row_image = MINIMAL FOR DELETE FROM products")
        until(lambda: left(server) == {"product[2]:desk", "product1:lamp"})


def test_only_the_truncate_of_the_mapped_table_counts(mariadb, command, server):
    mariadb.create("products", COLUMNS + ", picture blob, price decimal(9, 2), data json")
    mariadb.sql("CREATE OR REPLACE DATABASE other")
    mariadb.create("other.products", "id int")
    command.configure(mariadb, PRODUCTS)
    with command.following():
        cache(server, "product:1", "product:2")
        mariadb.sql("INSERT INTO other.products VALUES (2)")
        mariadb.sql("TRUNCATE other.products")
        mariadb.sql("FLUSH BINARY LOGS")
        mariadb.sql(
            "INSERT INTO products (id, picture, price, data) VALUES (1, x'ff00', 1.5, '[]')"
        )
        until(lambda: left(server) == {"product:2"})
        mariadb.sql("truncate `test`.`products`")
        until(lambda: not left(server))
