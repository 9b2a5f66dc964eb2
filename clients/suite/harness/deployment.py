"""The servers as a scenario sees them: what they hold, and what they were sent."""

import re
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from redis import Connection, Redis
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from servers import HOST, PATIENCE, until

LOCKING_READS = ("CACHE.GETLOCK", "CACHE.LOGICALGET", "CACHE.BLOOMGET")
# Nothing ends by itself, however slow the machine is, unless a scenario asks for that.
SETTINGS = {
    "cache.lock-ttl-ms": 600_000,
    "cache.backoff-ms": 600_000,
    "cache.pass-ms": 600_000,
    "cache.version-hold-ms": 600_000,
    "cache.null-ttl-ms": 600_000,
    "cache.gates": "",
    "maxmemory": 0,
    "min-replicas-to-write": 0,
}


@dataclass
class Command:
    """A line of MONITOR."""

    address: str
    words: list[str]

    @property
    def name(self) -> str:
        return self.words[0].upper()

    def after(self, keyword: str) -> str | None:
        """The word after a keyword: "" if it is the last, and None if it is not there."""
        keywords = [word.upper() for word in self.words]
        return [*self.words, ""][keywords.index(keyword) + 1] if keyword in keywords else None

    def ms(self, keyword: str) -> float:
        """The duration after a keyword, or 0 if it is not there."""
        word = (self.after(keyword) or "0").lower()
        return float(word[:-2]) if word.endswith("ms") else float(word.removesuffix("s")) * 1000


class Node:
    """One server, on connections of the suite's own."""

    def __init__(self, port: int, database: int = 0) -> None:
        self.port = port
        self.client: dict[str, Any] = {"topology": "standalone", "ports": [port]}
        self._address: Any = {"host": HOST, "port": port, "socket_timeout": PATIENCE, "protocol": 2}
        self.redis: Any = Redis(
            **self._address,
            client_name="scenario",
            db=database,
            decode_responses=True,
            retry=Retry(NoBackoff(), 0),
        )
        self.call: Callable[..., Any] = self.redis.execute_command
        self._monitor: Any = None
        self._sent: list[Command] = []

    def close(self) -> None:
        self.redis.close()
        self.stop_recording()

    def reset(self) -> None:
        self.call("CLIENT", "UNPAUSE")
        self.configure(SETTINGS)
        if self.is_primary():
            self.call("FLUSHALL")

    def configure(self, settings: dict[str, Any]) -> None:
        self.call("CONFIG", "SET", *(word for pair in settings.items() for word in pair))

    def record(self) -> None:
        """Starts, or starts again, the record of commands."""
        self.stop_recording()
        connect: Any = Connection
        self._monitor, self._sent = connect(**self._address), []
        self._monitor.send_command("MONITOR")
        self._monitor.read_response()

    def stop_recording(self) -> None:
        if self._monitor:
            self._monitor.disconnect()

    def sent(self, *names: str, key: str | None = None) -> list[Command]:
        """The recorded commands of others, with any of these names and this first argument."""
        mark = secrets.token_hex()
        self.call("ECHO", mark)
        while mark not in (line := self._monitor.read_response().decode()):
            words = re.findall(r'"((?:[^"\\]|\\.)*)"', line)
            self._sent.append(Command(line.split()[2].rstrip("]"), words))
        ours = {connection["addr"] for connection in self.connections("scenario")}
        return [
            command
            for command in self._sent
            if command.address not in ours
            and (not names or command.name in names)
            and (key is None or command.words[1:2] == [key])
        ]

    def await_reads(self, key: str, count: int) -> None:
        """Waits until this many calls have begun for a key, each with its CACHE.FRESH."""
        until(lambda: len(self.sent("CACHE.FRESH", key=key)) >= count)

    def is_primary(self) -> bool:
        return bool(self.call("ROLE")[0] == "master")

    def counter(self, name: str) -> int:
        return int(self.redis.info("cache")[f"cache_{name}"])

    def inspect(self, key: str) -> dict[str, Any]:
        return _fields(self.call("CACHE.INSPECT", key) or [])

    def gate(self) -> dict[str, Any]:
        (only,) = self.call("CACHE.GATES")
        return _fields(only)

    def value(self, key: str) -> Any:
        """The key's fresh value."""
        return self.call("CACHE.VALUE", key)

    def lock(self, key: str, *options: str) -> Any:
        """Takes the key's lock, as another process would, and gives the token."""
        status, _, token = self.call("CACHE.GETLOCK", key, *options)
        assert token, status
        return token

    def fill(self, key: str, value: str, token: str) -> Any:
        return self.call("CACHE.SETJITTER", key, value, "1h", "TOKEN", token)

    def set_stale(self, key: str, value: str) -> None:
        self.call("CACHE.LOGICALSET", key, value, "1ms", 0, "STALE", "1h")
        until(lambda: self.inspect(key)["state"] == "stale")

    def await_waiter(self, key: str, count: int = 1) -> None:
        until(lambda: self.inspect(key).get("waiters", 0) >= count)

    def connections(self, name: str) -> list[dict[str, str]]:
        return [client for client in self.redis.client_list() if client["name"] == name]


class Deployment:
    """The nodes that one client talks to, whatever their topology."""

    def __init__(self, nodes: Sequence[Node], **client: Any) -> None:
        self.nodes = list(nodes)
        self.client = {"topology": "standalone", "ports": [node.port for node in nodes], **client}

    def primaries(self) -> list[Node]:
        return [node for node in self.nodes if node.is_primary()]

    def at(self, key: str) -> Node:
        """The primary that holds a key."""
        primary = self.primaries()[0]
        if self.client["topology"] != "cluster":
            return primary
        slot = key_slot(key.encode())
        ranges = primary.call("CLUSTER", "SLOTS")
        port = next(owner[1] for first, last, owner, *_ in ranges if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def sent(self, *names: str) -> list[Command]:
        return [command for node in self.primaries() for command in node.sent(*names)]


def _fields(pairs: list[Any]) -> dict[str, Any]:
    return dict(zip(pairs[::2], pairs[1::2], strict=True))
