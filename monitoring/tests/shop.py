"""A service for the runbook's incidents: four instances of the Python library, under traffic."""

import contextlib
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import redis

from cacheguard import Cache, ShedError
from servers import HOST


class DatabaseError(Exception):
    pass


def query():
    time.sleep(0.02)
    return b"row"


class Shop:
    def __init__(self, caches, threads):
        self.caches, self._threads = caches, threads
        self.closing = threading.Event()
        self.jobs = []

    def repeat(self, job, pause=0.05):
        def run():
            while not self.closing.wait(pause):
                with contextlib.suppress(ShedError, DatabaseError, redis.ConnectionError):
                    job()

        self.jobs.append(self._threads.submit(run))

    def serve(self, read, pause=0.05):
        """Has each instance call `read(cache, n)` again and again, with a new `n` each time."""
        numbers = itertools.count()
        for cache in self.caches:
            self.repeat(lambda cache=cache: read(cache, next(numbers)), pause)


@contextlib.contextmanager
def open_shop(port):
    with contextlib.ExitStack() as stack:
        caches = []
        for n in range(1, 5):
            client = stack.enter_context(redis.Redis(HOST, port, client_name=f"shop-{n}"))
            caches.append(Cache(client, ttl=600, max_wait=2, shed_at_max_wait=True))
            stack.callback(caches[-1].close)
        shop = Shop(caches, stack.enter_context(ThreadPoolExecutor(32)))
        stack.callback(shop.closing.set)
        shop.serve(lambda cache, n: cache.fetch(f"user:{n % 10}", query))  # A healthy family.
        yield shop
    for job in shop.jobs:
        job.result()
