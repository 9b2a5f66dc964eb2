"""A guard that a table feeds."""

import signal
import time

from cacheguard.change_log import config
from cacheguard.change_log.guards import MOST_BEHIND, FedGuard
from servers import until

PRODUCTS = '[tables.products]\nguard = { filter = "products", item = "{id}:{name:lower}" }\n'


def test_it_passes_every_row_and_guards_only_while_the_follower_keeps_up(database, command, server):
    def passes(*ids):
        items = (f"{id}:lamp" for id in ids)
        return server.execute_command("CACHE.BFCHECK", "products", *items)

    columns = "id int PRIMARY KEY, name varchar(9)"
    database.create("products", columns)
    database.create("newer", columns)
    database.sql("INSERT INTO products VALUES (1, 'Lamp'), (7, NULL)")
    database.sql("INSERT INTO newer VALUES (3, 'LAMP')")
    command.configure(database, PRODUCTS)
    with command.following() as process:
        until(lambda: passes(1, 2, 3) == [1, 0, 0])
        database.sql("INSERT INTO products VALUES (2, 'Lamp')")
        until(lambda: passes(1, 2, 3) == [1, 1, 0])

        if hasattr(database, "dsn"):
            database.sql(
                "ALTER TABLE products RENAME TO older; ALTER TABLE newer RENAME TO products"
            )
        else:
            database.sql("RENAME TABLE products TO older, newer TO products")
        until(lambda: passes(1, 2, 3) == [0, 0, 1])

        process.send_signal(signal.SIGSTOP)
        database.sql("INSERT INTO products VALUES (4, 'Lamp')")
        time.sleep(MOST_BEHIND)
        until(lambda: passes(4, 5) == [1, 1])
        process.send_signal(signal.SIGCONT)
        until(lambda: passes(5) == [0])
        assert passes(4) == [1]
    assert passes(5) == [1]  # A copy that is stopped does not wait for its lease to end.


def test_a_renewal_that_arrives_late_does_not_guard(postgresql, command, server):
    command.configure(postgresql, PRODUCTS)
    [table] = config.read(command.file).tables
    guard = FedGuard(table, table.guard, None, server)
    server.execute_command("CACHE.BFRESERVE", "products", 0.01, 100)
    server.execute_command("CACHE.BFGUARD", "products")
    for delay, passes in [(MOST_BEHIND, [1]), (-60, [0])]:
        guard.renew(time.monotonic() + 60, time.time() - delay)
        assert server.execute_command("CACHE.BFCHECK", "products", 1) == passes


def test_a_key_of_another_type_is_not_taken_for_the_filter(postgresql, command, server):
    postgresql.create("products", "id int PRIMARY KEY, name text")
    command.configure(postgresql, PRODUCTS)
    server.sadd("products", 1)
    assert command.problem() == "tables.products.guard.filter: that key holds a set"
