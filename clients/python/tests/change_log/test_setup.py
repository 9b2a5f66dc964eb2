"""A mistake is an error at start-up that names its place."""

import re
from pathlib import Path
from urllib.parse import quote

import pytest
from psycopg.conninfo import conninfo_to_dict
from redis.connection import parse_url

import databases
import servers
from cacheguard.change_log import config
from cacheguard.change_log.changes import SetupError
from servers import HOST, PATIENCE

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
        ("[postgresql]", '[postgresql]\nslot = "Cache"', "postgresql.slot: expected up to 63"),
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
        ("{id}", "{id:title}", "after a column's colon comes plain"),
        ("keys =", 'guard = { filter = "f" }\nkeys =', "tables.products.guard.item: is missing"),
        ("keys =", 'guard = { filter = "f", item = "id" }\nkeys =', "a column in braces"),
        ("again =", 'name = "my shop"\nagain =', "name: expected only letters"),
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
    "password", ["p@ss", "12/3", "a#b?c", "[a:b] é", "50%off", "a@b/c@d", "a?b=c"]
)
@pytest.mark.parametrize("user", ["me", "me@shop"])
@pytest.mark.parametrize("spell", [str, quote], ids=["pasted", "escaped"])
def test_no_part_of_a_password_is_taken_for_the_host(tmp_path, monkeypatch, user, password, spell):
    rest = f"{user}:{spell(password)}@{HOST}:1/0"
    monkeypatch.setenv("URL", f"postgresql://{rest}?application_name=a@b\n")
    path = tmp_path / "cache.toml"
    path.write_text(FILE.replace("localhost", rest).replace("dbname=shop", "${URL}"), "utf-8")
    settings = config.read(path)
    dsn, url = conninfo_to_dict(settings.database.dsn), parse_url(settings.redis.url)
    assert (dsn["user"], dsn["password"], dsn["host"]) == (user, password, HOST)
    assert (url["username"], url["password"], url["host"]) == (user, password, HOST)
    assert dsn["application_name"] == "a@b"


@pytest.mark.parametrize(
    "url",
    ["unix:///run/redis@1.sock", "redis://localhost:1?password=a@b", "redis://u:p@h:/0?x=a@b"],
)
def test_a_url_with_no_user_is_left_alone(tmp_path, url):
    path = tmp_path / "cache.toml"
    path.write_text(FILE.replace("redis://localhost", url))
    assert config.read(path).redis.url == url


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("?decode_responses=True", "redis.url: remove decode_responses"),
        ("?no_such=1", "redis.url: expected redis://"),
        ("secret", "redis.url: expected redis://"),
    ],
)
def test_a_redis_url_that_it_cannot_use(postgresql, command, port, rest, message):
    command.redis = f'url = "redis://{HOST}:{port}{rest}"'
    command.configure(postgresql, PRODUCTS)
    assert message in command.problem() and "secret" not in command.problem()


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("User", "exact"),
        ('"public.User"', "exact"),
        ("""'public."User"'""", "exact"),
        ("USER", "folded"),
    ],
)
def test_a_name_with_capitals_is_first_taken_as_it_is(postgresql, command, name, column):
    postgresql.create('"User"', "exact int")
    postgresql.create('"user"', "folded int")
    command.configure(postgresql, f'[tables.{name}]\nkeys = "user:{{{column}}}"')
    assert command.problem() is None


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (PRODUCTS.replace("products", "product"), "tables.product: "),
        (PRODUCTS.replace("{id}", "{sku}"), "no column 'sku', only id, name"),
        (PRODUCTS + 'version = "name"', "tables.products.version: name is of type text"),
    ],
    ids=["table", "column", "version"],
)
def test_a_file_that_does_not_fit_the_database(database, command, tables, message):
    database.create("products", "id int PRIMARY KEY, name text")
    command.configure(database, tables)
    assert message in command.problem()


def test_check_proves_the_set_up_and_writes_nothing(database, command, server):
    command.configure(database, PRODUCTS)
    refused = command.run("--check")
    assert refused.returncode == 1 and "cache.toml: tables.products: " in refused.stderr
    database.create("products", "id int PRIMARY KEY")
    assert command.run("--check").stdout == "Ready to follow products\n"
    assert server.dbsize() == 0


PLAIN = "CREATE TABLE products (id int PRIMARY KEY, name text)"
GENERATED = PLAIN.replace("text)", "text, twice int GENERATED ALWAYS AS (2 * id) STORED)")
PARTITIONED = f"{PLAIN} PARTITION BY RANGE (id); CREATE TABLE rest PARTITION OF products DEFAULT"
FULL = "ALTER TABLE products REPLICA IDENTITY FULL"
ADD = "ALTER PUBLICATION cache ADD TABLE products"
VIA_ROOT = "ALTER PUBLICATION cache SET (publish_via_partition_root)"


@pytest.mark.parametrize(
    ("statements", "problem"),
    [
        ([PLAIN], None),
        ([PLAIN, "DROP PUBLICATION cache"], None),
        ([PLAIN, "SELECT pg_drop_replication_slot('cache')"], None),
        ([PLAIN.replace(" PRIMARY KEY", "")], None),
        ([PLAIN.replace("KEY", "KEY DEFERRABLE")], None),
        ([PLAIN, "CREATE TABLE books () INHERITS (products); INSERT INTO books VALUES (5)"], None),
        ([PARTITIONED], None),
        ([PARTITIONED, VIA_ROOT], None),
        ([PLAIN, "DROP PUBLICATION cache; CREATE PUBLICATION cache FOR ALL TABLES"], None),
        ([PLAIN, "ALTER PUBLICATION cache ADD TABLES IN SCHEMA public"], None),
        ([GENERATED, ADD], "it has a generated column"),
        ([GENERATED, FULL], "publishing it could make updates fail"),
        ([PLAIN, f"{ADD} (id, name)"], "a publication lists its columns"),
        ([PLAIN, ADD, "CREATE PUBLICATION other FOR TABLE products (id)"], "lists its columns"),
        ([PLAIN, f"{ADD} WHERE (id > 5)"], "with a row filter"),
        ([PLAIN.replace("TABLE", "UNLOGGED TABLE")], "unlogged"),
        ([PLAIN, "ALTER PUBLICATION cache SET (publish = 'insert')"], "must publish"),
    ],
)
def test_following_its_advice_never_stops_the_writes(postgresql, command, statements, problem):
    for statement in statements:
        postgresql.sql(statement)
    command.configure(postgresql, PRODUCTS + 'tags = ["name:{name}"]')
    for _ in range(6):
        _, _, advice = (command.problem() or "").partition("Run: ")
        if advice:
            postgresql.sql(advice)
        postgresql.sql("INSERT INTO products VALUES (1); UPDATE products SET name = 'new'")
        postgresql.sql("DELETE FROM products WHERE id = 1")
        if not advice:
            break
    assert problem in command.problem() if problem else command.problem() is None


def test_its_advice_does_not_stop_the_writes_of_a_later_partition(postgresql, command):
    postgresql.sql("CREATE TABLE products (id int) PARTITION BY LIST (id)")
    postgresql.sql("CREATE TABLE first PARTITION OF products FOR VALUES IN (1)")
    command.configure(postgresql, PRODUCTS)
    for _ in ("the identity", "the publication"):
        postgresql.sql(command.problem().partition("Run: ")[2])
    assert command.problem() is None
    postgresql.sql("CREATE TABLE second PARTITION OF products FOR VALUES IN (2)")
    postgresql.sql("INSERT INTO products VALUES (2); DELETE FROM products")
    assert "ALTER TABLE second REPLICA IDENTITY FULL" in command.problem()


def test_a_user_who_may_not_read_the_log_is_told_what_to_grant(database, command):
    database.create("products", "id int PRIMARY KEY")
    command.configure(database, PRODUCTS + 'guard = { filter = "products", item = "{id}" }')
    if isinstance(database, databases.Postgresql):
        database.sql("CREATE ROLE reader LOGIN; GRANT USAGE ON SCHEMA public TO reader")
        command.file.write_text(command.file.read_text().replace("user=test", "user=reader"))
        rights = ["REPLICATION", "GRANT SELECT"]
    else:
        database.sql(f"REVOKE REPLICATION SLAVE ON *.* FROM follower@'{HOST}'")
        rights = ["GRANT REPLICATION SLAVE"]
    for right in rights:
        _, _, advice = command.problem().partition("Run: ")
        assert right in advice
        database.sql(advice)
    assert command.problem() is None


@pytest.mark.parametrize(
    ("kind", "column", "problem"),
    [
        ("postgresql", "boolean", "{name:true/false}"),
        ("postgresql", "char(5)", "{name:plain}"),
        ("postgresql", "numeric(5, 2)", "{name:plain}"),
        ("postgresql", "text COLLATE caseless", "{name:lower}"),
        ("postgresql", "flag", "{name:true/false}"),
        ("mysql", "boolean", "{name:true/false}"),
        ("mysql", "varchar(9)", "{name:lower}"),
        ("mysql", "int(5) ZEROFILL", "{name:05}"),
        ("mysql", "binary(16)", "a name cannot hold"),
        ("mysql", "varchar(9) COLLATE sjis_bin", "a name cannot hold"),
    ],
)
def test_a_column_whose_spelling_is_in_doubt(request, command, kind, column, problem):
    database = request.getfixturevalue(kind)
    if kind == "postgresql":
        caseless = "provider = icu, locale = 'und-u-ks-level2', deterministic = false"
        database.sql(f"CREATE DOMAIN flag boolean; CREATE COLLATION caseless ({caseless})")
    database.create("products", f"id int PRIMARY KEY, name {column}")
    command.configure(database, PRODUCTS.replace("{id}", "{name}"))
    assert problem in command.problem()
    if problem.startswith("{"):
        command.configure(database, PRODUCTS.replace("{id}", problem))
        assert command.problem() is None


@pytest.mark.parametrize(
    ("kind", "harm", "cure", "cause"),
    [
        (
            "postgresql",
            "ALTER PUBLICATION cache DROP TABLE products",
            "ALTER PUBLICATION cache ADD TABLE products",
            "products is not published",
        ),
        (
            "mysql",
            "SET GLOBAL binlog_row_metadata = MINIMAL",
            "SET GLOBAL binlog_row_metadata = FULL",
            "binlog_row_metadata = 'FULL'",
        ),
        (
            "mysql",
            "SET GLOBAL init_connect = 'SET sql_log_bin = 0'",
            "SET GLOBAL init_connect = ''",
            "init_connect sets sql_log_bin",
        ),
    ],
)
def test_it_stops_when_the_proof_fails_and_then_makes_up_for_it(
    request, command, server, kind, harm, cure, cause
):
    database = request.getfixturevalue(kind)
    database.create("products", "id int PRIMARY KEY")
    command.configure(database, PRODUCTS)
    with command.following() as process:
        database.sql(harm)
        try:
            assert process.wait(PATIENCE) == 1 and cause in command.log()
            server.set("product:1", "cached")
            database.sql("INSERT INTO products VALUES (1)")
        finally:
            database.sql(cure)
    with command.following():
        servers.until(lambda: not server.exists("product:1"))


def test_a_filter_on_the_binary_log(mysql, command, server):
    mysql.create("products", "id int PRIMARY KEY")
    command.configure(mysql, PRODUCTS)
    with command.following() as process:
        try:
            mysql.restart("--binlog-ignore-db=test")
            assert process.wait(PATIENCE) == 1 and "binlog-ignore-db" in command.log()
            server.set("product:1", "cached")
            mysql.sql("INSERT INTO products VALUES (1)")
        finally:
            mysql.restart()
    with command.following():
        assert not server.exists("product:1")


def test_a_postgresql_standby_is_refused(postgresql, command):
    with databases.running(type(postgresql)) as standby:
        Path(standby.options["cwd"], "standby.signal").touch()
        standby.restart()
        command.configure(standby, PRODUCTS)
        assert "is a standby" in command.problem()


def test_a_replica_must_log_what_it_applies_and_cannot_feed_a_guard(mysql, command):
    mysql.create("products", "id int PRIMARY KEY")
    command.configure(mysql, PRODUCTS + 'guard = { filter = "products", item = "{id}" }')
    is_mysql = isinstance(mysql, databases.Mysql)
    source = "REPLICATION SOURCE TO SOURCE" if is_mysql else "MASTER TO MASTER"
    mysql.sql(f"CHANGE {source}_HOST = '{HOST}'")
    try:
        for setting, problem in [("OFF", "needs log_slave_updates"), ("ON", "Follow the primary")]:
            mysql.restart(f"--log-slave-updates={setting}", "--skip-slave-start")
            mysql.sql("START REPLICA SQL_THREAD")  # It connects to no source.
            assert problem in command.problem()
    finally:
        mysql.sql("STOP REPLICA")
        mysql.sql("RESET REPLICA ALL")
        mysql.restart()


def test_a_server_without_the_module(postgresql, command):
    with servers.standalone(module=False) as port:
        command.redis = f'url = "redis://{HOST}:{port}"'
        command.configure(postgresql, PRODUCTS)
        assert "redis.url: the server has not loaded" in command.problem()


def test_the_redis_user_of_the_manual(postgresql, command, server, port):
    manual = (Path(__file__).parents[4] / "docs/change-logs.md").read_text()
    [rules] = re.findall(r"^user follower (.*)", manual, re.MULTILINE)
    server.execute_command("ACL", "SETUSER", "follower", *rules.split())
    postgresql.create("products", "id int PRIMARY KEY")
    command.redis = f'url = "redis://follower:password@{HOST}:{port}"'
    more = 'tags = "id:{id}"\nguard = { filter = "products", item = "{id}" }'
    command.configure(postgresql, PRODUCTS + more)
    with command.following():
        postgresql.sql("INSERT INTO products VALUES (1)")
        servers.until(lambda: server.execute_command("CACHE.BFCHECK", "products", 1, 2) == [1, 0])
    assert "trying again" not in command.log()
    assert server.acl_dryrun("follower", "CLIENT", "PAUSE", 1) != b"OK"
    server.execute_command("ACL", "SETUSER", "follower", "-cache.confirm")
    assert "may not run CACHE.CONFIRM" in command.problem()
