"""An application on a real database, whose readers and writers go through a driver."""

import contextlib
import itertools
import random
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from databases import Database, Postgresql
from harness.calls import Cache, Caller
from harness.deployment import Node
from harness.stories import products
from servers import PATIENCE

KEYS = products(3)
NEVER_COMMITTED = -1
_table_numbers = itertools.count(1)


class Connection:
    """One thread's connection to the table, in which each row is a growing number."""

    def __init__(self, database: Database, table: str) -> None:
        self._is_postgresql = isinstance(database, Postgresql)
        self._connection = database.connect()
        self._cursor = self._connection.cursor()
        self._table = table
        self.sql = self._cursor.execute
        self.close = self._connection.close

    def begin(self, isolation: str) -> None:
        if self._is_postgresql:
            self.sql(f"BEGIN ISOLATION LEVEL {isolation}")
        else:
            self.sql(f"SET TRANSACTION ISOLATION LEVEL {isolation}")
            self.sql("BEGIN")

    def select(self, key: str) -> str:
        self.sql(f"SELECT version FROM {self._table} WHERE id = %s", [key])
        return str(self._cursor.fetchone()[0])

    def update(self, key: str, version: object = "version + 1") -> str:
        self.sql(f"UPDATE {self._table} SET version = {version} WHERE id = %s", [key])
        return self.select(key)


class Shop:
    """Its subclasses say how it uses the cache."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._table = f"products_{next(_table_numbers)}"
        database.sql(f"CREATE TABLE {self._table} (id varchar(20) PRIMARY KEY, version int)")
        for key in KEYS:
            database.sql(f"INSERT INTO {self._table} VALUES (%s, 0)", key)
        self._committed = {key: [0] for key in KEYS}
        self.old_reads: list[str] = []

    def transaction(self, cache: Cache, read_only: bool) -> contextlib.AbstractContextManager[Any]:
        """Wraps a transaction, which `RolledBack` leaves, and gives the caller inside it."""
        raise NotImplementedError

    def fetch(self, caller: Caller, connection: Connection, key: str) -> str:
        raise NotImplementedError

    def changed(self, caller: Caller, key: str, row: str) -> None:
        raise NotImplementedError

    def connect(self) -> contextlib.closing[Connection]:
        return contextlib.closing(Connection(self._database, self._table))

    def read(self, cache: Cache, connection: Connection, key: str) -> None:
        least = max(self._committed[key])
        if random.random() < 0.5:
            row = self.fetch(cache, connection, key)
        else:
            with self.transaction(cache, read_only=random.random() < 0.7) as caller:
                connection.begin("REPEATABLE READ")
                connection.select(key)  # The snapshot begins here.
                time.sleep(random.uniform(0, 0.02))
                row = self.fetch(caller, connection, key)
                connection.sql("COMMIT")
        if int(row) < least:
            self.old_reads.append(f"{key} was read as {row} after {least} was committed")

    def write(self, cache: Cache, connection: Connection, key: str, commit: bool = True) -> None:
        with contextlib.suppress(RolledBack), self.transaction(cache, read_only=False) as caller:
            connection.begin("READ COMMITTED")
            row = connection.update(key) if commit else connection.update(key, NEVER_COMMITTED)
            self.changed(caller, key, row)
            if random.random() < 0.5 and (own := self.fetch(caller, connection, key)) != row:
                self.old_reads.append(f"{key} was read as {own} by the writer of {row}")
            connection.sql("COMMIT" if commit else "ROLLBACK")
            if not commit:
                raise RolledBack
            self._committed[key].append(int(row))
            time.sleep(random.uniform(0, 0.005))  # Readers come between the commit and its end.

    def work(self, caches: Sequence[Cache], writes: int = 3) -> None:
        """Three writers make some changes each, while readers run on every cache."""
        readers = max(5, len(caches))
        # Connecting can take longer than all the writes.
        connected = threading.Barrier(len(KEYS) + readers, timeout=PATIENCE)

        def writer(key: str) -> None:
            with self.connect() as connection:
                connected.wait()
                for _ in range(writes):
                    chosen = random.choice([key, KEYS[0]])
                    self.write(random.choice(caches), connection, chosen, random.random() < 0.7)
                    time.sleep(random.uniform(0, 0.02))

        def reader(cache: Cache) -> None:
            with self.connect() as connection:
                connected.wait()
                while not all(writing.done() for writing in writers):
                    self.read(cache, connection, random.choice(KEYS))

        with ThreadPoolExecutor(32) as pool:
            writers = [pool.submit(writer, key) for key in KEYS]
            chosen = itertools.islice(itertools.cycle(caches), readers)
            for running in [*writers, *(pool.submit(reader, cache) for cache in chosen)]:
                running.result()

    def warm(self, cache: Cache, node: Node) -> bool:
        """Reads every row, and tells whether they are all cached now."""
        with self.connect() as connection:
            for key in KEYS:
                self.fetch(cache, connection, key)
        return all(node.value(key) for key in KEYS)

    def old_rows(self, node: Node) -> list[str]:
        """The keys whose cached row differs from the database's."""
        with self.connect() as connection:
            return [key for key in KEYS if node.value(key) not in (None, connection.select(key))]


class RolledBack(Exception):
    pass


class GuardedShop(Shop):
    @contextlib.contextmanager
    def transaction(self, cache: Cache, read_only: bool) -> Iterator[Caller]:
        transaction = cache.transaction(read_only)
        try:
            yield transaction
        except RolledBack:
            transaction.roll_back()
            raise
        transaction.commit()

    def fetch(self, caller: Caller, connection: Connection, key: str) -> str:
        call = caller.fetch(key)
        call.serve(lambda: connection.select(key))
        return str(call.result())

    def changed(self, caller: Caller, key: str, row: str) -> None:
        if random.random() < 0.5:
            caller.put(key, row)
        else:
            caller.invalidate(key)


class StockShop(Shop):
    """Cache-aside on the library's client, with the delete after the commit."""

    @contextlib.contextmanager
    def transaction(self, cache: Cache, read_only: bool) -> Iterator[Caller]:
        caller = _Deleting(cache)
        yield caller
        for key in caller.changed:
            cache.do("del", key=key)

    def fetch(self, caller: Caller, connection: Connection, key: str) -> str:
        if isinstance(caller, _Deleting) and key in caller.changed:
            return connection.select(key)
        if (row := caller.do("get", key=key)) is None:
            row = connection.select(key)
            caller.do("setex", key=key, value=row, seconds=3600)
        return str(row)

    def changed(self, caller: Caller, key: str, row: str) -> None:
        assert isinstance(caller, _Deleting)
        caller.changed.append(key)


class _Deleting(Caller):
    def __init__(self, cache: Cache) -> None:
        self.changed: list[str] = []
        self.start = cache.start  # type: ignore[method-assign]
