"""Turns a loader's or a writer's value into the command that stores it."""

from dataclasses import dataclass
from typing import Any

from .._io.base import Command
from ..loaders import Loaded
from ..options import Policy, as_argument, check_tags, count, tag_names
from .link import Link


@dataclass(slots=True)
class Row:
    data: bytes | None
    tags: list[bytes]
    version: int | None


def row_of(link: Link, policy: Policy, result: Any) -> Row:
    tags, version = policy.tags, policy.version
    if isinstance(result, Loaded):
        tags += tag_names("tags", result.tags)
        version = version if result.version is None else count("version", result.version)
        result = result.value
    data = None if result is None else policy.codec.dump(result)
    return Row(data, check_tags(map(link.name, tags)) if tags else [], version)


def storing(
    name: bytes, row: Row, policy: Policy, token: bytes | None = None, lag: float = 0
) -> Command:
    command: list[str | bytes | int]
    jitter = [policy.jitter] if policy.jitter else []
    if row.data is None:
        command = ["CACHE.SETNULL", name]
        if policy.null_ttl:
            # A jitter of minutes that suits a value's ttl would swamp a marker's.
            shares = [it for it in jitter if it.endswith("%") or it == "0ms"]
            command += [as_argument(policy.null_ttl), *shares]
    else:
        assert policy.ttl is not None
        verb = "CACHE.LOGICALSET" if policy.stale else "CACHE.SETJITTER"
        command = [verb, name, row.data, as_argument(policy.ttl), *jitter]
        if policy.stale:
            command += ["STALE", as_argument(policy.stale)]
    if token:
        command += (b"TOKEN", token)
    if lag:
        command += ["LAG", as_argument(lag)]
    if row.version is not None:
        command += ["VERSION", row.version]
    if row.tags:
        command += ["TAGS", len(row.tags), *row.tags]
    return command
