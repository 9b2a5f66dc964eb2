"""Fetching many keys with one loader."""

import servers
from harness.calls import HOUR
from harness.deployment import LOCKING_READS
from harness.stories import FAILED, KEY, found, is_about, products, rows, unlocks
from servers import until


def test_the_misses_are_one_load_and_one_batch(connect, deployment):
    for node in deployment.primaries():
        node.configure({"cache.gates": "product:* concurrency=1"})
    cache, keys = connect(deployment), products(50)
    deployment.at(KEY).call("SET", KEY, "Lamp")
    call = cache.fetch_many(keys, ttl_ms=5 * HOUR, jitter_ms=0)
    load = call.asked()
    assert sorted(load["keys"]) == sorted(keys[1:])
    load.answer_rows(rows(keys[2:]))
    expected = {KEY: "Lamp"} | rows(keys[2:])
    assert found(call) == expected
    (batch,) = {read.after("BATCH") for read in deployment.sent(*LOCKING_READS)}
    assert batch
    assert deployment.at(keys[1]).inspect(keys[1])["state"] == "absent"
    assert is_about(deployment.at(keys[2]).call("PTTL", keys[2]), 5 * HOUR)
    assert all(node.gate()["in-flight"] == 0 for node in deployment.primaries())

    again = cache.fetch_many(keys)
    again.without_load()
    assert found(again) == expected


def test_the_hits_are_one_command(cache, server):
    values = rows(products(50))
    for key, value in values.items():
        server.call("CACHE.LOGICALSET", key, value, "1h")
    assert found(cache.fetch_many(list(values))) == values
    assert [c.name for c in server.sent() if c.name.startswith("CACHE.")] == ["CACHE.MFRESH"]


def test_a_user_who_may_not_read_many_at_once_is_served(connect, server):
    server.call("ACL", "SETUSER", "singly", "on", ">secret", "~*", "+@all", "-cache.mfresh")
    server.call("MSET", "a", "Lamp", "b", "Desk")
    cache = connect(server, {"username": "singly", "password": "secret"})
    for _ in range(2):
        assert found(cache.fetch_many(["a", "b"])) == {"a": "Lamp", "b": "Desk"}
    assert not server.sent(*LOCKING_READS)


def test_a_plain_client_reads_across_the_slots_of_a_single_shard(connect, deploy, stack):
    shard = deploy(stack.enter_context(servers.cluster(primaries=1)))
    shard.at("a").call("SET", "a", "Lamp")
    call = connect(shard).fetch_many(["a", "b"])
    call.asked().answer(rows={"b": {"value": "Desk"}})
    assert found(call) == {"a": "Lamp", "b": "Desk"}


def test_a_key_that_is_due_is_refreshed_early(cache, server):
    server.call("SET", "due", "old", "EX", 60)
    server.call("SET", "later", "Desk")
    call = cache.fetch_many(["due", "later"], early_ms=600_000)
    assert call.asked()["keys"] == ["due"]


def test_each_batch_has_its_own_id(cache, server):
    server.configure({"cache.gates": "* concurrency=1"})
    cache.fetch_many(["a", "b"]).asked()
    cache.fetch_many(["c", "d"]).error("shed")


def test_no_keys_and_repeated_keys(cache):
    assert not cache.fetch_many([]).without_load()
    call = cache.fetch_many([KEY, KEY])
    load = call.asked()
    assert load["keys"] == [KEY]
    load.answer_rows({KEY: "Lamp"})
    assert found(call) == {KEY: "Lamp"}


def test_a_batch_may_be_larger_than_the_server_counts_as_one(cache):
    values = rows(products(1200))
    cache.answer_all(lambda ask: ask.answer_rows(rows(ask["keys"])))
    assert found(cache.fetch_many(list(values))) == values
    assert cache.ask_count <= 2


def test_it_fills_what_it_holds_before_it_waits_for_the_rest(connect, deployment):
    token = deployment.at("theirs").lock("theirs")
    call = connect(deployment).fetch_many(["theirs", "mine"])
    load = call.asked()
    assert load["keys"] == ["mine"]
    load.answer_rows({"mine": "Lamp"})
    until(lambda: deployment.at("mine").value("mine"))
    deployment.at("theirs").await_waiter("theirs")
    deployment.at("theirs").fill("theirs", "Desk", token)
    assert found(call) == {"theirs": "Desk", "mine": "Lamp"}


def test_it_loads_what_another_holder_gives_up(cache, server):
    token = server.lock(KEY)
    call = cache.fetch_many([KEY])
    server.await_waiter(KEY)
    server.call("CACHE.UNLOCK", KEY, token)
    call.asked().answer_rows({KEY: "Lamp"})
    assert found(call) == {KEY: "Lamp"}


def test_overlapping_batches_load_each_row_once(connect, deployment):
    keys, loaded = products(30), []

    def load(ask):
        loaded.extend(ask["keys"])
        ask.answer_rows(rows(ask["keys"]))

    caches = [connect(deployment) for _ in range(2)]
    for cache in caches:
        cache.answer_all(load)
    calls = [cache.fetch_many(order) for order in (keys, keys[::-1]) for cache in caches]
    assert all(found(call) == rows(keys) for call in calls)
    assert sorted(loaded) == sorted(keys)


def test_a_failed_batch_gives_every_token_back(cache, server):
    call = cache.fetch_many(products(3))
    call.asked().fail()
    call.error("loader")
    assert [unlocks(server, key) for key in products(3)] == [[FAILED]] * 3


def test_a_failed_batch_of_stale_values_serves_them(cache, server):
    for key in products(2):
        server.set_stale(key, "old")
    call = cache.fetch_many(products(2), stale_ms=HOUR)
    call.asked().fail()
    assert found(call) == dict.fromkeys(products(2), "old")


def test_a_shed_key_leaves_no_other_key_locked(cache, server):
    server.call("CACHE.UNLOCK", KEY, server.lock(KEY), "FAILED")
    cache.answer_all(lambda ask: ask.answer_rows(rows(ask["keys"])))
    cache.fetch_many(products(3)).error("shed")
    until(lambda: not any(server.inspect(key).get("lock-ms") for key in products(3)))


def test_a_key_of_a_foreign_type_leaves_no_other_key_locked(cache, server):
    server.call("RPUSH", "product:2", "item")
    cache.answer_all(lambda ask: ask.answer_rows(rows(ask["keys"])))
    assert "WRONGTYPE" in cache.fetch_many(products(3)).error()["message"]
    until(lambda: not any(server.inspect(key).get("lock-ms") for key in (KEY, "product:3")))


def test_each_row_has_its_own_tags_and_version(cache, server):
    call = cache.fetch_many(["a", "b"])
    call.asked().answer(
        rows={"a": {"value": "Lamp", "tags": ["lamps"]}, "b": {"value": "Desk", "version": "7"}}
    )
    call.result()
    assert server.inspect("a")["tags"] == ["lamps"] and "floor" not in server.inspect("a")
    assert server.inspect("b")["floor"] == "7" and "tags" not in server.inspect("b")


def test_an_answer_that_does_not_match_the_keys_caches_no_row_as_missing(cache, server):
    call = cache.fetch_many(products(2))
    call.asked().answer_rows({"1": "Lamp", "2": "Desk"})
    call.error()
    until(lambda: not any(server.inspect(key).get("lock-ms") for key in products(2)))
    assert "absent" not in {server.inspect(key).get("state") for key in products(2)}
