"""A mistake is an error at start-up that names its place."""

import pytest

import servers
from cacheguard.change_log import config
from cacheguard.change_log.changes import SetupError
from servers import HOST

FILE = """
again = "1s"
[redis]
url = "redis://localhost"
[postgresql]
dsn = "dbname=shop"
[tables.products]
keys = ["product:{id}"]
"""
PRODUCTS = '[tables.products]\nkeys = ["product:{id}"]\n'


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ('"1s"', "1s", "line 2"),
        ('"1s"', "1000", "again: expected up to an hour, with a unit"),
        ('"1s"', '"2h"', "again: expected up to an hour"),
        ("url =", "URL =", "redis.URL: no such setting; did you mean url"),
        ("[postgresql]", "[postgres]", "postgres: no such setting; did you mean postgresql"),
        ("[redis]", '[redis]\ncluster = "yes"', "redis.cluster: expected true or false"),
        ("[redis]", '[redis]\nsentinels = ["a"]', "redis.master: is missing"),
        ("[redis]", "[mysql]\n[redis]", "either [postgresql] or [mysql]"),
        ("dbname=shop", "${NO_SUCH}", "postgresql.dsn: the environment has no variable NO_SUCH"),
        ("tables.products", "tables.shop.products", '[tables."shop.products"]'),
        ("keys =", "key =", "tables.products.key: no such setting; did you mean keys"),
        ('["product:{id}"]', "[]", "tables.products: has no keys and no tags"),
        ('["product:{id}"]', "[1]", "tables.products.keys: expected a list of strings"),
        ("keys =", 'version = ""\nkeys =', "tables.products.version: is empty"),
        ("{id}", "{id", "tables.products.keys: 'product:{id'"),
        ("{id}", "{}", "a column's name"),
        ("{id}", "${id}", "with no $"),
        ("{id}", "*", "a key is no pattern"),
        ("product:{id}", "{id}", "needs some fixed text"),
    ],
)
def test_a_mistake_in_the_file(tmp_path, right, wrong, message):
    path = tmp_path / "cache.toml"
    path.write_text(FILE.replace(right, wrong))
    with pytest.raises(SetupError) as error:
        config.read(path)
    assert message in str(error.value)


def test_a_file_from_windows_with_a_secret_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "dbname=$hop")
    path = tmp_path / "cache.toml"
    path.write_text(FILE.replace("dbname=shop", "${DATABASE_URL}"), "utf-8-sig", newline="\r\n")
    assert config.read(path).database.dsn == "dbname=$hop"


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (PRODUCTS.replace("products", "product"), "cache.toml: tables.product: "),
        (PRODUCTS.replace("{id}", "{sku}"), "no column 'sku', only id, name"),
        (PRODUCTS + 'version = "name"', "tables.products.version: name is of type text"),
    ],
    ids=["table", "column", "version"],
)
def test_a_file_that_does_not_fit_the_database(database, command, tables, message):
    database.create("products", "id int PRIMARY KEY, name text")
    command.configure(database, tables)
    assert message in command.refusal("--check")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("ALTER TABLE products REPLICA IDENTITY DEFAULT", "products REPLICA IDENTITY FULL"),
        ("ALTER PUBLICATION cache DROP TABLE products", "ADD TABLE products"),
        ("ALTER PUBLICATION cache SET (publish = 'insert')", "must publish"),
        ("DROP PUBLICATION cache", "CREATE PUBLICATION"),
        ("SELECT pg_drop_replication_slot('cache')", "pg_create_logical_replication_slot"),
    ],
)
def test_postgresql_would_not_publish_enough(postgresql, command, statement, message):
    postgresql.create("products", "id int PRIMARY KEY, name text")
    postgresql.sql(statement)
    command.configure(postgresql, PRODUCTS + 'tags = ["name:{name}"]')
    assert message in command.refusal()


def test_mariadb_would_not_log_enough(mariadb, command):
    mariadb.create("products", "id int PRIMARY KEY")
    command.configure(mariadb, PRODUCTS)
    mariadb.sql("SET GLOBAL binlog_row_metadata = MINIMAL")
    try:
        assert "binlog_row_metadata = 'FULL'" in command.refusal()
    finally:
        mariadb.sql("SET GLOBAL binlog_row_metadata = FULL")


def test_a_server_without_the_module(postgresql, command):
    with servers.standalone(module=False) as port:
        command.redis = f'url = "redis://{HOST}:{port}"'
        command.configure(postgresql, PRODUCTS)
        assert "redis.url: the server has not loaded" in command.refusal()
