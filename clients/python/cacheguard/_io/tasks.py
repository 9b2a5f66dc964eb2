"""The interfaces for asyncio."""

import asyncio
import contextlib
import inspect
import logging
import math
from collections.abc import AsyncIterable, AsyncIterator, Callable, Sequence
from typing import Any

import redis
import redis.asyncio
from redis.asyncio.cluster import PipelineCommand

from .base import REDIS_ERRORS, Client, Command, T, Wait, Work, borrow, connection_like

log = logging.getLogger("cacheguard")

_SMALL_WRITE = 16_384


class TaskSignal:
    """Unlike `asyncio.Event` under `wait_for`, it needs no task and swallows no cancellation."""

    def __init__(self) -> None:
        self._is_set = False
        self._waiter: asyncio.Future[None] | None = None

    def set(self) -> None:
        self._is_set = True
        self._wake()

    def clear(self) -> None:
        self._is_set = False

    async def wait(self, timeout: float) -> bool:
        if not self._is_set:
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            timer = loop.call_later(timeout, self._wake)
            try:
                await self._waiter
            finally:
                timer.cancel()
        return self._is_set

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class Tasks:
    signal = TaskSignal
    blocks = False

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        result = function(*arguments)
        return await result if inspect.isawaitable(result) else result

    def as_callback(self, rule: Callable[[], Work[T]]) -> Callable[[], Work[T]]:
        return rule

    async def iterate(self, items: Any) -> AsyncIterator[Any]:
        if isinstance(items, AsyncIterable):
            async for item in items:
                yield item
        else:
            for item in items:
                yield item

    def spawn(self, work: Work[None], name: str) -> bool:
        self._start(work, name)
        return True

    def runner(self, wait: Wait | None) -> Callable[[Work[Any]], object]:
        loop = asyncio.get_running_loop()

        def start(work: Work[Any]) -> None:
            try:
                loop.call_soon_threadsafe(self._start, work, "cacheguard-command")
            except RuntimeError:
                log.error("a transaction ended after its cache's event loop")
                work.close()

        return wait or start

    async def from_a_task(self, work: Work[None]) -> None:
        await work

    def cancel(self, name: str) -> None:
        for task in self._tasks:
            if task.get_name() == name and task is not asyncio.current_task():
                task.cancel()

    async def shield(self, work: Work[T], abandoned: Callable[[T], Work[None]] | None = None) -> T:
        """It takes two turns of the event loop, where `asyncio.shield` takes three."""
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        async def run() -> None:
            try:
                result = await work
                if not done.done():
                    done.set_result(result)
                elif abandoned:
                    await abandoned(result)
            except Exception as error:
                if not done.done():
                    done.set_exception(error)
            finally:
                done.cancel()

        self._start(run(), "cacheguard-command")
        try:
            return await done
        except asyncio.CancelledError:
            if not done.cancelled() and not done.exception() and abandoned:
                self._start(abandoned(done.result()), "cacheguard-abandoned")
            raise

    async def join(self, timeout: float) -> None:
        while others := self._tasks - {asyncio.current_task()}:
            _, pending = await asyncio.wait(others, timeout=timeout)
            for task in pending:
                task.cancel()

    def _start(self, work: Work[Any], name: str) -> None:
        task = asyncio.create_task(work, name=name)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


class TaskWire:
    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._patience: float = connection.socket_timeout or math.inf

    async def call(self, command: Command, wait: float = 0) -> Any:
        """The reply must be one that cannot be nil, which is how redis-py reports the timeout."""
        await self._connection.send_command(*command, check_health=False)
        timeout = wait + self._patience
        reply = await self._connection.read_response(disable_decoding=True, timeout=timeout)
        if reply is None:
            raise redis.TimeoutError(f"Timeout reading the reply to {command[0]!s}")
        return reply

    async def interrupt(self) -> None:
        await self.close()

    async def close(self) -> None:
        with contextlib.suppress(*REDIS_ERRORS):
            await self._connection.disconnect(nowait=True)


class ListeningWire(TaskWire):
    """A task reads all the time, since redis.asyncio cannot look for a message without waiting."""

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self._messages: list[Any] = []
        self._arrived = TaskSignal()
        self._listener = asyncio.create_task(self._listen(), name="cacheguard-tracking")

    async def call(self, command: Command, wait: float = 0) -> Any:
        self._arrived.clear()
        await self._connection.send_command(*command, check_health=False)
        if not await self._arrived.wait(wait + self._patience):
            raise redis.TimeoutError(f"Timeout reading the reply to {command[0]!s}")
        if not self._messages:
            raise redis.ConnectionError("the tracking connection has ended")
        reply = self._messages.pop(0)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def poll(self) -> list[Any]:
        if self._listener.done():
            raise redis.ConnectionError("the tracking connection has ended")
        messages, self._messages = self._messages, []
        return messages

    async def close(self) -> None:
        self._listener.cancel()
        await super().close()
        await asyncio.wait([self._listener])

    async def _listen(self) -> None:
        with contextlib.suppress(*REDIS_ERRORS):
            while True:
                try:
                    reply = await self._connection.read_response(True, timeout=math.inf)
                except redis.ResponseError as error:
                    reply = error
                self._messages.append(reply)
                self._arrived.set()
        self._arrived.set()


async def _send(connection: Any, packed: bytes) -> None:
    """A small write cannot block, so it does without the task by which redis-py would time it."""
    timeout = connection.socket_timeout
    is_ready = connection.is_connected and not connection.health_check_interval
    if is_ready and len(packed) < _SMALL_WRITE:
        connection.socket_timeout = None
    try:
        await connection.send_packed_command([packed])
    finally:
        connection.socket_timeout = timeout


class TaskClient(Client):
    def __init__(self, client: Any) -> None:
        if isinstance(client, redis.Redis | redis.RedisCluster):
            raise TypeError("AsyncCache takes a client of redis.asyncio: use Cache with threads")
        super().__init__(client, isinstance(client, redis.asyncio.RedisCluster))

    async def call(self, command: Command, pin: bool = False) -> Any:
        if pin or self.prefers_replicas:
            await self._client.initialize()
            routing = self._routing(command, pin)
            return await self._client.execute_command(*command, NEVER_DECODE=True, **routing)
        return await self.execute(*command, NEVER_DECODE=True)

    async def _execute_on_the_pool(self, *command: Any, NEVER_DECODE: bool) -> Any:
        async def attempt() -> Any:
            await _send(connection, self._pack(command))
            return await connection.read_response(NEVER_DECODE)

        pool = self._client.connection_pool
        connection = await borrow(pool)
        try:
            return await connection.retry.call_with_retry(
                attempt, lambda _: connection.disconnect()
            )
        except BaseException as error:
            # After an interruption, the reply may be on its way, and the next caller would get it.
            if not isinstance(error, redis.RedisError):
                await connection.disconnect(nowait=True)
            raise
        finally:
            await pool.release(connection)

    async def pipeline_once(self, commands: Sequence[Command]) -> list[Any]:
        await self._client.initialize()
        return await super().pipeline_once(commands)

    async def _exchange(self, commands: Sequence[Command]) -> list[Any]:
        if self.is_cluster:
            queued = [PipelineCommand(0, *it, NEVER_DECODE=True) for it in commands]
            await self._client.get_node_from_key(commands[0][1]).execute_pipeline(queued)
            return [it.result for it in queued]
        pool = self._client.connection_pool
        connection = await borrow(pool)
        replies: list[Any] = []
        try:
            await connection.send_packed_command(connection.pack_commands(commands))
            for _ in commands:
                try:
                    replies.append(await connection.read_response(disable_decoding=True))
                except redis.ResponseError as error:
                    replies.append(error)
        except BaseException:
            await connection.disconnect(nowait=True)
            raise
        finally:
            await pool.release(connection)
        return replies

    async def pipeline(self, commands: Sequence[Command]) -> list[Any]:
        await self._client.initialize()
        async with self._client.pipeline(transaction=False) as pipeline:
            return list(await self._queue(pipeline, commands).execute(raise_on_error=False))

    async def parking_wire(self, key: bytes) -> TaskWire:
        return TaskWire(await self._connect(key))

    async def tracking_wire(self, key: bytes) -> ListeningWire:
        return ListeningWire(await self._connect(key, protocol=2))

    async def close(self) -> None:
        if self._owns_pool:
            await self._client.connection_pool.disconnect()

    async def _connect(self, key: bytes, **changes: Any) -> Any:
        client = await self._client.initialize()
        # A cluster's node is its own pool.
        pool = client.get_node_from_key(key) if self.is_cluster else client.connection_pool
        connection = connection_like(pool, **changes)
        await connection.connect()
        return connection
