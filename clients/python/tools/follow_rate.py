"""Measures how fast cacheguard-follow works off a backlog of changes."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from redis import Redis

import databases
import servers

ROWS = 50_000
COLUMNS = "id int PRIMARY KEY, name text, price int, stock int, version bigint"
TABLE = '[tables.products]\nkeys = ["product:{id}"]\nversion = "version"\n'


def measure(database: Any, port: int, rows_per_transaction: int) -> float:
    database.reset()
    database.create("products", COLUMNS)
    with tempfile.TemporaryDirectory() as folder, Redis(servers.HOST, port) as client:
        redis: Any = client
        file = Path(folder, "cache.toml")
        file.write_text(
            f'[redis]\nurl = "redis://{servers.HOST}:{port}"\n{database.section}{TABLE}'
        )
        command = [sys.executable, "-m", "cacheguard.change_log", str(file)]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parents[1])}

        def follow() -> subprocess.Popen[bytes]:
            return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE)

        with follow() as first_run:  # Its position starts here.
            servers.until(lambda: b'"products"' in b"".join(redis.hvals("cacheguard:followers")))
            first_run.terminate()
        for first in range(0, ROWS, rows_per_transaction):
            ids = range(first, first + rows_per_transaction)
            rows = ", ".join(f"({id}, 'Product {id}', 100, 5, 1)" for id in ids)
            database.sql(f"INSERT INTO products VALUES {rows}")
        redis.mset({f"product:{id}": "cached" for id in range(ROWS)})
        with follow() as follower:
            try:
                assert follower.stderr and any(b"following" in it for it in follower.stderr)
                began = time.monotonic()
                while redis.execute_command("CACHE.VALUE", f"product:{ROWS - 1}"):
                    assert follower.poll() is None
                    time.sleep(0.005)
                return ROWS / (time.monotonic() - began)
            finally:
                follower.terminate()


if __name__ == "__main__":
    for kind in (databases.Postgresql, databases.MYSQL):
        with databases.running(kind) as database:
            for size in (1000, 1):
                with servers.standalone() as port:
                    rate = measure(database, port, size)
                print(f"{kind.__name__}, {size} rows a transaction: {rate:,.0f} rows/s", flush=True)
