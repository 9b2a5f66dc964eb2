"""The interfaces that the rules use, and what both of their implementations share."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from typing import Any, Protocol, TypeVar, cast

from redis.exceptions import RedisClusterException, RedisError

T = TypeVar("T")
Command = Sequence[str | bytes | int | float]
"""A command whose first argument is the key that decides its node."""
Work = Coroutine[Any, Any, T]

Wait = Callable[[Work[Any]], Any]
"""Runs a coroutine to its end, from plain code."""

REDIS_ERRORS = (RedisError, RedisClusterException)
_READS = frozenset({"CACHE.FRESH", "CACHE.GET", "CACHE.BFCHECK", "CACHE.CONFIRM", "CACHE.INSPECT"})


class AsyncCallbackError(TypeError):
    """A cache for threads was given a coroutine function."""


class Signal(Protocol):
    """An event that has one waiter."""

    def set(self) -> None: ...
    def clear(self) -> None: ...
    async def wait(self, timeout: float) -> bool: ...


class Runtime(Protocol):
    blocks: bool
    """Whether plain code can run a rule to its end."""

    def signal(self) -> Signal: ...
    async def sleep(self, seconds: float) -> None: ...

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls the application."""

    def as_callback(self, rule: Callable[[], Work[T]]) -> Callable[[], Any]:
        """Lets a rule stand in for a function of the application's."""

    def iterate(self, items: Any) -> AsyncIterator[Any]:
        """Iterates over something of the application's."""

    def spawn(self, work: Work[None], name: str) -> bool:
        """Runs `work` in the background, in a copy of the caller's context, if it can."""

    def runner(self, wait: Wait | None) -> Callable[[Work[Any]], object]:
        """Gives a function by which plain code in any thread runs a rule, or at least starts it."""

    async def from_a_task(self, work: Work[None]) -> None:
        """Runs a rule for a task, without blocking its event loop."""

    def cancel(self, name: str) -> None:
        """Cancels the background work of this name. A thread cannot be cancelled, and runs on."""

    def shield(self, work: Work[T], abandoned: Callable[[T], Work[None]] | None = None) -> Work[T]:
        """Lets `work` go on if the caller is cancelled. Its result then goes to `abandoned`."""

    async def join(self, timeout: float) -> None:
        """Waits for the background work, and then ends what is left, if that is possible."""


class Wire(Protocol):
    """A connection of the library's own, with the client's options. It never resends."""

    async def call(self, command: Command, wait: float = 0) -> Any:
        """Gives the reply `wait` seconds more than the client's timeout."""

    async def close(self) -> None: ...


class TrackingWire(Wire, Protocol):
    def poll(self) -> list[Any]:
        """Returns the messages that have arrived, or raises if the connection has ended."""


class ParkingWire(Wire, Protocol):
    async def interrupt(self) -> None:
        """Makes another caller's `call` fail soon."""


class Client(ABC):
    """The application's redis-py client. Replies are bytes, whatever its `decode_responses`."""

    def __init__(self, client: Any, is_cluster: bool) -> None:
        self.is_cluster = is_cluster
        self._owns_pool = not is_cluster and not getattr(client.connection_pool, "is_master", True)
        self._client = _for_the_primary(client) if self._owns_pool else client
        self.execute: Callable[..., Any] = (
            self._execute_on_the_pool if _is_stock(self._client) else self._client.execute_command
        )
        """Sends a command, with the client's retries. Give it `NEVER_DECODE=True`."""
        self.encode: Callable[[Any], bytes] = client.get_encoder().encode
        self.prefers_replicas = is_cluster and bool(
            client.read_from_replicas or getattr(client, "load_balancing_strategy", None)
        )

    @abstractmethod
    async def call(self, command: Command, pin: bool = False) -> Any: ...

    async def call_once(self, command: Command) -> Any:
        """Does not resend the command when its outcome is unknown."""
        if self.is_cluster:
            return await self.call(command, pin=True)
        [reply] = await self._exchange([command])
        if isinstance(reply, Exception):
            raise reply
        return reply

    @abstractmethod
    async def pipeline(self, commands: Sequence[Command]) -> list[Any]:
        """Returns a reply or an exception for each command."""

    async def pipeline_once(self, commands: Sequence[Command]) -> list[Any]:
        """As `pipeline`, but neither resends a command nor follows a redirection."""
        places: dict[str, list[int]] = {}
        for index, command in enumerate(commands):
            places.setdefault(self.address(cast("bytes", command[1])), []).append(index)
        replies: list[Any] = [None] * len(commands)
        for indexes in places.values():
            try:
                answered = await self._exchange([commands[index] for index in indexes])
            except REDIS_ERRORS as error:
                if len(places) == 1:
                    raise
                answered = [error] * len(indexes)
            for index, reply in zip(indexes, answered, strict=True):
                replies[index] = reply
        return replies

    @abstractmethod
    def _execute_on_the_pool(self, *command: Any, NEVER_DECODE: bool) -> Any:
        """Does what `execute_command` does for these commands, in nine tenths of its time."""

    @abstractmethod
    async def _exchange(self, commands: Sequence[Command]) -> list[Any]:
        """Sends commands for one node on a pooled connection, past the client's retries."""

    @abstractmethod
    async def parking_wire(self, key: bytes) -> ParkingWire: ...

    @abstractmethod
    async def tracking_wire(self, key: bytes) -> TrackingWire: ...

    @abstractmethod
    async def close(self) -> None:
        """Leaves the application's own connections open."""

    def address(self, key: bytes) -> str:
        """Names the key's primary, as far as the client knows it."""
        try:
            return str(self._client.get_node_from_key(key).name) if self.is_cluster else ""
        except RedisClusterException:
            return ""

    def sentinels_primary(self) -> object:
        """The primary that Sentinel last named to the client, or None with no Sentinel."""
        pool = None if self.is_cluster else self._client.connection_pool
        return getattr(pool, "master_address", None)

    def server(self, key: bytes) -> object:
        """Is equal for any two clients that reach the key's primary by one address."""
        if self.is_cluster:
            return self.address(key) or self
        pool = self._client.connection_pool
        address = tuple(map(pool.connection_kwargs.get, ("host", "port", "path")))
        return address if any(address) else pool

    def share_slot(self, one: bytes, other: bytes) -> bool:
        return not self.is_cluster or self._client.keyslot(one) == self._client.keyslot(other)

    def _pack(self, command: Command) -> bytes:
        """Takes half the time of redis-py's, which looks for much that these commands lack."""
        parts = [b"*%d\r\n" % len(command)]
        for word in command:
            if type(word) is not bytes:
                word = word.encode() if type(word) is str and word.isascii() else self.encode(word)
            parts.append(b"$%d\r\n%b\r\n" % (len(word), word))
        return b"".join(parts)

    def _routing(self, command: Command, pin: bool = False) -> dict[str, Any]:
        """A command with a target node follows redirections, but is not resent."""
        if pin or (self.prefers_replicas and command[0] in _READS):
            return {"target_nodes": self._client.get_node_from_key(command[1])}
        return {}

    def _queue(self, pipeline: Any, commands: Sequence[Command]) -> Any:
        for command in commands:
            routing = self._routing(command) if self.prefers_replicas else {}
            pipeline.execute_command(*command, NEVER_DECODE=True, **routing)
        return pipeline


def connection_like(pool: Any, **changes: Any) -> Any:
    """Makes a connection as `pool` would, but outside it, and without its retries."""
    # Maintenance notifications report to the pool, and need RESP3.
    ours = ("retry", "maint", "oss_cluster_maint")
    options = {k: v for k, v in pool.connection_kwargs.items() if not k.startswith(ours)}
    return pool.connection_class(**options | changes)


def borrow(pool: Any) -> Any:
    """Before redis-py 5.3 a pool must be told a command's name, and from then on it must not."""
    try:
        return pool.get_connection()
    except TypeError:
        return pool.get_connection("")


def _is_stock(client: Any) -> bool:
    """Whether it is a pooled client whose commands no subclass or tracer wants to see."""
    method = client.execute_command
    return (
        method.__module__ in ("redis.client", "redis.asyncio.client")
        and not hasattr(method, "__wrapped__")
        and not (client.connection or getattr(client, "single_connection_client", False))
    )


def _for_the_primary(replica_client: Any) -> Any:
    """Turns the client of Sentinel's `slave_for` into that of `master_for`."""
    pool = replica_client.connection_pool
    options = {k: v for k, v in pool.connection_kwargs.items() if "maint" not in k}
    del options["connection_pool"]
    return pool.sentinel_manager.master_for(
        pool.service_name,
        connection_class=pool.connection_class,
        max_connections=pool.max_connections,
        **options,
    )
