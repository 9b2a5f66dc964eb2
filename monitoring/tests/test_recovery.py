"""The runbook's steps after an unplanned failover and after a crash, under traffic."""

import contextlib
import re
import shlex
import subprocess

import redis
from shop import open_shop
from stack import EXPORTER_USER, MONITORING

from harness.pair import pair as start_pair
from servers import HOST, standalone, until

RUNBOOK = (MONITORING.parent / "docs/runbook.md").read_text()


def run_as_typed(heading, port):
    section = RUNBOOK.split(f"## {heading}\n")[1].split("\n## ")[0]
    [line] = re.findall(r"`redis-cli (.*?)`", section)
    command = ["redis-cli", "-h", HOST, "-p", str(port), *shlex.split(line)]
    assert subprocess.check_output(command, text=True) == "OK\n"


class Products:
    def __init__(self, shop):
        self.rows = dict.fromkeys((f"product:{n}" for n in range(20)), b"old")
        self.cache = shop.caches[0]
        shop.serve(lambda cache, n: self.read(cache, f"product:{n % 20}"))

    def read(self, cache, key):
        with contextlib.suppress(redis.RedisError):
            return cache.fetch(key, lambda: self.rows[key])

    def change(self):
        for key in self.rows:
            self.rows[key] = b"new"
            self.cache.invalidate(key)

    def all_read_as(self, row):
        return all(self.read(self.cache, key) == row for key in self.rows)


def test_an_unplanned_failover():
    with start_pair() as pair, open_shop(pair.client["ports"][0]) as shop:
        products = Products(shop)
        until(lambda: products.all_read_as(b"old"))
        pair.lag()
        products.change()
        pair.fail_over()
        until(lambda: products.all_read_as(b"new"))

        products.rows["product:1"] = b"by an instance that ended"
        run_as_typed("An unplanned failover", pair.primary.port)
        until(lambda: products.read(products.cache, "product:1") == b"by an instance that ended")


def test_a_crash(tmp_path, port, prometheus, instances):
    def start():
        return standalone(f'dir "{tmp_path}"', EXPORTER_USER, "cache.lock-ttl-ms 1000", port=port)

    def distrusted():
        return prometheus.query('redis_script_values{key="cache_distrusted"}')

    with contextlib.ExitStack() as running, redis.Redis(HOST, port) as server:
        running.enter_context(start())
        with open_shop(port) as shop:
            products = Products(shop)
            until(lambda: products.all_read_as(b"old") and distrusted())
            server.set("session:1", "no cached row")
            server.save()
            products.change()
            running.close()  # kill -9
            running.enter_context(start())

            until(lambda: "CacheStartedCold" in prometheus.firing(instance=instances.full))
            assert b"older than a crash" in server.execute_command("CACHE.DOCTOR")
            run_as_typed("A crash", port)
            assert b"old" not in {products.read(products.cache, key) for key in products.rows}
            until(lambda: products.all_read_as(b"new"))
            assert server.get("session:1") == b"no cached row"
