"""Whatever MySQL or MariaDB writes to its log is followed exactly, or invalidates more."""

import pytest
from keys import cache, in_a_session, left

import databases
from cacheguard.change_log.mysql_statements import Statement
from servers import until

IS_MYSQL = databases.MYSQL is databases.Mysql
PRODUCTS = '[tables.products]\nkeys = ["product:{id}"]\n'

# A column's type, a value, and its name's style and spelling.
NAMED = [
    ("tinyint", "-128", "", "-128"),
    ("year", "2155", "", "2155"),
    ("mediumint unsigned", "16777215", "", "16777215"),
    ("bigint", "-9223372036854775808", "", "-9223372036854775808"),
    ("bigint unsigned", "18446744073709551615", "", "18446744073709551615"),
    ("int(5) zerofill", "42", ":05", "00042"),
    ("int(5) zerofill", "42", ":plain", "42"),
    ("boolean", "true", ":True/False", "True"),
    ("boolean", "false", ":yes/no", "no"),
    ("decimal(30, 12)", "-123456789012.000000000345", ":plain", "-123456789012.000000000345"),
    ("decimal(3, 3)", "0.05", ":plain", "0.050"),
    ("decimal(18, 0)", "1000000000", "", "1000000000"),
    ("date", "'2024-02-31'", "", "2024-02-31"),
    ("date", "'0000-00-00'", "", "0000-00-00"),
    ("varchar(300) COLLATE utf8mb4_bin", "'É🛋 '", "", "É🛋 "),
    ("char(100) COLLATE utf8mb4_bin", "'pad '", "", "pad"),
    ("char(9) COLLATE utf16_bin", "'é🛋'", "", "é🛋"),
    ("char(9) COLLATE utf32_bin", "'é'", "", "é"),
    ("text COLLATE latin1_bin", "'é€'", "", "é€"),
    ("varchar(9)", "'Émile'", ":lower", "émile"),
    ("enum('a', 'é') CHARACTER SET latin1", "'é'", "", "é"),
    ("enum('a', 'é', 'b') CHARACTER SET utf16", "'é'", "", "é"),
]
UNNAMED = [
    ("float", "1.5"),
    ("double", "1.5"),
    ("bit(9)", "257"),
    ("set('a', 'b')", "'a,b'"),
    ("time(3)", "'-838:59:58.5'"),
    ("datetime(6)", "'2024-02-31 01:02:03.4'"),
    ("timestamp(1) NULL", "'0000-00-00'"),
    ("binary(3) DEFAULT x'ff'", "x'ff'"),  # MariaDB prints this default as it is.
    ("longblob", "repeat(x'ff', 70000)"),
    ("json", """'{"a": [1]}'"""),
    ("point", "point(1, 2)"),
    ("int", "NULL"),
]
OF_MARIADB = [
    ("text COMPRESSED", "repeat('a', 999)"),
    ("varchar(255) COMPRESSED CHARACTER SET latin1", "repeat('a', 255)"),
    ("varchar(254) COMPRESSED CHARACTER SET latin1", "'a'"),
    ("uuid", "uuid()"),
    ("inet6", "'::1'"),
]


def test_each_type_is_spelled_rightly_or_passed_over(mysql, command, server):
    version = tuple(map(int, mysql.sql("SELECT version()")[0][0].split(".")[:2]))
    unnamed = UNNAMED + ([] if IS_MYSQL else OF_MARIADB)
    if version >= ((9, 0) if IS_MYSQL else (11, 7)):
        unnamed += [("vector(2)", "x'0000803f00000040'")]
    columns = [(kind, value) for kind, value, *_ in unnamed + NAMED]
    mysql.create("products", ", ".join(f"c{at} {kind}" for at, (kind, _) in enumerate(columns)))
    named = list(enumerate(NAMED, len(unnamed)))
    keys = [f"key{at}:{{c{at}{style}}}" for at, (_, _, style, _) in named]
    command.configure(mysql, f"[tables.products]\nkeys = {keys}")
    others = {f"key{at}:other" for at, _ in named}
    with command.following():
        for statement in [
            f"INSERT INTO products VALUES ({', '.join(value for _, value in columns)})",
            "UPDATE products SET c0 = 2, c9 = json_set(c9, '$.a', 2)",
            "DELETE FROM products",
        ]:
            cache(server, *others, *(f"key{at}:{spelled}" for at, (*_, spelled) in named))
            partial = ["SET binlog_row_value_options = PARTIAL_JSON"] * IS_MYSQL
            in_a_session(mysql, "SET sql_mode = ALLOW_INVALID_DATES", *partial, statement)
            until(lambda: left(server) <= others)
        assert left(server) == others


def test_what_it_cannot_read_invalidates_the_table_and_it_goes_on(mysql, command, server):
    mysql.create("products", "id int PRIMARY KEY, note text")
    mysql.sql("CREATE VIEW shown AS SELECT * FROM products")
    command.configure(mysql, PRODUCTS)
    sessions = [
        ["SET binlog_format = STATEMENT", "INSERT INTO shown VALUES (1, '')"],
        ["ALTER TABLE products PARTITION BY HASH (id) PARTITIONS 2"],
        ["ALTER TABLE products TRUNCATE PARTITION p0"],
        ["SET sql_log_bin = 0", "ALTER TABLE products MODIFY note mediumtext"],
    ]
    if IS_MYSQL:
        compressed = "INSERT INTO products VALUES (2, repeat('a', 9999))"
        sessions += [["SET binlog_transaction_compression = ON", compressed]]
    else:
        old_format = "SET GLOBAL mysql56_temporal_format = "
        sessions += [
            ["SET binlog_alter_two_phase = ON", "ALTER TABLE products FORCE"],
            [f"{old_format} OFF", "ALTER TABLE products ADD old datetime(6)", f"{old_format} ON"],
            ["INSERT INTO products VALUES (2, '', now())"],
            ["ALTER TABLE products DROP old"],
        ]
    with command.following():
        for statements in sessions:
            cache(server, "product:0", "user:0")
            in_a_session(mysql, *statements)
            until(lambda: left(server) == {"user:0"})
            command.catch_up()  # A second sweep must not pass for the next one's.
        cache(server, "product:0", "product:3")
        mysql.sql("INSERT INTO products VALUES (3, '')")
        until(lambda: left(server) == {"user:0", "product:0"})
    assert "the statement INSERT" in command.log()
    assert ("compression" if IS_MYSQL else "old has type 12") in command.log()


def test_compressed_events_and_xa_are_followed_exactly(mysql, command, server):
    mysql.create("products", "id int PRIMARY KEY, note text")
    command.configure(mysql, PRODUCTS)
    with command.following():
        cache(server, "product:0", "product:1")
        compress = [] if IS_MYSQL else ["SET GLOBAL log_bin_compress = ON"]
        insert = "INSERT INTO products VALUES (1, repeat('a', 999))"
        in_a_session(mysql, *compress, insert, *(it.replace("ON", "OFF") for it in compress))
        until(lambda: left(server) == {"product:0"})

        cache(server, "product:1")
        for statement in ["XA START 'a'", "DELETE FROM products", "XA END 'a'", "XA PREPARE 'a'"]:
            mysql.sql(statement)
        until(lambda: left(server) == {"product:0"})
        cache(server, "product:1")
        mysql.sql("XA COMMIT 'a'")
        until(lambda: left(server) == {"product:0"})


def test_a_cascade_invalidates_the_tables_below(mysql, command, server):
    mysql.create("shops", "id int PRIMARY KEY, name text")
    cascade = "FOREIGN KEY (above) REFERENCES {} (ID) ON DELETE CASCADE ON UPDATE CASCADE"
    # In a dump's order, in which the key keeps its own spelling of the column.
    products = f"CREATE TABLE products (id int PRIMARY KEY, above int, {cascade.format('shelves')})"
    in_a_session(mysql, "SET foreign_key_checks = 0", products)
    mysql.create("shelves", f"id int PRIMARY KEY, above int, {cascade.format('shops')}")
    for table in ("shops", "shelves", "products"):
        mysql.sql(f"INSERT INTO {table} VALUES (1, 1)")
    command.configure(mysql, PRODUCTS)
    with command.following():
        cache(server, "product:1", "product:2")
        mysql.sql("UPDATE shops SET name = 'new'")
        mysql.sql("INSERT INTO products VALUES (2, 1)")
        until(lambda: left(server) == {"product:1"})
        for statement in ["UPDATE shelves SET id = 2", "DELETE FROM shops"]:
            cache(server, "product:1")
            mysql.sql(statement)
            until(lambda: not left(server))


@pytest.mark.skipif(IS_MYSQL, reason="Only MariaDB has system versioning")
@pytest.mark.parametrize(
    "period",
    [
        "",
        ", since timestamp(6) AS ROW START, till timestamp(6) AS ROW END"
        ", PERIOD FOR SYSTEM_TIME (since, till)",
    ],
    ids=["hidden", "named"],
)
def test_a_delete_that_is_logged_as_an_update_cascades_too(mysql, command, server, period):
    mysql.sql(f"CREATE TABLE shops (id int PRIMARY KEY, name text{period}) WITH SYSTEM VERSIONING")
    mysql.create("products", "id int PRIMARY KEY, shop int REFERENCES shops (id) ON DELETE CASCADE")
    mysql.sql("INSERT INTO shops (id) VALUES (1)")
    mysql.sql("INSERT INTO products VALUES (1, 1)")
    command.configure(mysql, PRODUCTS)
    with command.following():
        cache(server, "product:1", "product:2")
        mysql.sql("UPDATE shops SET name = 'new'")
        mysql.sql("INSERT INTO products VALUES (2, 1)")
        until(lambda: left(server) == {"product:1"})
        mysql.sql("DELETE FROM shops")
        until(lambda: not left(server))


@pytest.mark.parametrize(
    ("schema", "text", "changes"),
    [
        ("shop", "/* nightly */ truncate `products`", True),
        ("other", 'TRUNCATE shop . "Products"', True),
        ("other", "TRUNCATE shop./* which */products", True),
        ("shop", "TRUNCATE other.products", False),
        ("shop", "TRUNCATE .products", True),
        ("other", "TRUNCATE products", False),
        ("shop", "RENAME TABLE products TO old, new TO products", True),
        ("shop", "ALTER TABLE sales EXCHANGE PARTITION p WITH TABLE products", True),
        ("shop", "/*!40000 DROP TABLE products */", True),
        ("shop", "SET STATEMENT lock_wait_timeout=1 FOR DROP TABLE products_old", False),
        ("other", "DROP DATABASE IF EXISTS `shop`", True),
        ("shop", "DROP DATABASE other", False),
        ("shop", "CREATE UNIQUE INDEX name ON products (name)", False),
        ("shop", "CREATE TABLE sales (id int REFERENCES shop.products (id))", False),
        ("shop", "GRANT SELECT ON products TO reader", False),
        ("other", "SELECT `other`.`restock`()", True),
        ("shop", "DROP TABLE sales, -- No longer used.\n  products", True),
        ("shop", "TRUNCATE # or the like\n  products", True),
        ("shop", "ANALYZE UPDATE products SET price = 0", True),
        ("shop", "ANALYZE TABLE products", False),
        ("shop", "CREATE TABLE report AS SELECT restock()", True),
        ("other", "UPDATE stock SET count = 0", True),
        ("", "INSERT INTO mysql.heartbeat VALUES (1)", False),
    ],
)
def test_which_statements_can_change_a_table(schema, text, changes):
    assert Statement(text, schema).may_change("shop", "products") == changes
