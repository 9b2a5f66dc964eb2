"""The API for threads."""

from __future__ import annotations

import atexit
import functools
import inspect
import os
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

from ._decorator import Recipe, bare
from ._front import Front
from ._io.steps import finish
from ._io.threads import ThreadClient, Threads
from ._rules import filters, write_behind, writes
from ._rules.batch import Batch
from ._rules.engine import DRAIN
from ._rules.fetch import NOT_SENT, begins_with_fresh, fetch
from ._rules.skipping import DECAY
from .events import Key
from .loaders import Loaded, Uncached, Write
from .options import CacheOptions, Duration, Item, Options, Policy, seconds

if TYPE_CHECKING:
    from typing import Self

    from redis import Redis, RedisCluster
    from typing_extensions import Unpack

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
K = TypeVar("K", bound=Key)
P = ParamSpec("P")
Q = ParamSpec("Q")

_caches: weakref.WeakSet[Cache] = weakref.WeakSet()


class Cached(Protocol[P, T_co]):
    """A function under `Cache.cached`."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T_co: ...
    def key(self, *args: Any, **kwargs: Any) -> Key: ...
    def invalidate(self, *args: Any, **kwargs: Any) -> bool: ...
    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(
        self: Cached[Concatenate[Any, Q], T_co], instance: object, owner: type
    ) -> Callable[Q, T_co]: ...


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Loaded[T]], /) -> Cached[P, T]: ...
    @overload
    def __call__(self, function: Callable[P, T | Loaded[T] | Uncached[T]], /) -> Cached[P, T]: ...


class Cache(Front):
    """Read-through caching on a `redis.Redis` or a `redis.RedisCluster`.

    Make one for the process, and share it between threads. Times are seconds or timedeltas. With
    `stale`, a value is served that long past its ttl while one caller refreshes it. `max_wait`
    bounds the wait for another caller's load.
    """

    def __init__(self, client: Redis | RedisCluster, **options: Unpack[CacheOptions]) -> None:
        super().__init__(ThreadClient(client), Threads, options)
        _caches.add(self)

    @overload
    def fetch(
        self,
        key: Key,
        loader: Callable[[], T | Loaded[T] | Uncached[T]],
        *,
        ttl: Duration | None = None,
        **options: Unpack[Options],
    ) -> T: ...
    @overload
    def fetch(
        self,
        key: Key,
        ttl: Duration | None,
        loader: Callable[[], T | Loaded[T] | Uncached[T]],
        **options: Unpack[Options],
    ) -> T: ...
    def fetch(  # type: ignore[misc]
        self, key: Key, first: Any = None, second: Any = None, **options: Any
    ) -> Any:
        """Returns the key's value. `loader` returns None if there is no such row."""
        ttl, loader = (None, first) if second is None else (first, second)
        if callable(loader):
            if not options and (policy := self._by_ttl.get(ttl)):
                return self._fetch(key, policy, loader)
            if options and (policy := self._settings.policy_for_a_hit(options)):
                return self._fetch(key, policy, self._prepare, (first, second, options))
        return self._fetch(key, *self._prepare(first, second, options))

    @overload
    def fetch_many(
        self,
        keys: Iterable[K],
        loader: Callable[[list[K]], Mapping[K, T | Loaded[T] | Uncached[T]]],
        *,
        ttl: Duration | None = None,
        **options: Unpack[Options],
    ) -> dict[K, T | None]: ...
    @overload
    def fetch_many(
        self,
        keys: Iterable[K],
        ttl: Duration | None,
        loader: Callable[[list[K]], Mapping[K, T | Loaded[T] | Uncached[T]]],
        **options: Unpack[Options],
    ) -> dict[K, T | None]: ...
    def fetch_many(  # type: ignore[misc]
        self, keys: Any, first: Any = None, second: Any = None, **options: Any
    ) -> Any:
        """Returns each key's value. `loader` gets the misses, and returns those with a row."""
        policy, loader = self._prepare(first, second, options)
        return finish(Batch(self._engine(), policy, loader, policy.deadline()).fetch(keys))

    def cached(
        self,
        key: str | Callable[..., Key],
        ttl: Duration | None = None,
        *,
        ignore: Iterable[str] = (),
        **options: Unpack[Options],
    ) -> _Decorator:
        """Caches a function. `key` and `tags` are templates of its parameters: "product:{id}".

        `ignore` names the parameters that the key leaves out, such as a database session.
        """

        def decorate(function: Callable[..., Any]) -> Any:
            if inspect.iscoroutinefunction(function):
                raise TypeError(f"{function.__qualname__} is async: use AsyncCache.cached")
            recipe = Recipe(function, key, ttl, ignore, options, self._settings)
            key_of, policy = recipe.key_of, recipe.policy

            @functools.wraps(function)
            def cached(*args: Any, **kwargs: Any) -> Any:
                if (name := key_of(args, kwargs)) is None:
                    return bare(function(*args, **kwargs))
                return self._fetch(name, policy, recipe.for_a_miss, (args, kwargs))

            def invalidate(*args: Any, **kwargs: Any) -> bool:
                return self.invalidate(recipe.key(*args, **kwargs))

            vars(cached).update(key=recipe.key, invalidate=invalidate)
            return cached

        return cast("_Decorator", decorate)

    def put(
        self, key: Key, value: object, ttl: Duration | None = None, **options: Unpack[Options]
    ) -> bool:
        """Stores a value, or None for a missing row. Returns False if it is below the floor."""
        return bool(self.put_many({key: value}, ttl, **options))

    def put_many(
        self, values: Mapping[K, object], ttl: Duration | None = None, **options: Unpack[Options]
    ) -> int:
        """Returns how many were stored. A `Loaded` gives one value its own tags and version."""
        policy = self._settings.policy_for(ttl, options)
        return finish(writes.put_many(self._engine(), values, policy))

    def invalidate(
        self,
        key: Key,
        *,
        stale: Duration | None = None,
        again: Duration | None = None,
        version: int | None = None,
        hold: Duration | None = None,
    ) -> bool:
        """Returns whether the key existed. It is retried for `max_retry`, and then raises."""
        return bool(self.invalidate_many({key: version}, stale=stale, again=again, hold=hold))

    def invalidate_many(
        self,
        keys: Iterable[K] | Mapping[K, int | None],
        *,
        stale: Duration | None = None,
        again: Duration | None = None,
        hold: Duration | None = None,
    ) -> int:
        """Takes keys, or a dict from keys to their versions. Returns how many existed."""
        return finish(writes.invalidate_many(self._engine(), keys, stale, again, hold))

    def invalidate_tag(
        self, tag: Key, *, stale: Duration | None = None, again: Duration | None = None
    ) -> None:
        """Invalidates every key that carries the tag."""
        finish(writes.invalidate_tag(self._engine(), tag, stale, again))

    def add_to_filter(self, filter: Key, *items: Item) -> None:
        """Call it before a new row's commit, and again after."""
        finish(filters.add(self._engine(), filter, items))

    def rebuild_filter(
        self,
        filter: Key,
        scan: Callable[[], Iterable[Item]],
        *,
        capacity: int,
        error_rate: float = 0.01,
    ) -> int:
        """Replaces the filter with the items that `scan` reads, and returns their number."""
        return finish(filters.rebuild(self._engine(), filter, scan, capacity, error_rate))

    def queue(self, name: Key, ttl: Duration | None = None, **options: Unpack[Options]) -> Queue:
        """A write-behind queue. Its keys get `ttl` once they are flushed."""
        policy = self._settings.policy_for(ttl, options)
        return Queue(lambda: write_behind.Queue(self._engine(), name, policy))

    def close(self, grace: Duration = 5) -> None:
        """Waits `grace` for running loads, and gives back their tokens. The client stays open."""
        finish(self._engine().close(seconds("grace", grace, zero=True)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _fetch(self, key: Key, policy: Policy, loader: Any, call: Any = None) -> Any:
        """Takes a plain hit itself, since entering the rules would cost a tenth of its time.

        With `call`, `loader(*call)` gives the full policy and the loader, which only a miss needs.
        """
        deadline = None if policy.timeout is None else policy.deadline()
        reply: Any = NOT_SENT
        if begins_with_fresh(engine := self._latest):
            name = self._name(key) if self._name else key
            try:
                if policy.margin:
                    reply = self._execute("CACHE.FRESH", name, policy.margin, NEVER_DECODE=True)
                else:
                    reply = self._execute("CACHE.FRESH", name, NEVER_DECODE=True)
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
        return finish(fetch(self._engine(), key, policy, loader, deadline, reply))


class Queue:
    """Writes that reach the database later, through a worker. Get one from `Cache.queue`."""

    def __init__(self, rules: Callable[[], write_behind.Queue]) -> None:
        self._rules = rules

    def set(self, key: Key, value: object) -> None:
        finish(self._rules().set(key, value))

    def delete(self, key: Key) -> None:
        finish(self._rules().delete(key))

    def increment(self, key: Key, by: int = 1, *, seed: Callable[[], int | None]) -> int:
        """Returns the sum. `seed` reads the counter from the primary database, if Redis lacks it.

        After a timeout or a broken connection this raises, and may or may not have counted.
        """
        return finish(self._rules().increment(key, by, seed))

    def start_worker(
        self,
        flush: Callable[[list[Write]], object],
        *,
        count: int = 100,
        claim: Duration | None = 30,
    ) -> Worker:
        """Calls `flush` in a thread with up to `count` writes, which it must commit in `claim`."""
        flusher = write_behind.Flusher(self._rules(), flush, count, claim)
        finish(flusher.start())
        return Worker(flusher)


class Worker:
    def __init__(self, flusher: write_behind.Flusher) -> None:
        self._flusher = flusher

    def stop(self) -> None:
        """Returns once what has been claimed is flushed and acknowledged."""
        finish(self._flusher.stop())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


@atexit.register
def _wind_down() -> None:
    """Background work dies with the process. The caches stay open for later exit handlers."""
    engines = [cache._latest for cache in list(_caches) if cache._latest.pid == os.getpid()]
    deadline = time.monotonic() + DRAIN
    for engine in engines:
        finish(engine.locks.close())
        finish(engine.outbox.drain(deadline - time.monotonic(), close=False))
