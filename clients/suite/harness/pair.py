"""A primary and its replica behind one address, for a failover that loses writes."""

import contextlib
from collections.abc import Iterator

import servers
from harness.deployment import Node
from harness.proxy import Proxy
from servers import HOST, PATIENCE, until


class Pair:
    def __init__(self, primary: Node, replica: Node, address: Proxy, link: Proxy) -> None:
        self.primary, self._replica = primary, replica
        self._address, self._link = address, link
        self.client = address.client

    def lag(self) -> None:
        """The replica gets all that is written so far, and nothing more."""
        self.primary.call("SET", "replicated", "yes")
        assert self.primary.call("WAIT", 1, int(PATIENCE * 500)) == 1
        self._link.hold_replies()

    def catch_up(self) -> None:
        self._link.release_replies()

    def fail_over(self) -> None:
        self._replica.call("REPLICAOF", "NO", "ONE")
        self.primary = self._replica
        self._address.server_port = self.primary.port
        self._address.cut()


@contextlib.contextmanager
def pair() -> Iterator[Pair]:
    with contextlib.ExitStack() as stack:

        def start(*config: str) -> Node:
            port = stack.enter_context(servers.standalone(*config))
            node = stack.enter_context(contextlib.closing(Node(port)))
            node.configure({"cache.lock-ttl-ms": 1000})  # A token can be lost with its server.
            node.record()
            return node

        primary = start()
        address, link = (stack.enter_context(contextlib.closing(Proxy(primary.port))) for _ in "ab")
        replica = start(f"replicaof {HOST} {link.port}")
        until(lambda: replica.call("ROLE")[3] == "connected")
        until(lambda: primary.redis.info("replication")["slave0"]["state"] == "online")
        yield Pair(primary, replica, address, link)
