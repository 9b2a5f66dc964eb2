"""Every call, under each topology and each option of the client."""

import pytest

import servers
from harness.stories import KEY, found, products, rows
from servers import until

QUEUE, LIKES = "{posts}queue", "{posts}likes:7"
USER = {"username": "app", "password": "secret"}
RULES = "reset on >secret ~product* ~lamp ~{posts}* +@all -@dangerous +cluster|slots +cluster|nodes"

CLIENTS = [
    pytest.param({"protocol": 2}, id="RESP2"),
    pytest.param({"protocol": 3}, id="RESP3"),
    pytest.param({"key_prefix": "shop:"}, id="key prefix"),
    pytest.param({"other_reply_types": True}, id="reply types"),
    pytest.param(USER, id="ACL user"),
]
DATABASE = pytest.param({"database": 3}, id="database")
REPLICAS = pytest.param({"read_from_replicas": True}, id="replica reads")


def use_everything(connect, deployment, client):
    for node in deployment.nodes:
        node.call("ACL", "SETUSER", "app", *RULES.split())
    cache, prefix = connect(deployment, client), client.get("key_prefix", "")
    stored = prefix + KEY
    node = deployment.at(stored)

    # The application's own commands meet the same key.
    assert cache.fetch(KEY).loads("灯") == cache.fetch(KEY).without_load() == "灯"
    assert node.value(stored) == "灯"
    cache.do("del", key=KEY)
    assert cache.fetch(KEY).loads(None) is cache.fetch(KEY).without_load() is None
    cache.do("invalidate", key=KEY, version="7")

    token = node.lock(stored)
    call = cache.fetch(KEY, tags=["lamp"])
    node.await_waiter(stored)
    node.call("CACHE.UNLOCK", stored, token)
    load = call.asked()
    assert load["floor"] == "7"
    load.answer("Lamp", version="7")
    assert call.result() == "Lamp" and node.inspect(stored)["tags"] == [prefix + "lamp"]
    cache.do("invalidate_tag", tag="lamp")
    assert node.value(stored) is None

    call = cache.start("filter_rebuild", filter="products", error_rate=0.000001, capacity=100)
    call.asked().answer(items=list("2345"))
    call.asked().answer(items=[])
    call.result()
    cache.do("filter_add", filter="products", items=["6"])
    assert deployment.at(prefix + "products").inspect(prefix + "products")["items"] == 5
    assert cache.fetch("product:9", guard="products").without_load() is None

    cache.do("put_many", values=rows(["product:2", "product:3"]), options={})
    call = cache.fetch_many(products(8), guard="products")
    load = call.asked()
    assert sorted(load["keys"]) == products(6)[3:]
    load.answer_rows(rows(load["keys"]))
    assert found(call) == rows(products(6)[1:])

    assert cache.start("wb_increment", queue=QUEUE, key=LIKES, by="1").loads("41") == "42"
    cache.do("wb_start", queue=QUEUE, count=10, claim_ms=600_000)
    flush = cache.asked()
    assert [(write["key"], write["value"]) for write in flush["writes"]] == [(LIKES, "42")]
    flush.answer()
    until(lambda: deployment.at(prefix + QUEUE).inspect(prefix + QUEUE)["backlog"] == 0)

    binary = connect(deployment, client, codec="bytes")
    assert binary.fetch("product:0").loads("00ff") == binary.fetch("product:0").result() == "00ff"

    for node in deployment.nodes:
        commands = [c for c in node.sent() if c.name.startswith("CACHE.")]
        if not node.is_primary():
            assert {command.name for command in commands} <= {"CACHE.APPLY", "CACHE.BFMADD"}
            continue
        assert all(key.startswith(prefix) for key in node.call("KEYS", "*"))
        addresses = {command.address for command in commands}
        for connection in node.redis.client_list():
            if connection["addr"] in addresses:
                assert connection["name"] in (cache.name, binary.name)
                assert connection["user"] == client.get("username", "default")
                assert int(connection["db"]) == client.get("database", 0)


@pytest.mark.parametrize("client", [*CLIENTS, DATABASE])
def test_standalone(connect, deploy, server_port, client):
    use_everything(connect, deploy([server_port], database=client.get("database", 0)), client)


@pytest.mark.parametrize("client", [*CLIENTS, REPLICAS])
def test_cluster(connect, cluster, client):
    use_everything(connect, cluster, client)


@pytest.mark.parametrize("client", [*CLIENTS, DATABASE, REPLICAS])
def test_sentinel(connect, deploy, sentinel_ports, client):
    sentinel, *nodes = sentinel_ports
    where = {"topology": "sentinel", "ports": [sentinel], "master": "shop"}
    use_everything(connect, deploy(nodes, database=client.get("database", 0), **where), client)


def test_tls(connect, deploy, stack):
    plain, secure, certificate = stack.enter_context(servers.tls())
    use_everything(connect, deploy([plain], ports=[secure]), {"tls_ca": certificate} | USER)
