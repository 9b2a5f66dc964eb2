"""Sends invalidations to Redis."""

import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar
from urllib.parse import urlsplit

from redis import ConnectionPool, Redis, RedisCluster, ResponseError, Sentinel
from redis.connection import SSLConnection, parse_url
from redis.exceptions import OutOfMemoryError

from .changes import SetupError
from .config import RedisSettings
from .mapping import Invalidations, Sweep
from .marks import Marks

log = logging.getLogger(__name__)

BATCH = 1000  # Commands in one pipeline.
_LONGEST_TAG = 512
_TIMEOUTS: Any = {"socket_timeout": 10, "socket_connect_timeout": 10}

T = TypeVar("T")
Command = tuple[Any, ...]


def connect(settings: RedisSettings) -> Any:
    parse: Any = parse_url
    try:
        options = _TIMEOUTS | parse(settings.url)
        ConnectionPool(**options).make_connection()  # It checks the options, and does not connect.
    except (ValueError, TypeError):  # Their text could show the password.
        raise SetupError(
            "redis.url: expected redis://user:password@host:port/database, with no options but"
            " redis-py's"
        ) from None
    if options.get("decode_responses"):
        raise SetupError("redis.url: remove decode_responses, since keys need not be text")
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


def encode(name: str | bytes) -> bytes:
    """A database can hold text that is not UTF-8, and its bytes go into names as they are."""
    return name.encode("utf-8", "surrogateescape") if isinstance(name, str) else name


def milliseconds(seconds: float) -> str:
    return f"{max(1, round(seconds * 1000))}ms"


class Sender:
    """`options` go with every invalidation, and `version_options` with each that has a version.

    `keep_alive` is called between round trips, since a sweep can take minutes.
    """

    def __init__(
        self,
        client: Any,
        options: Command,
        version_options: Command = (),
        keep_alive: Callable[[], None] = lambda: None,
    ) -> None:
        self._client = client
        self._options, self._version_options = options, version_options
        self._keep_alive = keep_alive
        self.marks = Marks(client)

    def send(self, pending: Invalidations) -> None:
        """Returns once Redis has acknowledged all but the sweep. After an error, send it again."""
        self._feed_filters(pending)
        self._invalidate(self._named(pending))

    def sweep(self, sweep: Sweep) -> bool:
        """False if it has to be repeated, as a key may have moved to a node that it had passed."""
        if not sweep:
            return True
        moves = self._moves()
        self.fence(sweep.prefixes())
        fits = _any_of(sweep.names).fullmatch
        keys = [self._scan(match=encode(pattern)) for pattern in sweep.whole]
        keys += [filter(fits, self._scan(match=encode(it))) for it in sweep.patterns.values()]
        if sweep.tags:
            keys.append(self._tagged(_any_of(sweep.tags)))
        self._invalidate(
            ("CACHE.INVALIDATE", key, *self._options) for key in itertools.chain(*keys)
        )
        return self._moves() == moves

    def fence(self, prefixes: Iterable[str]) -> None:
        """Comes before a search, which cannot find a key that an old view has yet to fill."""
        for node, prefix in itertools.product(self._primaries(), prefixes):
            node.execute_command("CACHE.FENCE", encode(prefix))

    def histories(self) -> set[str]:
        """The primaries' replication ids. A restart or a failover changes one."""
        return {str(node.info("replication")["master_replid"]) for node in self._primaries()}

    def check(self) -> None:
        """Looks for the module, with no change to any key."""
        for node in self._primaries():
            info = node.info("everything")
            if "cache_hit" not in info:
                raise SetupError("redis.url: the server has not loaded the Cacheguard module")
            if "cache_changes_open" not in info:
                raise SetupError("redis.url: the server needs Cacheguard 0.3 or later")
            if info["role"] != "master":
                raise ResponseError("the server is a replica")  # A failover may be under way.
            if info["cluster_enabled"] and not isinstance(self._client, RedisCluster):
                raise SetupError("redis.cluster: the server is in a cluster, so set this to true")

    def _primaries(self) -> list[Any]:
        if isinstance(self._client, RedisCluster):
            cluster: Any = self._client
            return [cluster.get_redis_connection(node) for node in cluster.get_primaries()]
        return [self._client]

    def _moves(self) -> object:
        """Changes when a key moves between a cluster's nodes, by itself or with its whole slot."""
        if not isinstance(self._client, RedisCluster):
            return None
        cluster: Any = self._client
        cluster.nodes_manager.initialize()  # It may not have heard of a new primary.
        owners = {slot: nodes[0].name for slot, nodes in cluster.nodes_manager.slots_cache.items()}
        arrivals = (
            it.info("commandstats").get("cmdstat_restore-asking") for it in self._primaries()
        )
        return owners, sum(it["calls"] for it in arrivals if it)

    def _feed_filters(self, pending: Invalidations) -> None:
        """These need no marks: a filter that may have lost a write stops guarding by itself."""
        for name, pairs in itertools.groupby(sorted(pending.items), lambda pair: pair[0]):
            try:
                self._client.execute_command("CACHE.BFMADD", name, *(encode(it) for _, it in pairs))
            except OutOfMemoryError:  # The invalidations must not wait for memory.
                pending.incomplete_filters.add(name)
        for name in pending.incomplete_filters:
            self._client.unlink(name)

    def _named(self, pending: Invalidations) -> Iterator[Command]:
        for key, version in pending.keys.items():
            versioned = () if version is None else ("VERSION", version, *self._version_options)
            yield ("CACHE.INVALIDATE", encode(key), *self._options, *versioned)
        for tag in map(encode, pending.tags):
            if len(tag) <= _LONGEST_TAG:  # No key can carry a longer one.
                yield ("CACHE.INVALIDATETAG", tag, *self._options)

    def _scan(self, **which: Any) -> Iterator[bytes]:
        for node in self._primaries():
            cursor = None
            while cursor != 0:
                self._keep_alive()
                cursor, keys = node.scan(cursor or 0, count=BATCH, **which)
                yield from keys

    def _tagged(self, tags: re.Pattern[bytes]) -> Iterator[bytes]:
        """Keys with such a tag, and keys that are loading, since only a fill names its tags."""
        for keys in batches(self._scan(_type="cache-ent")):
            replies = self._run([("CACHE.INSPECT", key) for key in keys])
            for key, reply in zip(keys, replies, strict=True):
                if isinstance(reply, Exception):
                    raise reply
                entry = _as_map(reply)
                if entry.get(b"round-ms") or any(map(tags.fullmatch, entry.get(b"tags", ()))):
                    yield key

    def _invalidate(self, commands: Iterable[Command]) -> None:
        for batch in batches(commands):
            replies = []
            if not isinstance(self._client, RedisCluster):  # One mark covers a node's earlier ones.
                replies = self._run([*batch[:-1], (*batch[-1], "WITHMARK")])
            if not replies or isinstance(replies[-1], Exception):  # An error has no mark.
                replies = self._run([(*command, "WITHMARK") for command in batch])
            for command, reply in zip(batch, replies, strict=True):
                if isinstance(reply, Exception):
                    self._pass_or_raise(command, reply)
                elif isinstance(reply, list) and reply[1]:
                    self.marks.note(command[1], reply[1])

    def _pass_or_raise(self, command: Command, error: Exception) -> None:
        # Neither error would end if the change were tried again, and neither leaves a row cached.
        # redis-py takes the prefix off "OOM invalidated, but no repeat was kept".
        text = str(error).removeprefix("OOM ")
        if not text.startswith(("WRONGTYPE", "invalidated")):
            raise error
        log.warning("%s %r: %s", command[0], command[1], error)
        if text.startswith("invalidated") and "AGAIN" in command:  # Once more, for its mark.
            at = command.index("AGAIN")
            self._invalidate([command[:at] + command[at + 2 :]])

    def _run(self, commands: list[Command]) -> list[Any]:
        self._keep_alive()
        if isinstance(self._client, RedisCluster):
            cluster: Any = self._client
            pipeline = cluster.pipeline()
            for command in commands:
                pipeline.execute_command(*command)
            return list(pipeline.execute(raise_on_error=False))
        # redis-py's pipeline and its packing would take half of the follower's time.
        with self._client.client() as single:
            try:
                single.connection.send_packed_command([_packed(commands)])
                return [_reply(single.connection) for _ in commands]
            except BaseException:
                single.connection.disconnect()  # It may have replies left.
                raise


def _any_of(expressions: Iterable[str]) -> re.Pattern[bytes]:
    return re.compile(encode("|".join(expressions)), re.DOTALL)


def _packed(commands: list[Command]) -> bytes:
    parts = []
    for command in commands:
        parts.append(b"*%d\r\n" % len(command))
        for word in command:
            data = word if isinstance(word, bytes) else str(word).encode()
            parts.append(b"$%d\r\n%b\r\n" % (len(data), data))
    return b"".join(parts)


def _reply(connection: Any) -> Any:
    try:
        return connection.read_response()
    except ResponseError as error:
        return error


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(itertools.islice(rest, BATCH)):
        yield batch


def _as_map(reply: Any) -> dict[bytes, Any]:
    reply = reply or {}
    return reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2], strict=True))
