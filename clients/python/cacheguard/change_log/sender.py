"""Sends invalidations to Redis."""

import itertools
import logging
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import urlsplit

from redis import Redis, RedisCluster, ResponseError, Sentinel
from redis.connection import SSLConnection, parse_url

from .changes import SetupError
from .config import RedisSettings
from .mapping import Invalidations

log = logging.getLogger(__name__)

BATCH = 1000  # Commands in one pipeline.
_LONGEST_TAG = 512
_TIMEOUTS: Any = {"socket_timeout": 10, "socket_connect_timeout": 10}

Command = tuple[str | bytes | int, ...]


def connect(settings: RedisSettings) -> Any:
    parse: Any = parse_url
    try:
        options = _TIMEOUTS | parse(settings.url)
    except ValueError as error:
        raise SetupError(f"redis.url: {error}") from None
    if not settings.sentinels:
        kind: Any = RedisCluster if settings.cluster else Redis
        return kind.from_url(settings.url, **_TIMEOUTS)
    try:
        sentinels = [urlsplit(f"//{address}") for address in settings.sentinels]
        addresses = [(sentinel.hostname, sentinel.port or 26379) for sentinel in sentinels]
    except ValueError as error:
        raise SetupError(f"redis.sentinels: {error}") from None
    options["ssl"] = options.pop("connection_class", None) is SSLConnection
    options = {name: value for name, value in options.items() if name not in ("host", "port")}
    # The sentinels are reached as the primary is, but have no user or database of its kind.
    shared = {name: value for name, value in options.items() if name.startswith(("ssl", "socket"))}
    watch: Any = Sentinel
    return watch(addresses, sentinel_kwargs=shared).master_for(settings.master, **options)


def milliseconds(seconds: float) -> str:
    return f"{max(1, round(seconds * 1000))}ms"


class Sender:
    """`options` go with every invalidation, and `version_options` with each that has a version."""

    def __init__(self, client: Any, options: Command, version_options: Command = ()) -> None:
        self._client = client
        self._options = options
        self._version_options = version_options

    def send(self, pending: Invalidations) -> None:
        """Returns once Redis has acknowledged everything. After an error, send it all again."""
        commands = self._commands(pending)
        while batch := list(itertools.islice(commands, BATCH)):
            pipeline = self._client.pipeline(transaction=False)
            for command in batch:
                pipeline.execute_command(*command)
            for command, reply in zip(batch, pipeline.execute(raise_on_error=False), strict=True):
                if isinstance(reply, Exception):
                    _pass_or_raise(command, reply)

    def histories(self) -> set[str]:
        """The primaries' replication ids. A restart or a failover changes one."""
        return {str(info["master_replid"]) for info in self._infos("replication")}

    def check(self, needs_0_2: bool) -> None:
        """Looks for the module, with no change to any key."""
        for info in self._infos("everything"):
            if "cache_hit" not in info:
                raise SetupError("redis.url: the server has not loaded the Cacheguard module")
            if needs_0_2 and "cache_handed_over" not in info:
                raise SetupError("redis.url: tags and versions need Cacheguard 0.2 on the server")
            if info["role"] != "master":
                raise SetupError("redis.url: the server is a replica")
            if info["cluster_enabled"] and not isinstance(self._client, RedisCluster):
                raise SetupError("redis.cluster: the server is in a cluster, so set this to true")

    def _infos(self, section: str) -> Iterable[Any]:
        if isinstance(self._client, RedisCluster):
            cluster: Any = self._client
            nodes = cluster.get_primaries()
            return [cluster.get_redis_connection(node).info(section) for node in nodes]
        return [self._client.info(section)]

    def _commands(self, pending: Invalidations) -> Iterator[Command]:
        for key, version in pending.keys.items():
            versioned = () if version is None else ("VERSION", version, *self._version_options)
            yield ("CACHE.INVALIDATE", key, *self._options, *versioned)
        for tag in pending.tags:
            if len(tag.encode()) <= _LONGEST_TAG:  # No key can carry a longer one.
                yield ("CACHE.INVALIDATETAG", tag, *self._options)
        for pattern in pending.patterns:
            log.info("invalidating every key that matches %r", pattern)
            for key in self._client.scan_iter(pattern, count=BATCH):
                yield ("CACHE.INVALIDATE", key, *self._options)


def _pass_or_raise(command: Command, error: Exception) -> None:
    # Neither error would end if the change were tried again, and neither leaves a row cached.
    # redis-py takes the prefix off "OOM invalidated, but no repeat was kept".
    text = str(error).removeprefix("OOM ")
    if isinstance(error, ResponseError) and text.startswith(("WRONGTYPE", "invalidated")):
        log.warning("%s %r: %s", command[0], command[1], error)
    else:
        raise error
