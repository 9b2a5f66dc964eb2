"""The API for asyncio. Each call behaves as the one of the same name in `threads`."""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

from ._decorator import Recipe, bare
from ._front import Front
from ._io.base import Work
from ._io.tasks import TaskClient, Tasks
from ._rules import filters, write_behind, writes
from ._rules.batch import Batch
from ._rules.fetch import NOT_SENT, begins_with_fresh, fetch
from ._rules.skipping import DECAY
from .events import Key
from .loaders import Loaded, Uncached, Write
from .options import CacheOptions, Duration, Item, Options, Policy, seconds

if TYPE_CHECKING:
    from typing import Self

    from redis.asyncio import Redis, RedisCluster
    from typing_extensions import Unpack

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
K = TypeVar("K", bound=Key)
P = ParamSpec("P")
Q = ParamSpec("Q")


class AsyncCached(Protocol[P, T_co]):
    """A function under `AsyncCache.cached`."""

    async def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T_co: ...
    def key(self, *args: Any, **kwargs: Any) -> Key: ...
    async def invalidate(self, *args: Any, **kwargs: Any) -> bool: ...
    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(
        self: AsyncCached[Concatenate[Any, Q], T_co], instance: object, owner: type
    ) -> Callable[Q, Work[T_co]]: ...


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Awaitable[Loaded[T]]], /) -> AsyncCached[P, T]: ...
    @overload
    def __call__(
        self, function: Callable[P, Awaitable[T | Loaded[T] | Uncached[T]]], /
    ) -> AsyncCached[P, T]: ...


class AsyncCache(Front):
    """Read-through caching on a `Redis` or a `RedisCluster` of `redis.asyncio`.

    Like its client, it belongs to one event loop. Its options are those of `Cache`.
    """

    def __init__(self, client: Redis | RedisCluster, **options: Unpack[CacheOptions]) -> None:
        super().__init__(TaskClient(client), Tasks, options)

    @overload
    async def fetch(
        self,
        key: Key,
        loader: Callable[[], Awaitable[T | Loaded[T] | Uncached[T]]],
        *,
        ttl: Duration | None = None,
        **options: Unpack[Options],
    ) -> T: ...
    @overload
    async def fetch(
        self,
        key: Key,
        ttl: Duration | None,
        loader: Callable[[], Awaitable[T | Loaded[T] | Uncached[T]]],
        **options: Unpack[Options],
    ) -> T: ...
    async def fetch(  # type: ignore[misc]
        self, key: Key, first: Any = None, second: Any = None, **options: Any
    ) -> Any:
        """Returns the key's value. `loader` returns None if there is no such row."""
        ttl, loader = (None, first) if second is None else (first, second)
        if callable(loader):
            if not options and (policy := self._by_ttl.get(ttl)):
                return await self._fetch(key, policy, loader)
            if options and (policy := self._settings.policy_for_a_hit(options)):
                return await self._fetch(key, policy, self._prepare, (first, second, options))
        return await self._fetch(key, *self._prepare(first, second, options))

    @overload
    async def fetch_many(
        self,
        keys: Iterable[K],
        loader: Callable[[list[K]], Awaitable[Mapping[K, T | Loaded[T] | Uncached[T]]]],
        *,
        ttl: Duration | None = None,
        **options: Unpack[Options],
    ) -> dict[K, T | None]: ...
    @overload
    async def fetch_many(
        self,
        keys: Iterable[K],
        ttl: Duration | None,
        loader: Callable[[list[K]], Awaitable[Mapping[K, T | Loaded[T] | Uncached[T]]]],
        **options: Unpack[Options],
    ) -> dict[K, T | None]: ...
    async def fetch_many(  # type: ignore[misc]
        self, keys: Any, first: Any = None, second: Any = None, **options: Any
    ) -> Any:
        """Returns each key's value. `loader` gets the misses, and returns those with a row."""
        policy, loader = self._prepare(first, second, options)
        deadline = policy.deadline()
        work = Batch(self._engine(), policy, loader, deadline).fetch(keys)
        return await (work if deadline is None else asyncio.wait_for(work, policy.timeout))

    def cached(
        self,
        key: str | Callable[..., Key],
        ttl: Duration | None = None,
        *,
        ignore: Iterable[str] = (),
        **options: Unpack[Options],
    ) -> _Decorator:
        """Caches a coroutine. `key` and `tags` are templates of its parameters: "product:{id}".

        `ignore` names the parameters that the key leaves out, such as a database session.
        """

        def decorate(function: Callable[..., Any]) -> Any:
            if not inspect.iscoroutinefunction(function):
                raise TypeError(f"{function.__qualname__} is not async: use Cache.cached")
            recipe = Recipe(function, key, ttl, ignore, options, self._settings)
            key_of, policy = recipe.key_of, recipe.policy

            @functools.wraps(function)
            async def cached(*args: Any, **kwargs: Any) -> Any:
                if (name := key_of(args, kwargs)) is None:
                    return bare(await function(*args, **kwargs))
                return await self._fetch(name, policy, recipe.for_a_miss, (args, kwargs))

            async def invalidate(*args: Any, **kwargs: Any) -> bool:
                return await self.invalidate(recipe.key(*args, **kwargs))

            vars(cached).update(key=recipe.key, invalidate=invalidate)
            return cached

        return cast("_Decorator", decorate)

    async def put(
        self, key: Key, value: object, ttl: Duration | None = None, **options: Unpack[Options]
    ) -> bool:
        """Stores a value, or None for a missing row. Returns False if it is below the floor."""
        return bool(await self.put_many({key: value}, ttl, **options))

    async def put_many(
        self, values: Mapping[K, object], ttl: Duration | None = None, **options: Unpack[Options]
    ) -> int:
        """Returns how many were stored. A `Loaded` gives one value its own tags and version."""
        policy = self._settings.policy_for(ttl, options)
        return await writes.put_many(self._engine(), values, policy)

    async def invalidate(
        self,
        key: Key,
        *,
        stale: Duration | None = None,
        again: Duration | None = None,
        version: int | None = None,
        hold: Duration | None = None,
    ) -> bool:
        """Returns whether the key existed. It is retried for `max_retry`, and then raises."""
        return bool(await self.invalidate_many({key: version}, stale=stale, again=again, hold=hold))

    async def invalidate_many(
        self,
        keys: Iterable[K] | Mapping[K, int | None],
        *,
        stale: Duration | None = None,
        again: Duration | None = None,
        hold: Duration | None = None,
    ) -> int:
        """Takes keys, or a dict from keys to their versions. Returns how many existed."""
        return await writes.invalidate_many(self._engine(), keys, stale, again, hold)

    async def invalidate_tag(
        self, tag: Key, *, stale: Duration | None = None, again: Duration | None = None
    ) -> None:
        """Invalidates every key that carries the tag."""
        await writes.invalidate_tag(self._engine(), tag, stale, again)

    async def add_to_filter(self, filter: Key, *items: Item) -> None:
        """Call it before a new row's commit, and again after."""
        await filters.add(self._engine(), filter, items)

    async def rebuild_filter(
        self,
        filter: Key,
        scan: Callable[[], AsyncIterable[Item] | Iterable[Item] | Awaitable[Iterable[Item]]],
        *,
        capacity: int,
        error_rate: float = 0.01,
    ) -> int:
        """Replaces the filter with the items that `scan` reads, and returns their number."""
        return await filters.rebuild(self._engine(), filter, scan, capacity, error_rate)

    def queue(
        self, name: Key, ttl: Duration | None = None, **options: Unpack[Options]
    ) -> AsyncQueue:
        """A write-behind queue. Its keys get `ttl` once they are flushed."""
        policy = self._settings.policy_for(ttl, options)
        return AsyncQueue(lambda: write_behind.Queue(self._engine(), name, policy))

    async def aclose(self, grace: Duration = 5) -> None:
        """Waits `grace` for running loads, and gives back their tokens. The client stays open."""
        await self._engine().close(seconds("grace", grace, zero=True))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _fetch(self, key: Key, policy: Policy, loader: Any, call: Any = None) -> Any:
        """Takes a plain hit itself, since entering the rules would cost a tenth of its time.

        With `call`, `loader(*call)` gives the full policy and the loader, which only a miss needs.
        """
        deadline = None if policy.timeout is None else policy.deadline()
        reply: Any = NOT_SENT
        if begins_with_fresh(engine := self._latest) and deadline is None:
            name = self._name(key) if self._name else key
            try:
                if policy.margin:
                    reply = await self._execute(
                        "CACHE.FRESH", name, policy.margin, NEVER_DECODE=True
                    )
                else:
                    reply = await self._execute("CACHE.FRESH", name, NEVER_DECODE=True)
                if reply is not None:
                    value = policy.codec.decode(reply)
                    engine.misses.share *= DECAY
                    if self._on_hit:
                        self._on_hit("hit", key)
                    return value
            except Exception as error:
                reply = error if reply is NOT_SENT else None
        if call:
            policy, loader = loader(*call)
        work = fetch(self._engine(), key, policy, loader, deadline, reply)
        return await (work if deadline is None else asyncio.wait_for(work, policy.timeout))


class AsyncQueue:
    """Writes that reach the database later, through a worker. Get one from `AsyncCache.queue`."""

    def __init__(self, rules: Callable[[], write_behind.Queue]) -> None:
        self._rules = rules

    async def set(self, key: Key, value: object) -> None:
        await self._rules().set(key, value)

    async def delete(self, key: Key) -> None:
        await self._rules().delete(key)

    async def increment(
        self, key: Key, by: int = 1, *, seed: Callable[[], Awaitable[int | None]]
    ) -> int:
        """Returns the sum. `seed` reads the counter from the primary database, if Redis lacks it.

        After a timeout or a broken connection this raises, and may or may not have counted.
        """
        return await self._rules().increment(key, by, seed)

    async def start_worker(
        self,
        flush: Callable[[list[Write]], Awaitable[object]],
        *,
        count: int = 100,
        claim: Duration | None = 30,
    ) -> AsyncWorker:
        """Calls `flush` in a task with up to `count` writes, which it must commit in `claim`."""
        flusher = write_behind.Flusher(self._rules(), flush, count, claim)
        await flusher.start()
        return AsyncWorker(flusher)


class AsyncWorker:
    def __init__(self, flusher: write_behind.Flusher) -> None:
        self._flusher = flusher

    async def stop(self) -> None:
        """Returns once what has been claimed is flushed and acknowledged."""
        await self._flusher.stop()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()
