"""A Django cache backend that stores what `RedisCache` stores, and fences `get_or_set`."""

import threading
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any, cast

from asgiref.sync import AsyncToSync, sync_to_async
from django.core import exceptions
from django.core.cache.backends.base import DEFAULT_TIMEOUT
from django.core.cache.backends.redis import RedisCache, RedisCacheClient
from django.db import connections, transaction
from redis import ResponseError

from .._decorator import bare
from .._frameworks import django_orm
from .._io.base import REDIS_ERRORS, T
from .._io.steps import finish, finish_in_steps
from .._rules import writes
from .._rules.fetch import fetch
from ..codecs import Codec
from ..options import NEVER, TEN_YEARS, Duration
from ..threads import Cache
from . import _pages
from ._defaults import is_a_load, load_boxed, load_for_a_task, run, unboxed

_ENTRY = b"cache-ent"
# Django renders these again on a miss, so one from before a crash need not be served.
_RENDERED = (_pages.PREFIX, "template.cache.")

# SET NX, INCR and EXPIRE take an entry for a key of a foreign type. This makes it what Django
# should see there, a string or nothing, runs the command in ARGV, if any, and puts the tags back.
# It gives INCRBY's sum as text, since Lua's numbers are too short.
_AS_A_STRING = """
local key, fields = KEYS[1], {}
if redis.call('TYPE', key).ok == 'cache-ent' then
  local answer = redis.call('CACHE.GET', key, 'WITHTTL')
  local listed = redis.call('CACHE.INSPECT', key) or {}
  for index = 1, #listed, 2 do fields[listed[index]] = listed[index + 1] end
  if answer[1] ~= 'hit' or fields.distrusted then redis.call('DEL', key)
  elseif answer[4] < 0 then redis.call('SET', key, answer[2])
  else redis.call('SET', key, answer[2], 'PX', string.format('%d', math.max(answer[4], 1))) end
end
if redis.call('EXISTS', key) == 0 then return false end
local reply = ARGV[1] and redis.pcall(ARGV[1], key, unpack(ARGV, 2))
local value, ms = redis.call('GET', key), redis.call('PTTL', key)
if value and fields.tags then
  local ttl = ms < 0 and 'never' or string.format('%dms', math.max(ms, 1))
  redis.call('DEL', key) -- If the write fails, no string is left to escape the tags.
  redis.call('CACHE.SETJITTER', key, value, ttl, 0, 'TAGS', #fields.tags, unpack(fields.tags))
end
return ARGV[1] == 'INCRBY' and type(reply) == 'number' and value or reply
"""


class _OfThisThread(threading.local):
    def __init__(self) -> None:
        self.suspended: list[tuple[str, object]] = []
        """The tasks' fetches that need this thread to go on: each one's key and executor."""

    def holds_up(self, name: str, executor: object) -> bool:
        """Whether a fetch of this key cannot go on while the thread serves that executor."""
        return any(key == name and its is not executor for key, its in self.suspended)


_thread = _OfThisThread()
_NO_EXECUTOR = object()


class _Shared:
    """Django makes a backend for each thread, but callers can share a load only in one Cache."""

    _all: list[tuple[object, "_Shared"]] = []  # noqa: RUF012
    _mutex = threading.Lock()

    def __init__(self, servers: Any, options: Mapping[str, Any], ours: Mapping[str, Any]) -> None:
        # The first server is the primary. A replica could serve a value after its invalidation.
        self.django = cast("Any", RedisCacheClient(servers[:1], **options))
        self.serializer = self.django._serializer
        self.client: Any = self.django.get_client(write=True)
        if unusable := ours.keys() & {"codec", "prefix", "ttl", "local_size"}:
            raise exceptions.ImproperlyConfigured(f"CACHEGUARD cannot set {', '.join(unusable)}")
        encode: Callable[[Any], bytes] = self.client.get_encoder().encode
        codec = Codec(
            lambda box: encode(self.serializer.dumps(box[0])),
            lambda data: (self.serializer.loads(data),),
            check=False,  # A miss gives what the serializer gives back, as on `RedisCache`.
        )
        settings = {"jitter": 0, **ours}
        self.fallback = settings.pop("fallback", None)
        self.cache = Cache(self.client, codec=codec, **settings)

    @classmethod
    def of(cls, *settings: Any) -> "_Shared":
        for known, shared in cls._all:
            if known == settings:
                return shared
        with cls._mutex:
            if all(known != settings for known, _ in cls._all):
                cls._all.append((settings, cls(*settings)))
        return cls.of(*settings)


class CacheguardCache(RedisCache):
    """Takes the settings of `RedisCache`, and a dict of the library's options as `CACHEGUARD`."""

    _servers: list[str]
    _options: dict[str, Any]

    def __init__(self, server: Any, params: dict[str, Any]) -> None:
        super().__init__(server, params)
        self._shared = _Shared.of(self._servers, self._options, params.get("CACHEGUARD", {}))

    @cached_property
    def _cache(self) -> Any:
        return self._shared.django

    def get_or_set(
        self,
        key: Any,
        default: Any,
        timeout: Any = DEFAULT_TIMEOUT,
        version: int | None = None,
        **options: Any,
    ) -> Any:
        """One caller computes `default`, and the others wait. `options` are those of a fetch."""
        if not (options or is_a_load(default)):
            # It is too late to fence a finished value, which may be a counter's start or a lock.
            return super().get_or_set(key, default, timeout, version)
        ttl = self.get_backend_timeout(timeout)
        if ttl == 0:
            found = self.get(key, self, version)
            return bare(run(default)) if found is self else found
        name = self.make_and_validate_key(key, version=version)
        if _thread.holds_up(name, _NO_EXECUTOR):
            return bare(run(default))
        load, options = partial(load_boxed, default), self._options_for(key, options)
        return unboxed(self._shared.cache.fetch(name, _lasting(ttl), load, **options))

    async def aget_or_set(self, *args: Any, **options: Any) -> Any:
        return await finish_in_steps(self._get_or_set_in_steps(*args, **options), sync_to_async)

    async def _get_or_set_in_steps(
        self,
        key: Any,
        default: Any,
        timeout: Any = DEFAULT_TIMEOUT,
        version: int | None = None,
        **options: Any,
    ) -> Any:
        """It runs on Django's thread, which has the request's connections, and perhaps a tenant."""
        ttl = self.get_backend_timeout(timeout)
        if ttl == 0 or not (options or is_a_load(default)):
            return self.get_or_set(key, default, timeout, version, **options)
        cache, name = self._shared.cache, self.make_and_validate_key(key, version=version)
        # Inside `async_to_sync`, the thread takes steps only for the tasks that began there.
        executor = getattr(AsyncToSync.executors, "current", None)
        if _thread.holds_up(name, executor):
            return bare(run(default))
        load, options = partial(load_for_a_task, default), self._options_for(key, options)
        policy, loader = cache._prepare(_lasting(ttl), load, options)
        (suspended := _thread.suspended).append((name, executor))
        try:
            return unboxed(await fetch(cache._engine(), name, policy, loader, policy.deadline()))
        finally:
            suspended.remove((name, executor))

    def _options_for(self, key: Any, options: dict[str, Any]) -> dict[str, Any]:
        if fallback := options.pop("fallback", self._shared.fallback):
            options["fallback"] = lambda _, error: (fallback(key, error),)
        return options

    def get(self, key: Any, default: Any = None, version: int | None = None) -> Any:
        is_rendered = isinstance(key, str) and key.startswith(_RENDERED)
        name = self.make_and_validate_key(key, version=version)
        data = self._call("CACHE.FRESH" if is_rendered else "CACHE.VALUE", name)
        if data is None and is_rendered and key.startswith(_pages.PREFIX):
            name_of = partial(self.make_key, version=version)
            max_wait = self._shared.cache._settings.policy.max_wait
            data = _pages.wait_or_render(_pages.Miss(key, name_of, self._call, max_wait))
        return default if data is None else self._shared.serializer.loads(data)

    def get_many(self, keys: Iterable[Any], version: int | None = None) -> dict[Any, Any]:
        names = {self.make_and_validate_key(key, version=version): key for key in keys}
        stored = dict(zip(names, self._call("MGET", *names) if names else (), strict=True))
        # MGET is the fastest, but gives nil for an entry.
        if rest := [name for name, data in stored.items() if data is None]:
            answers = zip(rest, self._call("CACHE.MGET", *rest), strict=True)
            stored |= {
                name: it[1] for name, it in answers if isinstance(it, list) and it[0] == b"hit"
            }
        loads = self._shared.serializer.loads
        return {names[name]: loads(data) for name, data in stored.items() if data is not None}

    def has_key(self, key: Any, version: int | None = None) -> bool:
        name = self.make_and_validate_key(key, version=version)
        kind = self._call("TYPE", name)
        return self._has_value(name) if kind == _ENTRY else bool(kind != b"none")

    def add(
        self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> bool:
        if self.get_backend_timeout(timeout) == 0:
            return not self.has_key(key, version)
        if self._queued(super().add, key, value, timeout, version):
            return True
        name = self.make_and_validate_key(key, version=version)
        if self._call("TYPE", name) != _ENTRY or self._has_value(name):
            return False
        self._as_a_string(name)
        return self._queued(super().add, key, value, timeout, version)

    def set(
        self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> None:
        self._queued(super().set, key, value, timeout, version)

    def set_many(
        self, data: dict[Any, Any], timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> list[Any]:
        return self._queued(super().set_many, data, timeout, version)

    def touch(self, key: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> bool:
        name = self.make_and_validate_key(key, version=version)
        if (kind := self._call("TYPE", name)) != _ENTRY:
            return kind != b"none" and self._queued(super().touch, key, timeout, version)
        ttl = self.get_backend_timeout(timeout)
        command: tuple[str | int, ...] = ("PERSIST",) if ttl is None else ("EXPIRE", int(ttl))
        return self._has_value(name) and bool(self._as_a_string(name, *command))

    def incr(self, key: Any, delta: int = 1, version: int | None = None) -> int:
        name = self.make_and_validate_key(key, version=version)
        kind, total = self._call("TYPE", name), None
        if kind not in (b"none", _ENTRY):
            total = self._queued(self._cache.get_client(name, write=True).incr, name, delta)
        elif kind == _ENTRY and self._has_value(name):
            total = self._as_a_string(name, "INCRBY", delta)
        if total is None:
            raise ValueError(f"Key '{name}' not found.")
        return int(total)

    def delete(self, key: Any, version: int | None = None) -> bool:
        name = self.make_and_validate_key(key, version=version)
        return bool(self._delete([name]))

    def delete_many(self, keys: Iterable[Any], version: int | None = None) -> None:
        if names := [self.make_and_validate_key(key, version=version) for key in keys]:
            self._delete(names)

    def clear(self) -> Any:
        """Until a commit, another request can still read an old row, and cache it again."""

        def clear() -> Any:
            return self._queued(self._cache.clear)

        for connection in connections.all(initialized_only=True):
            if connection.in_atomic_block and django_orm.is_in_transaction(connection):
                transaction.on_commit(clear, using=connection.alias, robust=True)
        return clear()

    def invalidate(self, key: Any, version: int | None = None, **options: Duration) -> bool:
        """Unlike `delete`, it also removes what is `set` before the transaction ends."""
        name = self.make_and_validate_key(key, version=version)
        return bool(self._shared.cache.invalidate_many([name], **options))

    def invalidate_tag(self, tag: str, **options: Duration) -> None:
        """Invalidates every key that `get_or_set` stored with the tag."""
        self._shared.cache.invalidate_tag(tag, **options)

    def _delete(self, names: list[str]) -> int:
        engine = self._shared.cache._engine()
        try:
            return finish(writes.invalidate_many(engine, names, None, None, None, keep=True))
        except ResponseError as error:
            if "WRONGTYPE" not in str(error):
                raise
        return int(self._call("DEL", *names))  # A list or a set, made with the client itself.

    def _has_value(self, name: str) -> bool:
        return self._call("CACHE.VALUE", name) is not None

    def _as_a_string(self, name: str, *command: str | int) -> Any:
        return self._call("EVAL", _AS_A_STRING, 1, name, *command)

    def _call(self, *command: str | int) -> Any:
        django_orm.open_changes()
        return finish(self._shared.cache._engine().link.call(command))

    def _queued(self, call: Callable[..., T], *arguments: Any) -> T:
        """`RedisCache` has a pool for each thread, so its calls do not expect to find one full."""

        async def send() -> T:
            return call(*arguments)

        django_orm.open_changes()
        try:
            return call(*arguments)
        except REDIS_ERRORS as error:
            failure = error
        link = self._shared.cache._engine().link
        return cast("T", finish(link.recover(failure, send, (call.__name__,))))


def _lasting(ttl: float | None) -> float:
    return ttl if ttl and ttl <= TEN_YEARS else NEVER
