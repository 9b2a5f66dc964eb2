"""The interfaces for threads."""

import asyncio
import contextvars
import copy
import inspect
import logging
import sys
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

import redis

from .base import Client, Command, T, Wait, Work, borrow, connection_like
from .steps import ThreadSignal, awaited, finish

log = logging.getLogger("cacheguard")

_INTERRUPT_CHECK = 0.1


async def _in_a_greenlet(work: Work[T], abandoned: Callable[[T], Work[None]] | None) -> T:
    """Unlike a thread, a greenlet can be killed while it waits for a reply."""

    def run() -> T | Exception:
        try:
            return finish(work)
        except Exception as error:  # gevent would print it.
            return error

    def pass_on(ended: Any) -> None:
        if abandoned and not isinstance(ended.value, Exception):
            finish(abandoned(ended.value))

    greenlet = sys.modules["gevent"].spawn(run)
    try:
        result: T | Exception = greenlet.get()
    except BaseException:
        greenlet.link_value(pass_on)
        raise
    if isinstance(result, Exception):
        raise result
    return result


class Threads:
    signal = ThreadSignal
    blocks = True

    def __init__(self) -> None:
        self._threads: set[threading.Thread] = set()
        monkey = sys.modules.get("gevent.monkey")
        self._is_green = bool(monkey and monkey.is_module_patched("socket"))

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        result = function(*arguments)
        return await awaited(result) if isinstance(result, Awaitable) else result

    def as_callback(self, rule: Callable[[], Work[T]]) -> Callable[[], T]:
        return lambda: finish(rule())

    async def iterate(self, items: Any) -> AsyncIterator[Any]:
        for item in items:
            yield item

    def spawn(self, work: Work[None], name: str) -> bool:
        context = contextvars.copy_context()

        def run() -> None:
            try:
                context.run(finish, work)
            finally:
                self._threads.discard(thread)

        # A daemon, because a program need not close its cache in order to end.
        thread = threading.Thread(target=run, name=name, daemon=True)
        self._threads.add(thread)
        try:
            thread.start()
        except RuntimeError as error:  # The process is ending, or has too many threads.
            log.warning("%s did not start: %s", name, error)
            self._threads.discard(thread)
            work.close()
            return False
        return True

    def runner(self, wait: Wait | None) -> Callable[[Work[Any]], object]:
        return finish

    async def from_a_task(self, work: Work[None]) -> None:
        await asyncio.shield(asyncio.to_thread(finish, work))

    def cancel(self, name: str) -> None:
        pass

    def shield(self, work: Work[T], abandoned: Callable[[T], Work[None]] | None = None) -> Work[T]:
        return _in_a_greenlet(work, abandoned) if self._is_green else work

    async def join(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for thread in self._threads.copy():
            if thread is not threading.current_thread() and thread.is_alive():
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

    async def call(self, command: Command, pin: bool = False) -> Any:
        if pin or self.prefers_replicas:
            routing = self._routing(command, pin)
            return self._client.execute_command(*command, NEVER_DECODE=True, **routing)
        return self.execute(*command, NEVER_DECODE=True)

    def _execute_on_the_pool(self, *command: Any, NEVER_DECODE: bool) -> Any:
        def attempt() -> Any:
            connection.send_packed_command([self._pack(command)])
            return connection.read_response(NEVER_DECODE)

        pool = self._client.connection_pool
        connection = borrow(pool)
        try:
            return connection.retry.call_with_retry(attempt, lambda _: connection.disconnect())
        except BaseException as error:
            # After an interruption, the reply may be on its way, and the next caller would get it.
            if not isinstance(error, redis.RedisError):
                connection.disconnect()
            raise
        finally:
            pool.release(connection)

    async def _exchange(self, commands: Sequence[Command]) -> list[Any]:
        pool = self._pool(commands[0][1])
        connection = borrow(pool)
        replies: list[Any] = []
        try:
            connection.send_packed_command(connection.pack_commands(commands))
            for _ in commands:
                try:
                    replies.append(connection.read_response(disable_decoding=True))
                except redis.ResponseError as error:
                    replies.append(error)
        except BaseException:
            connection.disconnect()
            raise
        finally:
            pool.release(connection)
        return replies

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

    def _pool(self, key: Any) -> Any:
        client = self._client
        if self.is_cluster:
            client = client.get_redis_connection(client.get_node_from_key(key))
        return client.connection_pool
