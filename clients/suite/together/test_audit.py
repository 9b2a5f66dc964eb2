"""The audit, through every library. CACHEGUARD_AUDITS makes the first scenario longer."""

import itertools
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.stories import KEY, products
from servers import until

AUDITS = int(os.environ.get("CACHEGUARD_AUDITS", 0))


@pytest.fixture
def rows():
    return dict.fromkeys(products(500), 0)


@pytest.fixture
def caches(connect, server, drivers, rows):
    caches = [connect(server, driver=driver) for driver in drivers]
    for cache in caches:
        cache.answer_all(lambda ask: ask.answer(str(rows[ask.call.request["key"]])))
    server.call("CACHE.STATS", "RESET")
    server.configure({"cache.audit": "product:* rate=100000"})
    yield caches
    server.configure({"cache.audit": ""})


def test_correct_writers_cause_no_mismatch(caches, server, rows):
    server.stop_recording()
    keys, versions, is_done = list(rows), itertools.count(1), threading.Event()

    def write():
        while not is_done.is_set():
            cache, key = random.choice(caches), random.choice(keys[1:])
            # A writer in no transaction has only a second, which a busy machine may not give it.
            writer = cache if AUDITS and random.random() < 0.5 else cache.transaction()
            if writer is cache:
                rows[key] = next(versions)
                cache.invalidate(key)
            else:
                writer.invalidate(key)
                rows[key] = next(versions)
                writer.commit()

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write) for _ in range(4)]
        try:
            first = server.counter("audited")
            while server.counter("audited") - first < (AUDITS or 300):
                for call in [c.fetch(random.choice(keys[1:])) for c in caches for _ in range(10)]:
                    call.result()
        finally:
            is_done.set()
        for writer in writers:
            writer.result()
    print(server.counter("audited") - first, "audits,", next(versions), "writes")

    # Suspects are judged in order, so all have been once this one is a mismatch.
    caches[0].fetch(KEY).result()
    rows[KEY] = next(versions)
    until(lambda: caches[0].fetch(KEY).result() and server.call("CACHE.AUDIT"))
    assert [mismatch[1] for mismatch in server.call("CACHE.AUDIT", 100)] == [KEY]


def test_every_library_finds_a_row_that_nobody_invalidated(caches, server, rows):
    keys = products(len(caches))
    for cache, key in zip(caches, keys, strict=True):
        cache.fetch(key).result()
        rows[key] = 1
        until(lambda cache=cache, key=key: cache.fetch(key).result() == "1")
    until(lambda: {mismatch[1] for mismatch in server.call("CACHE.AUDIT", 100)} == set(keys))
