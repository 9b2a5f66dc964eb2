"""The interfaces for threads. Nothing here suspends."""

import contextvars
import copy
import inspect
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, cast

import redis

from .base import AsyncCallbackError, Client, Command, T, Work, borrow, connection_like

log = logging.getLogger("cacheguard")

_INTERRUPT_CHECK = 0.1


def finish(work: Work[T]) -> T:
    """Runs a rule to its end."""
    try:
        work.send(None)
    except StopIteration as end:
        return cast("T", end.value)
    except RuntimeError as error:
        # Python wraps a loader's StopIteration, as from next(rows), when it leaves a coroutine.
        if str(error) == "coroutine raised StopIteration" and error.__cause__:
            raise error.__cause__ from None
        raise
    raise AssertionError("a rule awaited something that suspends")


class ThreadSignal:
    def __init__(self) -> None:
        self._event = threading.Event()

    def set(self) -> None:
        self._event.set()

    def clear(self) -> None:
        self._event.clear()

    async def wait(self, timeout: float) -> bool:
        return self._event.wait(min(timeout, threading.TIMEOUT_MAX))


class Threads:
    signal = ThreadSignal

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []
        self._mutex = threading.Lock()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        result = function(*arguments)
        if inspect.isawaitable(result):
            if inspect.iscoroutine(result):
                result.close()
            raise AsyncCallbackError("Cache cannot await an async function: use AsyncCache")
        return result

    def as_callback(self, rule: Callable[[], Work[T]]) -> Callable[[], T]:
        return lambda: finish(rule())

    async def iterate(self, items: Any) -> AsyncIterator[Any]:
        for item in items:
            yield item

    def spawn(self, work: Work[None], name: str) -> bool:
        run = contextvars.copy_context().run
        # A daemon, because a program need not close its cache in order to end.
        thread = threading.Thread(target=run, args=(finish, work), name=name, daemon=True)
        with self._mutex:
            try:
                thread.start()
            except RuntimeError as error:  # The process is ending, or has too many threads.
                log.warning("%s did not start: %s", name, error)
                work.close()
                return False
            self._threads = [thread, *(other for other in self._threads if other.is_alive())]
        return True

    def cancel(self, name: str) -> None:
        pass

    async def shield(
        self, work: Work[T], abandoned: Callable[[T | None], Work[None]] | None = None
    ) -> T:
        try:
            return await work
        except BaseException as error:
            if abandoned and not isinstance(error, Exception):
                await abandoned(None)
            raise

    async def join(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))


class ThreadWire:
    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._interrupted = False
        connection.connect()

    async def call(self, command: Command, wait: float = 0) -> Any:
        self._connection.send_command(*command, check_health=False)
        deadline = time.monotonic() + wait
        while (left := deadline - time.monotonic()) > 0:
            if self._connection.can_read(min(left, _INTERRUPT_CHECK)):
                break
            if self._interrupted:
                raise redis.ConnectionError("the wait was interrupted")
        return self._connection.read_response(disable_decoding=True)

    def poll(self) -> list[Any]:
        messages = []
        while self._connection.can_read():
            messages.append(self._connection.read_response(disable_decoding=True))
        return messages

    async def interrupt(self) -> None:
        self._interrupted = True

    async def close(self) -> None:
        self._connection.disconnect()


class ThreadClient(Client):
    def __init__(self, client: Any) -> None:
        if inspect.iscoroutinefunction(getattr(client, "execute_command", None)):
            raise TypeError("Cache takes a client for threads: use AsyncCache with redis.asyncio")
        if getattr(client, "connection", None) and not hasattr(client, "single_connection_lock"):
            # Older versions do not lock a single connection, and the renewer's thread would use it.
            client = redis.Redis(connection_pool=client.connection_pool)
        super().__init__(client, isinstance(client, redis.RedisCluster))
        # With hiredis, redis-py can send UTF-8 whatever its `encoding`. Our names must be its own.
        encoder = copy.copy(client.get_encoder())
        if encoder.encoding != "utf-8":
            packed = b"".join(connection_like(self._pool(b"")).pack_command("GET", "é"))
            if "é".encode() in packed:
                encoder.encoding = "utf-8"
                self.encode = encoder.encode

    async def call(self, command: Command) -> Any:
        if self.prefers_replicas:
            routing = self._routing(command)
            return self._client.execute_command(*command, NEVER_DECODE=True, **routing)
        return self._client.execute_command(*command, NEVER_DECODE=True)

    async def call_once(self, command: Command) -> Any:
        if self.is_cluster:
            return self._client.execute_command(*command, **self._routing(command, pin=True))
        pool = self._client.connection_pool
        connection = borrow(pool)
        try:
            connection.send_command(*command)
            return connection.read_response(disconnect_on_error=True)
        finally:
            pool.release(connection)

    async def pipeline(self, commands: Sequence[Command]) -> list[Any]:
        with self._client.pipeline(transaction=False) as pipeline:
            return list(self._queue(pipeline, commands).execute(raise_on_error=False))

    async def parking_wire(self, key: bytes) -> ThreadWire:
        return ThreadWire(connection_like(self._pool(key)))

    async def tracking_wire(self, key: bytes) -> ThreadWire:
        return ThreadWire(connection_like(self._pool(key), protocol=2))

    async def close(self) -> None:
        if self._owns_pool:
            self._client.connection_pool.disconnect()

    def _pool(self, key: bytes) -> Any:
        client = self._client
        if self.is_cluster:
            client = client.get_redis_connection(client.get_node_from_key(key))
        return client.connection_pool
