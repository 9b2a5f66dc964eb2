"""Real servers on loopback, for the tests of every language.

`servers.py COMMAND...` runs a command with STANDALONE_PORT and CLUSTER_PORT set, and with
SHARD_PORT and TWIN_PORT for a cluster of one primary and its replica.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import redis

HOST = "127.0.0.1"
# Seconds before anything counts as hung. It is no measure of speed.
PATIENCE = float(os.environ.get("CACHEGUARD_PATIENCE", 60))
SLOTS = 16384
# Clients are told of a replica once every node has heard of its offset, which a ping gives it.
_QUICK_GOSSIP = [
    "repl-ping-replica-period 1",
    "cluster-node-timeout 1000",
    "cluster-replica-no-failover yes",
]


def until(condition: Callable[[], object]) -> None:
    began = time.monotonic()
    while not condition():
        waited = time.monotonic() - began
        if waited > PATIENCE:
            raise TimeoutError("the condition never held")
        time.sleep(min(0.005 + waited / 10, 0.1))


def free_port() -> int:
    """Leaves the port in TIME_WAIT, so that a server can bind it but nobody else is given it."""
    with socket.create_server((HOST, 0)) as listener:
        with socket.create_connection(listener.getsockname()):
            listener.accept()[0].close()
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def listening(
    port: int, command: Sequence[str], stop: int = signal.SIGKILL, **options: Any
) -> Iterator[None]:
    """Runs a program, and enters once it accepts connections."""

    def ready() -> bool:
        if process.poll() is not None:
            log.seek(0)
            raise RuntimeError(f"{command[0]} ended:\n{log.read()}")
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0

    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=log, stderr=log, **options) as process,
    ):
        try:
            until(ready)
            yield
        finally:
            process.send_signal(stop)


@contextlib.contextmanager
def _server(port: int, lines: Sequence[str], *arguments: str) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as directory:
        config = Path(directory, "redis.conf")
        config.write_text("\n".join([f'dir "{directory}"', f"bind {HOST}", f"port {port}", *lines]))
        server = os.environ.get("REDIS_SERVER") or "redis-server"
        with listening(port, [server, str(config), *arguments]):
            yield


@contextlib.contextmanager
def standalone(*config: str, module: bool = True, port: int = 0) -> Iterator[int]:
    """Yields the port of a server, given more lines of redis.conf."""
    port = port or free_port()
    lines = ['save ""', "repl-diskless-sync-delay 0"]
    if module:
        path = os.environ["CACHEGUARD_MODULE"]
        # No lock or backoff ends by itself, however slow the machine is.
        lines += ["cache.lock-ttl-ms 600000", "cache.backoff-ms 600000"]
        lines += ["cache.write-behind-volatile yes"]  # These servers have no AOF.
        lines += [f'loadmodule "{Path(path).resolve()}"']
    with _server(port, [*lines, *config]):
        yield port


def _is_in_sync(replica: redis.Redis) -> bool:
    return bool(replica.info("replication").get("master_link_status") == "up")


@contextlib.contextmanager
def cluster(primaries: int = 3, spares: int = 0, replicas: bool = False) -> Iterator[list[int]]:
    """Yields the ports of a cluster: primaries, spares with no slots, and a replica per primary."""
    with contextlib.ExitStack() as stack:
        nodes: dict[int, Any] = {}
        meetings: list[tuple[Any, int, int]] = []
        for index in range(primaries + spares + primaries * replicas):
            bus = free_port()
            config = ["cluster-enabled yes", f"cluster-port {bus}"]
            port = stack.enter_context(standalone(*config, *(_QUICK_GOSSIP if replicas else [])))
            node = stack.enter_context(redis.Redis(HOST, port))
            node.execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            if index < primaries:
                first, end = (SLOTS * n // primaries for n in (index, index + 1))
                node.execute_command("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
            meetings += [(other, port, bus) for other in nodes.values()]
            nodes[port] = node
        members = list(nodes.values())

        def have_met() -> bool:
            # A node gives a handshake up after its timeout, which a busy machine can outlast.
            lonely = [n for n in members if int(n.cluster("INFO")["cluster_known_nodes"]) == 1]
            for other, *address in meetings:
                if other in lonely:
                    other.execute_command("CLUSTER", "MEET", HOST, *address)
            return all(n.cluster("INFO")["cluster_state"] == "ok" for n in members)

        until(have_met)
        if replicas:
            for primary, replica in zip(members, members[-primaries:], strict=False):
                replica.execute_command("CLUSTER", "REPLICATE", primary.cluster("MYID"))
            until(lambda: all(map(_is_in_sync, members[-primaries:])))
            # Each range of slots is [first, last, primary, replica].
            until(lambda: all(len(r) == 4 for n in members for r in n.cluster("SLOTS")))
            for member in members:
                member.config_set("cluster-node-timeout", "15000")
            until(lambda: all(n.cluster("INFO")["cluster_state"] == "ok" for n in members))
        yield list(nodes)


@contextlib.contextmanager
def sentinel(master: str) -> Iterator[tuple[int, int, int]]:
    """Yields the ports of a sentinel, the primary that it knows as `master`, and a replica."""
    port = free_port()
    with (
        standalone() as primary,
        standalone(f"replicaof {HOST} {primary}") as replica,
        redis.Redis(HOST, replica) as follower,
    ):
        until(lambda: _is_in_sync(follower))
        lines = [f"sentinel monitor {master} {HOST} {primary} 1"]
        lines += [f"sentinel failover-timeout {master} 5000"]
        with _server(port, lines, "--sentinel"), redis.Redis(HOST, port) as watcher:
            call: Callable[..., Any] = watcher.sentinel_slaves
            until(lambda: any(r["master-link-status"] == "ok" for r in call(master)))
            yield port, primary, replica


@contextlib.contextmanager
def tls() -> Iterator[tuple[int, int, str]]:
    """Yields a server's plain port, its TLS port, and the path of its self-signed certificate."""
    with tempfile.TemporaryDirectory() as directory:
        key, certificate = f"{directory}/key.pem", f"{directory}/certificate.pem"
        request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
        names = f"-subj /CN=localhost -addext subjectAltName=DNS:localhost,IP:{HOST}"
        command = [*request.split(), *names.split(), "-keyout", key, "-out", certificate]
        subprocess.run(command, check=True, capture_output=True)
        secure = free_port()
        files = [f'tls-key-file "{key}"', f'tls-cert-file "{certificate}"']
        with standalone(f"tls-port {secure}", "tls-auth-clients no", *files) as plain:
            yield plain, secure, certificate


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with standalone() as one, cluster() as many, cluster(1, replicas=True) as shard:
        ports = {"STANDALONE_PORT": str(one), "CLUSTER_PORT": str(many[0])}
        ports |= {"SHARD_PORT": str(shard[0]), "TWIN_PORT": str(shard[1])}
        sys.exit(subprocess.call(sys.argv[1:], env=os.environ | ports))
