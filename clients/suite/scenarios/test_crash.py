"""Redis has crashed, and come back with a snapshot whose rows have changed since."""

import contextlib

import pytest

import servers
from harness.deployment import Node
from harness.stories import KEY, found

DELETED = "product:deleted"


@pytest.fixture
def restarted(tmp_path):
    directory = f'dir "{tmp_path}"'
    with servers.standalone(directory) as port, contextlib.closing(Node(port)) as node:
        node.call("SET", KEY, "old")
        node.call("CACHE.SETNULL", DELETED, "never")
        node.call("SAVE")
    with servers.standalone(directory) as port, contextlib.closing(Node(port)) as node:
        servers.until(lambda: not node.redis.info("persistence")["loading"])
        assert node.call("GET", KEY) == "old"
        yield node


@pytest.mark.parametrize("options", [{}, {"local_size": 10}], ids=["remote", "local"])
def test_a_fetch_loads_the_row_again(restarted, connect, options):
    cache = connect(restarted, **options)
    assert cache.fetch(KEY).loads("new") == "new"
    assert [cache.fetch(KEY).without_load() for _ in range(3)] == ["new"] * 3


def test_a_batch_loads_the_row_again(restarted, connect):
    call = connect(restarted).fetch_many([KEY])
    call.asked().answer_rows({KEY: "new"})
    assert found(call) == {KEY: "new"}


def test_a_transaction_that_writes_loads_a_row_whose_deletion_was_queued(restarted, connect):
    writer = connect(restarted).transaction()
    assert writer.fetch(DELETED).loads("inserted again") == "inserted again"


def test_a_fetch_that_may_not_lock_does_not_fall_back_on_the_old_row(restarted, connect):
    restarted.configure({"min-replicas-to-write": 1})
    cache = connect(restarted, direct_loads=1)
    assert cache.fetch(KEY).loads("new") == "new"
