"""Failovers and slot moves."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis import ConnectionError
from redis.crc import key_slot

import servers
from harness.deployment import Node
from harness.stories import KEY, products
from servers import HOST, until

KEYS = [f"{{{KEY}}}:{number}" for number in range(4)]  # All in KEY's slot.


def move_slot(cluster, between_steps=lambda: None):
    slot, source = key_slot(KEY.encode()), cluster.at(KEY)
    target, *others = (node for node in cluster.primaries() if node is not source)
    source_id, target_id = source.call("CLUSTER", "MYID"), target.call("CLUSTER", "MYID")
    target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
    source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
    between_steps()
    while keys := source.call("CLUSTER", "GETKEYSINSLOT", slot, 2):
        source.call("MIGRATE", HOST, target.port, "", 0, 60_000, "REPLACE", "KEYS", *keys)
        between_steps()
    for node in (target, source, *others):
        node.call("CLUSTER", "SETSLOT", slot, "NODE", target_id)
    await_agreement(cluster)


def await_agreement(cluster):
    def owners(node):
        """With their epochs: a node that has missed one can lose the next slot that it takes."""
        lines = [line.split() for line in node.call("CLUSTER", "NODES").splitlines()]
        return {words[0]: (words[6], words[8:]) for words in lines if words[8:]}

    until(lambda: all(owners(node) == owners(cluster.nodes[0]) for node in cluster.nodes))


def replica_of(deployment, primary):
    return next(n for n in deployment.nodes if n.call("ROLE")[1:3] == [HOST, primary.port])


def fail_over(cluster, key=KEY):
    old = cluster.at(key)
    new = replica_of(cluster, old)
    until(lambda: new.call("ROLE")[3] == "connected")
    new.call("CLUSTER", "FAILOVER")
    until(lambda: new.is_primary() and old.call("ROLE")[3:4] == ["connected"])
    await_agreement(cluster)


def stop(deployment, node):
    """The server lets its replica catch up first, so no acknowledged invalidation is lost."""
    with contextlib.suppress(ConnectionError):
        node.call("SHUTDOWN", "NOSAVE")
    deployment.nodes.remove(node)


class Traffic:
    """Callers that change rows and read them. None may see a row from before its last change."""

    def __init__(self, cache):
        self.cache = cache
        self.rows = dict.fromkeys(KEYS, 0)
        self.rounds = 0  # In a row, with no error.
        self.errors = []
        self.stopping = threading.Event()
        cache.answer_all(self.load)

    def load(self, ask):
        threading.Timer(0.01, ask.answer, [str(self.rows[ask.call.request["key"]])]).start()

    def run(self):
        acknowledged = dict(self.rows)
        while not self.stopping.wait(0.01):
            reads = [(acknowledged[key], self.cache.fetch(key)) for key in KEYS * 3]
            writes = {}
            for key in KEYS[1:]:
                self.rows[key] += 1
                writes[key] = self.cache.start("invalidate", key=key)
            for key, write in writes.items():
                if not write.outcome().get("error"):
                    acknowledged[key] = self.rows[key]
                    reads.append((acknowledged[key], self.cache.fetch(key)))
            for least, read in reads:
                assert read.outcome().get("error") or int(read.result()) >= least, read
            calls = [*writes.values(), *(read for _, read in reads)]
            errors = [call for call in calls if call.outcome().get("error")]
            self.errors += errors
            self.rounds = 0 if errors else self.rounds + 1

    def flow(self):
        """Waits for rounds that began after now, and had no error."""
        self.rounds = 0
        until(lambda: self.rounds >= 3 or self.running.done())

    @contextlib.contextmanager
    def flowing(self):
        with ThreadPoolExecutor() as pool:
            self.running = pool.submit(self.run)
            try:
                self.flow()
                yield self
                self.flow()
            finally:
                self.stopping.set()
            self.running.result()


def traffic(connect, deployment, **client):
    for node in deployment.nodes:  # A token can be lost with its server.
        node.configure({"cache.lock-ttl-ms": 1000})
    return Traffic(connect(deployment, client)).flowing()


@pytest.mark.parametrize("change", [move_slot, fail_over])
def test_a_waiter_and_a_loader_follow_their_keys(connect, cluster, change):
    cache, token = connect(cluster), cluster.at(KEY).lock(KEY)
    loader = cache.fetch(KEYS[0])
    load = loader.asked()
    waiter = cache.fetch(KEY)
    cluster.at(KEY).await_waiter(KEY)
    change(cluster)
    load.answer("Desk")
    assert loader.result() == cluster.at(KEY).value(KEYS[0]) == "Desk"
    cluster.at(KEY).await_waiter(KEY)
    cluster.at(KEY).fill(KEY, "Lamp", token)
    assert waiter.without_load() == "Lamp"


def test_a_fill_is_on_its_way_when_the_client_learns_of_a_failover(connect, deploy, stack):
    # A cluster of its own, as primaries will not soon vote again to replace the same node.
    cluster = deploy(stack.enter_context(servers.cluster(2, replicas=True)), topology="cluster")
    cache, old = connect(cluster, {"timeout_ms": 600_000}), cluster.at(KEY)
    elsewhere = next(key for key in products(20) if cluster.at(key) is not old)
    loader = cache.fetch(KEY)
    load = loader.asked()
    old.call("CLIENT", "PAUSE", 600_000, "WRITE")
    load.answer("Desk")
    until(lambda: any("b" in connection["flags"] for connection in old.connections(cache.name)))
    fail_over(cluster)
    # That connection is held, so it takes another shard's MOVED to tell the client.
    fail_over(cluster, elsewhere)
    assert cache.fetch(elsewhere).loads("Lamp") == "Lamp"
    old.call("CLIENT", "UNPAUSE")
    assert loader.result() == cluster.at(KEY).value(KEY) == "Desk"


def test_a_batch_follows_a_moved_slot(connect, cluster):
    cache = connect(cluster)
    cache.fetch(KEYS[0]).loads("Lamp")  # A put that is not yet safe would count as lost.
    move_slot(cluster)
    call = cache.fetch_many([*KEYS[:2], "other"])
    call.asked().answer_rows({KEYS[1]: "Desk", "other": "Chair"})
    assert call.result() == {KEYS[0]: "Lamp", KEYS[1]: "Desk", "other": "Chair"}


def test_a_slot_move_under_load_costs_no_error(connect, cluster):
    with traffic(connect, cluster) as load:
        move_slot(cluster, load.flow)
    assert not load.errors


def test_a_planned_failover_under_load_costs_no_error(connect, cluster):
    with traffic(connect, cluster) as load:
        fail_over(cluster)
    assert not load.errors


def test_a_cluster_loses_a_primary_under_load(connect, deploy, stack):
    cluster = deploy(stack.enter_context(servers.cluster(2, replicas=True)), topology="cluster")
    old = cluster.at(KEY)
    new = replica_of(cluster, old)
    with traffic(connect, cluster, timeout_ms=2000):
        stop(cluster, old)
        new.call("CLUSTER", "FAILOVER", "TAKEOVER")
    assert new.value(KEYS[0]) == "0"


def test_sentinel_replaces_a_primary_under_load(connect, deploy, stack):
    sentinel, *ports = stack.enter_context(servers.sentinel("shop"))
    deployment = deploy(ports, topology="sentinel", ports=[sentinel], master="shop")
    old, new = deployment.nodes
    with traffic(connect, deployment, timeout_ms=2000) as load:
        stop(deployment, old)
        with contextlib.closing(Node(sentinel)) as watcher:
            watcher.call("SENTINEL", "SET", "shop", "down-after-milliseconds", 1000)
            # Sentinel disconnects the clients of the server that it promotes, so ask Sentinel.
            address = ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "shop")
            until(lambda: int(watcher.call(*address)[1]) == new.port)
    # The connections for waiting have followed too.
    token = new.lock(KEY, "10m")
    waiter = load.cache.fetch(KEY)
    new.await_waiter(KEY)
    new.fill(KEY, "Lamp", token)
    assert waiter.result() == "Lamp"
