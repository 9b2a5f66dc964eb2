"""The shared suite's driver: `driver.py threads` or `driver.py asyncio`.

Both styles share one event loop for the protocol. With threads, each call runs in a thread of its
own, and its callbacks block on the loop for their answers.
"""

import asyncio
import contextvars
import inspect
import itertools
import json
import logging
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from typing import Any

import redis
import redis.asyncio
import redis.asyncio.retry
import redis.backoff
import redis.retry

import cacheguard
from cacheguard import AsyncCache, Cache, Codec, Guard, Loaded, ShedError, Uncached

Message = dict[str, Any]
HOST = "127.0.0.1"
USES_THREADS = sys.argv[1] == "threads"


class LoaderError(Exception):
    pass


class BusinessError(LoaderError):
    pass


class Interrupt(BaseException):
    """What a loader's thread raises when its caller is cancelled."""


def encode_custom(text: str) -> bytes:
    if text == "unencodable":
        raise ValueError("unencodable")
    return b"custom:" + text.encode()


def decode_custom(data: bytes) -> str:
    if not data.startswith(b"custom:"):
        raise ValueError("not in the custom format")
    return data.removeprefix(b"custom:").decode()


CODECS: dict[str, Codec[Any]] = {
    "text": cacheguard.TEXT,
    "bytes": cacheguard.BYTES,
    "json": cacheguard.JSON,
    "custom": Codec(encode_custom, decode_custom),
}


def given(message: Message) -> Message:
    return {name: value for name, value in message.items() if value is not None}


def keywords(message: Message, *names: str) -> Message:
    """Picks fields, and turns `stale_ms` into `stale` and a version into an integer."""
    picked: Message = {}
    for name, value in given(message).items():
        if name.endswith("_ms") and (not names or name in names):
            picked[name.removesuffix("_ms")] = timedelta(milliseconds=value)
        elif not names or name in names:
            picked[name] = int(value) if name == "version" else value
    return picked


def connect(spec: Message) -> Any:
    library: Any = redis if USES_THREADS else redis.asyncio
    timeout = spec["timeout_ms"] / 1000 if "timeout_ms" in spec else None
    options = given(
        {
            "client_name": spec.get("name"),
            "protocol": spec.get("protocol"),
            "username": spec.get("username"),
            "password": spec.get("password"),
            "db": spec.get("database"),
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
            "max_connections": spec.get("pool_size"),
            "decode_responses": spec.get("other_reply_types"),
        }
    )
    if "tls_ca" in spec:
        options |= {"ssl": True, "ssl_ca_certs": spec["tls_ca"]}
    if "resend" in spec or timeout:
        retries = 3 if spec.get("resend") else 0
        options["retry"] = library.retry.Retry(redis.backoff.NoBackoff(), retries)
    addresses = [(HOST, port) for port in spec["ports"]]
    if spec["topology"] == "sentinel":
        sentinel = library.Sentinel(addresses)
        find = sentinel.slave_for if spec.get("read_from_replicas") else sentinel.master_for
        return find(spec["master"], **options)
    if spec["topology"] == "standalone":
        options |= {"host": HOST, "port": spec["ports"][0]}
        if "pool_size" in spec:
            return library.Redis.from_pool(library.BlockingConnectionPool(**options))
        return library.Redis(**options)
    if spec.get("read_from_replicas"):
        strategies = getattr(redis.cluster, "LoadBalancingStrategy", None)
        options |= (
            {"load_balancing_strategy": strategies.RANDOM_REPLICA}
            if strategies
            else {"read_from_replicas": True}
        )
    nodes = [library.cluster.ClusterNode(*address) for address in addresses]
    return library.RedisCluster(startup_nodes=nodes, **options)


class Application:
    """A client and its cache."""

    def __init__(self, message: Message, scan: Callable[[], Any]) -> None:
        spec, options = given(message["client"]), given(message["options"])
        source = options.pop("guard_source", None)
        self.source = source | {"source": scan} if source else {}
        self.codec = options.pop("codec", "text")
        self.prefix = spec.get("key_prefix", "")
        self.events: list[cacheguard.Event] = []
        self.worker: Any = None
        self.clients = [connect(spec)]
        if spec["topology"] == "sentinel" and spec.get("read_from_replicas"):
            # Such an application has a second client for its own writes.
            self.clients.append(connect(spec | {"read_from_replicas": False}))
        self.cache: Any = (Cache if USES_THREADS else AsyncCache)(
            self.clients[0],
            codec=CODECS[self.codec],
            prefix=self.prefix,
            on_event=self.events.append,
            uncached_errors=BusinessError,
            **self.options(options),
        )

    def options(self, fields: Message | None) -> Message:
        options = keywords(fields or {})
        if "jitter_percent" in options:
            options["jitter"] = f"{options.pop('jitter_percent')}%"
        if "guard" in options:
            options["guard"] = Guard(options["guard"], **self.source)
        if "fallback" in options:
            value = self.inward(options["fallback"])
            options["fallback"] = lambda *_: value
        return options

    def inward(self, value: Any) -> Any:
        return bytes.fromhex(value) if self.codec == "bytes" and value is not None else value

    def outward(self, value: Any) -> Any:
        return value.hex() if self.codec == "bytes" and value is not None else value

    def row(self, answer: Message) -> Any:
        value = self.inward(answer.get("value"))
        if answer.get("pass"):
            return Uncached(value)
        more = keywords(answer, "tags", "version")
        return Loaded(value, **more) if more else value

    def count_events(self) -> Message:
        load_ms = round(sum(it.seconds for it in self.events if it.kind == "load") * 1000)
        return {**Counter(str(it.kind) for it in self.events), "load_ms": load_ms}


class Driver:
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.applications: dict[str, Application] = {}
        self.calls: dict[int, asyncio.Task[None]] = {}
        self.answers: dict[int, asyncio.Future[Message]] = {}
        self.contexts: dict[int, contextvars.Context] = {}
        self.asks_of_call: dict[int, int] = {}
        self.plain_commands = asyncio.Semaphore(50)  # redis-py raises when its pool is full.
        self.ask_ids = itertools.count(1)

    async def serve(self) -> None:
        self.loop.set_default_executor(ThreadPoolExecutor(1100))
        lines = asyncio.StreamReader(limit=2**28)
        await self.loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
        async for line in lines:
            message = json.loads(line)
            if "answer" not in message:
                context = self.contexts.get(message.get("within")) or contextvars.Context()
                self.calls[message["id"]] = context.run(asyncio.create_task, self.reply(message))
            elif (answer := self.answers.get(message["answer"])) and not answer.done():
                answer.set_result(message)
        for name in list(self.applications):
            await self.perform({"op": "close", "cache": name})
            await self.perform({"op": "disconnect", "cache": name})

    async def reply(self, message: Message) -> None:
        try:
            send({"id": message["id"], "value": await self.perform(message)})
        except (Exception, Interrupt, asyncio.CancelledError) as error:
            send({"id": message["id"], "error": describe(error)})
        finally:
            del self.calls[message["id"]]

    async def run(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if USES_THREADS:
            return await asyncio.to_thread(function, *args, **kwargs)
        result = function(*args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    def callback(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Makes a coroutine function of the driver's into a callback in the style under test."""
        if not USES_THREADS:
            return function
        return lambda *args: asyncio.run_coroutine_threadsafe(function(*args), self.loop).result()

    async def ask(self, call: int, what: str, patience: float | None = None, **more: Any) -> Any:
        number = self.asks_of_call[call] = next(self.ask_ids)
        self.answers[number] = future = self.loop.create_future()
        self.contexts[number] = contextvars.copy_context()
        send({"ask": number, "call": call, "what": what, **more})
        try:
            answer = await asyncio.wait_for(future, patience)
        finally:
            del self.answers[number], self.contexts[number]
            self.asks_of_call.pop(call, None)
        if answer.get("interrupt"):
            raise Interrupt
        if answer.get("error") is not None:
            raise (BusinessError if answer.get("pass") else LoaderError)(answer["error"])
        return answer

    async def perform(self, message: Message) -> Any:
        op = message["op"]
        if op == "cancel":
            self.cancel(message["call"])
            return None
        if op == "open":
            scan = self.scan(message["id"])
            self.applications[message["cache"]] = await self.run(Application, message, scan)
            return None
        app = self.applications[message["cache"]]
        if op in ("fetch", "fetch_many", "transaction"):
            return await getattr(self, op)(app, message)
        if op.startswith("wb_"):
            return await self.write_behind(app, message)
        if op == "disconnect":
            for client in self.applications.pop(message["cache"]).clients:
                await self.run(disconnect, client)
            return None
        if op not in ("get", "setex", "del"):
            return await self.run(self.simple_call(app, message))
        async with self.plain_commands:
            result = await self.run(self.simple_call(app, message))
        return result.decode() if isinstance(result, bytes) else result

    def simple_call(self, app: Application, it: Message) -> Callable[[], Any]:
        cache, client, options = app.cache, app.clients[-1], app.options(it.get("options"))
        key: Any = it.get("key")
        timing = keywords(it, "stale_ms", "again_ms", "version")
        calls: dict[str, Callable[[], Any]] = {
            "close": lambda: cache.close(0.2) if USES_THREADS else cache.aclose(0.2),
            "get": lambda: client.get(app.prefix + key),
            "setex": lambda: client.set(app.prefix + key, it["value"], ex=it["seconds"]),
            "del": lambda: client.delete(app.prefix + key),
            "put": lambda: cache.put(key, app.inward(it.get("value")), **options),
            "put_many": lambda: cache.put_many(
                {key: app.inward(value) for key, value in it["values"].items()}, **options
            ),
            "invalidate": lambda: cache.invalidate(key, **timing),
            "invalidate_tag": lambda: cache.invalidate_tag(it["tag"], **timing),
            "filter_add": lambda: cache.add_to_filter(it["filter"], *it["items"]),
            "filter_rebuild": lambda: cache.rebuild_filter(
                it["filter"], self.scan(it["id"]), **keywords(it, "capacity", "error_rate")
            ),
            "events": app.count_events,
        }
        return calls[it["op"]]

    def cancel(self, call: int) -> None:
        if not USES_THREADS and call in self.calls:
            self.calls[call].cancel()
        elif call in self.asks_of_call:
            self.answers[self.asks_of_call[call]].set_result({"interrupt": True})

    async def fetch(self, app: Application, message: Message) -> Any:
        async def load() -> Any:
            load = cacheguard.current_load()
            floor = None if load.floor is None else str(load.floor)
            patience = load.time_left if USES_THREADS else None
            return app.row(await self.ask(message["id"], "load", patience, floor=floor))

        options = app.options(message.get("options"))
        if message.get("deadline_ms") is not None:
            options["timeout"] = message["deadline_ms"] / 1000
        value = await self.run(app.cache.fetch, message["key"], self.callback(load), **options)
        if message.get("mutate"):
            value[f"seen-{message['id']}"] = True
        return app.outward(value)

    async def fetch_many(self, app: Application, message: Message) -> Any:
        async def load(keys: list[str]) -> Message:
            answer = await self.ask(message["id"], "load_many", keys=keys)
            return {key: app.row(row) for key, row in answer["rows"].items()}

        options = app.options(message.get("options"))
        rows = await self.run(app.cache.fetch_many, message["keys"], self.callback(load), **options)
        return {key: app.outward(value) for key, value in rows.items()}

    async def transaction(self, _: Application, message: Message) -> None:
        block = cacheguard.transaction(read_only=bool(message.get("read_only")))
        body = self.callback(partial(self.ask, message["id"], "body"))

        def blocking() -> None:
            with block:
                body()

        if USES_THREADS:
            return await asyncio.to_thread(blocking)
        async with block:
            await body()

    def scan(self, call: int) -> Callable[[], Any]:
        more = self.callback(partial(self.ask, call, "items"))

        def blocking() -> Any:
            while items := more()["items"]:
                yield from items

        async def awaiting() -> Any:
            while items := (await more())["items"]:
                for item in items:
                    yield item

        return blocking if USES_THREADS else awaiting

    async def write_behind(self, app: Application, it: Message) -> str | None:
        async def seed() -> int | None:
            value = (await self.ask(it["id"], "load", floor=None)).get("value")
            return None if value is None else int(value)

        async def flush(writes: list[cacheguard.Write]) -> None:
            rows = [write._asdict() | {"sequence": str(write.sequence)} for write in writes]
            await self.ask(it["id"], "flush", writes=rows)

        if it["op"] == "wb_stop":
            await self.run(app.worker.stop)
            return None
        queue = app.cache.queue(it["queue"])
        if it["op"] == "wb_increment":
            increment = partial(queue.increment, seed=self.callback(seed))
            return str(await self.run(increment, it["key"], int(it["by"])))
        if it["op"] == "wb_start":
            options = keywords(it, "count", "claim_ms")
            app.worker = await self.run(queue.start_worker, self.callback(flush), **options)
        elif it["op"] == "wb_set":
            await self.run(queue.set, it["key"], it["value"])
        else:
            await self.run(queue.delete, it["key"])
        return None


def disconnect(client: Any) -> Any:
    if isinstance(client, redis.RedisCluster):
        client.disconnect_connection_pools()  # type: ignore[no-untyped-call]
    return client.close() if USES_THREADS else client.aclose()


def describe(error: BaseException) -> Message:
    text, cause = f"{type(error).__name__}: {error}", error.__cause__
    while cause:
        text, cause = f"{text}: {cause}", cause.__cause__
    if isinstance(error, ShedError):
        return {"kind": "shed", "message": text, "retry_after_ms": round(error.retry_after * 1000)}
    kinds: list[tuple[Any, str]] = [
        (LoaderError, "loader"),
        (Interrupt | asyncio.CancelledError, "cancelled"),
        (TimeoutError | asyncio.TimeoutError, "deadline"),
    ]
    kind = next((name for classes, name in kinds if isinstance(error, classes)), "other")
    return {"kind": kind, "message": text}


def send(message: Message) -> None:
    print(json.dumps(message), flush=True)


async def main() -> None:
    await Driver().serve()


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    asyncio.run(main())
