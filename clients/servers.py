"""Real servers on loopback, for the tests of every language.

`servers.py COMMAND...` runs a command with STANDALONE_PORT and CLUSTER_PORT set.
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
PATIENCE = 60  # Seconds before anything counts as hung. It is no measure of speed.
SLOTS = 16384


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the condition never held")
        time.sleep(0.005)


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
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
def standalone(*config: str, module: bool = True) -> Iterator[int]:
    """Yields the port of a server, given more lines of redis.conf."""
    port = free_port()
    lines = [f"bind {HOST}", f"port {port}", 'save ""', "repl-diskless-sync-delay 0", *config]
    if module:
        # No lock or backoff ends by itself, however slow the machine is.
        lines += ["cache.lock-ttl-ms 600000", "cache.backoff-ms 600000"]
        lines += [f'loadmodule "{Path(os.environ["CACHEGUARD_MODULE"]).resolve()}"']
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "redis.conf").write_text("\n".join([f'dir "{directory}"', *lines]))
        server = os.environ.get("REDIS_SERVER") or "redis-server"
        with listening(port, [server, f"{directory}/redis.conf"]):
            yield port


@contextlib.contextmanager
def cluster(primaries: int = 3, spares: int = 0) -> Iterator[list[int]]:
    """Yields the ports of a cluster. The spare nodes come last, and have no slots."""
    with contextlib.ExitStack() as stack:
        nodes: dict[int, Any] = {}
        for index in range(primaries + spares):
            bus = free_port()
            port = stack.enter_context(standalone("cluster-enabled yes", f"cluster-port {bus}"))
            node = stack.enter_context(redis.Redis(HOST, port))
            node.execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            if index < primaries:
                first, end = (SLOTS * n // primaries for n in (index, index + 1))
                node.execute_command("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
            for other in nodes.values():
                other.execute_command("CLUSTER", "MEET", HOST, port, bus)
            nodes[port] = node
        until(lambda: all(n.cluster("INFO")["cluster_state"] == "ok" for n in nodes.values()))
        yield list(nodes)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with standalone() as one, cluster() as many:
        ports = {"STANDALONE_PORT": str(one), "CLUSTER_PORT": str(many[0])}
        sys.exit(subprocess.call(sys.argv[1:], env=os.environ | ports))
