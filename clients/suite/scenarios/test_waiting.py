"""Waiting for another process's load."""

import time

import pytest

from harness.deployment import LOCKING_READS
from harness.stories import KEY, products, rows
from servers import until


def test_a_waiter_parks_in_the_server_and_gets_the_fill(cache, server):
    token = server.lock(KEY)
    call = cache.fetch(KEY)
    server.await_waiter(KEY)
    server.fill(KEY, "Lamp", token)
    assert call.without_load() == "Lamp"


def test_a_waiter_finds_the_node_of_a_key_with_braces(connect, cluster):
    cache = connect(cluster)
    # If the first pair is empty, Redis hashes the whole key.
    for shape in ('search:{}:{"page":N}', "{N}{other}", "}{{N}}", "{N", "caf\u00e9:N"):
        for key in (shape.replace("N", digit) for digit in "1234"):
            node = cluster.at(key)
            token = node.lock(key)
            call = cache.fetch(key)
            node.await_waiter(key)
            node.fill(key, "Lamp", token)
            assert call.without_load() == "Lamp"


def test_a_waiter_gets_a_missing_row(cache, server):
    token = server.lock(KEY)
    call = cache.fetch(KEY)
    server.await_waiter(KEY)
    server.call("CACHE.SETNULL", KEY, "TOKEN", token)
    assert call.without_load() is None


def test_a_waiter_loads_when_the_holder_has_died(cache, server):
    server.lock(KEY, "300ms")
    assert cache.fetch(KEY).loads("Lamp") == "Lamp"
    assert server.value(KEY) == "Lamp"


def test_after_max_wait_one_caller_of_a_process_loads_and_the_rest_share(connect, server):
    server.lock(KEY)
    cache = connect(server, max_wait_ms=1000)
    calls = [cache.fetch(KEY) for _ in range(20)]
    load = cache.asked()
    assert time.monotonic() - calls[0].began >= 0.99
    server.await_reads(KEY, 20)
    cache.answer_all(lambda ask: ask.answer("Lamp"))
    load.answer("Lamp")
    assert {call.result() for call in calls} == {"Lamp"}
    assert cache.ask_count <= 4 and server.value(KEY) is None


def test_callers_go_on_waiting_for_a_load_of_their_own_process(connect, server):
    cache = connect(server, max_wait_ms=100)
    load = cache.fetch(KEY).asked()
    calls = [cache.fetch(KEY) for _ in range(5)]
    server.await_reads(KEY, 6)
    time.sleep(0.5)  # Time in which to give up.
    load.answer("Lamp")
    assert {call.without_load() for call in calls} == {"Lamp"}


def test_the_user_may_have_a_waiter_shed_after_max_wait(connect, server):
    server.lock(KEY)
    call = connect(server, max_wait_ms=300, shed_at_max_wait=True).fetch(KEY)
    assert call.error("shed")["retry_after_ms"] > 0
    assert call.ended - call.began >= 0.29


def test_waiters_leave_the_application_its_connection(connect, server, smallest_pool):
    cache = connect(server, {"pool_size": smallest_pool})
    token = server.lock(KEY)
    call = cache.fetch(KEY)
    server.await_waiter(KEY)
    assert cache.do("get", key="other") is None
    assert cache.fetch("product:2").loads("Desk") == "Desk"
    waits = {c.address for c in server.sent(*LOCKING_READS, key=KEY) if c.after("WAIT")}
    assert waits
    if smallest_pool == 1:  # In a larger pool, the connections take turns.
        assert server.sent("GET", key="other")[0].address not in waits
    server.fill(KEY, "Lamp", token)
    assert call.without_load() == "Lamp"


def test_many_keys_wait_on_a_few_connections_and_the_rest_back_off(connect, server):
    cache = connect(server, {"pool_size": 4})
    values = rows(products(40))
    tokens = {key: server.lock(key) for key in values}
    began = time.monotonic()
    calls = {key: cache.fetch(key) for key in values}
    until(lambda: len({c.words[1] for c in server.sent(*LOCKING_READS)}) == 40)
    until(lambda: server.counter("waiters"))
    time.sleep(0.5)  # Time in which to ask too often.
    assert server.counter("waiters") <= 16
    assert len(server.sent(*LOCKING_READS)) <= 40 * (8 + 25 * (time.monotonic() - began))
    assert cache.fetch("other").loads("Desk") == "Desk"
    for key, value in values.items():
        server.fill(key, value, tokens[key])
    assert {key: call.without_load() for key, call in calls.items()} == values


def test_a_freed_connection_goes_to_a_key_that_has_waited_long(cache, server):
    """Only a parked read is handed a value, so a key that is passed over can starve."""
    keys = products(56)
    tokens = {key: server.lock(key) for key in keys}
    early, late = set(keys[:16]), set(keys[16:])
    for group in (early, late):
        for key in group:
            cache.fetch(key)
        until(lambda group=group: group <= {c.words[1] for c in server.sent(*LOCKING_READS)})
    while early & tokens.keys():
        until(lambda: server.counter("waiters"))
        if key := next((key for key in tokens if server.inspect(key)["waiters"]), None):
            server.fill(key, "Lamp", tokens.pop(key))
    assert len(tokens) > len(late) / 2


def test_a_wait_may_be_longer_than_the_client_timeout(connect, server):
    cache = connect(server, {"timeout_ms": 2000})
    server.lock(KEY, "2500ms")
    assert cache.fetch(KEY).loads("Lamp") == "Lamp"


def test_callers_queue_at_a_gate(cache, server):
    server.configure({"cache.gates": "product:* concurrency=1 queue=100"})
    values = rows(products(6))
    calls = {key: cache.fetch(key) for key in values}
    until(lambda: server.gate()["queued"] and cache.asks)
    assert len(cache.asks) == 1
    cache.answer_all(lambda ask: ask.answer(values[ask.call.request["key"]]))
    assert {key: call.result() for key, call in calls.items()} == values


def test_callers_are_served_though_every_fill_is_refused(connect, server):
    def load(ask):
        server.call("CACHE.INVALIDATE", KEY, "STALE", "1ms")
        ask.answer("Lamp")

    caches = [connect(server) for _ in range(3)]
    calls = [cache.fetch(KEY) for cache in caches for _ in range(10)]
    server.await_reads(KEY, 30)
    for cache in caches:
        cache.answer_all(load)
    assert {call.result() for call in calls} == {"Lamp"}
    assert server.value(KEY) is None
    assert sum(cache.ask_count for cache in caches) < 15


@pytest.mark.needs("cancel_waiting")
def test_a_cancelled_waiter_leaves_the_others_waiting(cache, server):
    token = server.lock(KEY)
    first = cache.fetch(KEY)
    server.await_waiter(KEY)
    second = cache.fetch(KEY)
    server.await_reads(KEY, 2)
    first.cancel()
    first.error("cancelled")
    server.fill(KEY, "Lamp", token)
    assert second.without_load() == "Lamp"


@pytest.mark.needs("cancel_waiting")
def test_a_lock_won_for_a_cancelled_waiter_is_given_back(cache, server):
    token = server.lock(KEY)
    call = cache.fetch(KEY)
    server.await_waiter(KEY)
    call.cancel()
    call.error("cancelled")
    server.call("CACHE.UNLOCK", KEY, token)
    until(lambda: server.call("CACHE.GETLOCK", KEY)[0] == "miss")
    assert cache.ask_count == 0


@pytest.mark.needs("deadline")
def test_a_waiter_leaves_at_its_deadline(cache, server):
    token = server.lock(KEY)
    hurried = cache.start("fetch", key=KEY, options={}, deadline_ms=300)
    patient = cache.fetch(KEY)
    hurried.error("deadline")
    server.fill(KEY, "Lamp", token)
    assert patient.without_load() == "Lamp"


def test_max_wait_lets_nobody_past_a_gate(connect, server):
    server.configure({"cache.gates": "product:* concurrency=1 queue=100"})
    server.lock("product:2")
    cache = connect(server, max_wait_ms=300)
    cache.answer_all(lambda ask: ask.answer("Lamp"))
    cache.fetch(KEY).error("shed")
