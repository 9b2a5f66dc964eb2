"""Random writes, schema changes and faults, after which no cached row differs from the database.

CACHEGUARD_SEED picks the steps, and CACHEGUARD_ROUNDS says how many times the cache is compared.
"""

import contextlib
import json
import os
import random
import time

import redis
from keys import fill

import databases
import servers
from servers import HOST, until

SEED = int(os.environ.get("CACHEGUARD_SEED", 1))
ROUNDS = int(os.environ.get("CACHEGUARD_ROUNDS", 1))
IDS = 40
COLUMNS = "id int PRIMARY KEY, shelf int, price int"
TABLES = """
[tables.products]
keys = ["product:{id}", "seldom:{id}"]
tags = ["shelf:{shelf}"]
guard = { filter = "products", item = "{id}" }
"""
QUERIES = {f"product:{id}": f"SELECT * FROM products WHERE id = {id}" for id in range(IDS)} | {
    f"page:{shelf}": f"SELECT * FROM products WHERE shelf = {shelf} ORDER BY id"
    for shelf in range(5)
}
SELDOM = {f"seldom:{id}": QUERIES[f"product:{id}"] for id in range(IDS)}


class World:
    def __init__(self, database, command, stack):
        self.database, self.command, self.stack = database, command, stack
        self.random = random.Random(SEED)
        self.is_postgresql = isinstance(database, databases.Postgresql)
        self.port, self.added = servers.free_port(), False
        self.primary = stack.enter_context(contextlib.ExitStack())
        self.replica = stack.enter_context(contextlib.ExitStack())
        self.primary.enter_context(servers.standalone(port=self.port))
        self.attach_replica()
        command.client = self.redis = stack.enter_context(redis.Redis(HOST, self.port))
        command.redis = f'url = "redis://{HOST}:{self.port}"'
        database.create("products", COLUMNS)
        command.configure(database, TABLES, 'again = "0"')
        self.follower = stack.enter_context(command.following())

    def attach_replica(self):
        self.replica.close()
        port = self.replica.enter_context(servers.standalone(f"replicaof {HOST} {self.port}"))
        self.copy = self.replica.enter_context(redis.Redis(HOST, port))
        until(lambda: self.copy.info("replication")["master_link_status"] == "up")

    def load(self, key):
        return repr(self.database.sql(QUERIES.get(key) or SELDOM[key])).encode()

    def read(self, key):
        """As an application does, with a write between its query and its fill now and then."""
        if token := self.redis.execute_command("CACHE.GETLOCK", key)[2]:
            value = self.load(key)
            if self.random.random() < 0.1:
                self.write()
            tags = ["TAGS", 1, key.replace("page", "shelf")] if key.startswith("page") else []
            self.redis.execute_command("CACHE.SETJITTER", key, value, "1h", "TOKEN", token, *tags)

    def traffic(self):
        for _ in range(self.random.randrange(1, 4)):
            for key in QUERIES:
                self.read(key)
            self.write()
            time.sleep(self.random.random() / 10)

    def write(self):
        id, other, shelf = (self.random.randrange(limit) for limit in (IDS, IDS, 5))
        if not self.database.sql(QUERIES[f"product:{id}"]):
            self.database.sql(f"INSERT INTO products (id, shelf, price) VALUES ({id}, {shelf}, 0)")
            return
        statements = [
            f"UPDATE products SET price = price + 1 WHERE id = {id}",
            f"UPDATE products SET shelf = {shelf} WHERE id = {id}",
            f"UPDATE products SET price = {other} WHERE shelf = {shelf}",
            f"DELETE FROM products WHERE id = {id}",
        ]
        if not self.database.sql(QUERIES[f"product:{other}"]):
            statements += [f"UPDATE products SET id = {other} WHERE id = {id}"]
        self.database.sql(self.random.choice(statements))

    def change_a_column(self):
        self.added = not self.added
        first = "" if self.is_postgresql else "FIRST"
        change = f"ADD added int DEFAULT 7 {first}" if self.added else "DROP added"
        self.database.sql(f"ALTER TABLE products {change}")

    def truncate(self):
        self.database.sql("TRUNCATE products")

    def swap_the_table(self):
        self.database.create("newer", COLUMNS)
        self.database.sql(f"INSERT INTO newer SELECT {IDS - 1} - id, shelf, price FROM products")
        self.database.sql(
            "ALTER TABLE products RENAME TO older; ALTER TABLE newer RENAME TO products"
            if self.is_postgresql
            else "RENAME TABLE products TO older, newer TO products"
        )
        self.database.sql("DROP TABLE older")
        self.added = False

    def write_with_less_in_the_log(self):
        if self.is_postgresql:
            identity, publication = (
                "ALTER TABLE products REPLICA IDENTITY",
                "ALTER PUBLICATION cache",
            )
            choices = [
                (f"{identity} DEFAULT", f"{identity} FULL"),
                (f"{publication} DROP TABLE products", f"{publication} ADD TABLE products"),
                (
                    f"{publication} SET (publish = 'insert')",
                    f"{publication} SET (publish = 'insert, update, delete, truncate')",
                ),
            ]
        else:
            choices = [
                ("SET binlog_format = STATEMENT", "SET binlog_format = ROW"),
                ("SET binlog_row_image = MINIMAL", "SET binlog_row_image = FULL"),
            ]
        harm, cure = self.random.choice(choices)
        self.database.sql(harm)
        try:
            self.traffic()
        finally:
            self.database.sql(cure)

    def kill_the_follower(self):
        self.follower.kill()
        self.follower.wait()
        self.traffic()
        if self.random.random() < 0.5:
            self.supervise()

    def fail_redis_over(self):
        """The replica misses the last writes, and its data then takes the primary's address."""
        self.copy.replicaof("NO", "ONE")
        self.traffic()
        self.primary.close()
        self.copy.config_set("port", self.port)
        self.primary.push(self.replica.pop_all())
        self.redis.close()
        self.attach_replica()

    def supervise(self):
        """Starts the follower again, and saves it the wait for the last one's lease."""
        if self.follower.poll() is not None:
            for name in self.redis.hkeys("cacheguard:followers"):
                record = self.command.record() | {"owner": None}
                self.redis.hset("cacheguard:followers", name, json.dumps(record))
            self.follower = self.stack.enter_context(self.command.started())

    def begin_a_view(self):
        """A long transaction reads rows that are not cached, and fills them when it ends."""
        for key in SELDOM:
            self.redis.pexpire(key, 0)  # Unlike DEL, this is no change.
        fill(self.redis, "history", "kept from here", time.monotonic())
        self.view = time.monotonic(), {key: self.load(key) for key in SELDOM}

    def compare(self):
        now = time.time()
        until(lambda: self.supervise() or self.command.record().get("sent", 0) > now)
        began, rows = self.view
        for key, row in rows.items():
            fill(self.redis, key, row, began)
        cached = {key: self.redis.execute_command("CACHE.VALUE", key) for key in QUERIES | SELDOM}
        cached = {key: value for key, value in cached.items() if value}
        assert cached == {key: self.load(key) for key in cached}
        for (id,) in self.database.sql("SELECT id FROM products"):
            assert self.redis.execute_command("CACHE.BFCHECK", "products", id) == [1]
        # Lets the position be saved, or the next start would invalidate everything again.
        for _ in range(2):
            self.redis.wait(1, 0)
            before = self.command.record()["heartbeat"]
            until(lambda before=before: self.command.record()["heartbeat"] > before)
        return len(cached)


def test_no_cached_row_differs(database, command):
    print(f"CACHEGUARD_SEED={SEED}")
    with contextlib.ExitStack() as stack:
        world = World(database, command, stack)
        faults = [world.kill_the_follower, world.fail_redis_over]
        changes = [world.change_a_column, world.truncate, world.swap_the_table]
        changes += [world.write_with_less_in_the_log] * 3
        compared = 0
        for round in range(ROUNDS):
            # A schema change invalidates everything, and so would hide what a fault has lost.
            for steps in (faults, changes + faults):
                world.begin_a_view()
                world.traffic()
                for step in world.random.sample(steps, world.random.randint(1, 2) if round else 2):
                    print(step.__name__)
                    step()
                    world.traffic()
                compared += world.compare()
        assert compared > 0
        print(f"{compared} cached values compared")
