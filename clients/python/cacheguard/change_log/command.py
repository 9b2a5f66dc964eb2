"""Invalidates cache keys from the change log of PostgreSQL or MySQL."""

import argparse
import contextlib
import logging
import signal
import sys
import time
from pathlib import Path
from typing import Protocol

from redis import RedisError
from redis.exceptions import RedisClusterException

from . import config as configuration
from .changes import Change, Log, SetupError
from .config import Config, MysqlSettings
from .follower import Confirmations, relay
from .mapping import Invalidations, Table
from .sender import Command, Sender, connect, milliseconds

log = logging.getLogger(__name__)

_REDIS_ERRORS = (RedisError, RedisClusterException)
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0


class Database(Protocol):
    errors: tuple[type[Exception], ...]

    def check(self, tables: list[Table]) -> list[str]: ...

    def open(self) -> Log: ...


def _database(config: Config) -> Database:
    try:
        if isinstance(config.database, MysqlSettings):
            from .mysql_setup import Mysql

            return Mysql(config.database)
        from .postgresql_setup import Postgresql

        return Postgresql(config.database)
    except ImportError as error:
        kind = _kind(config)
        raise SetupError(f"{kind}: install this package with its extra [{kind}]: {error}") from None


def _kind(config: Config) -> str:
    return "mysql" if isinstance(config.database, MysqlSettings) else "postgresql"


def _option(keyword: str, seconds: float) -> Command:
    return (keyword, milliseconds(seconds)) if seconds else ()


class Follower:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._database = _database(config)
        self._tables: dict[str, list[Table]] = {}
        self._has_followed = False

    def run(self, only_check: bool) -> None:
        """A failure at the start is a SetupError. After later ones, it connects again."""
        pause = _SHORTEST_PAUSE
        while True:
            began = time.monotonic()
            try:
                return self._connect_and_follow(only_check)
            except _REDIS_ERRORS + self._database.errors as error:
                place = "redis" if isinstance(error, _REDIS_ERRORS) else _kind(self._config)
                problem = f"{place}: {' '.join(str(error).split())}"
                if not self._has_followed:
                    raise SetupError(problem) from None
            has_worked = time.monotonic() - began > _LONGEST_PAUSE
            pause = _SHORTEST_PAUSE if has_worked else min(2 * pause, _LONGEST_PAUSE)
            log.warning("%s; trying again in %.1f s", problem, pause)
            time.sleep(pause)

    def _connect_and_follow(self, only_check: bool) -> None:
        config = self._config
        options = _option("STALE", config.stale) + _option("AGAIN", config.again)
        with contextlib.closing(connect(config.redis)) as client:
            hold = () if config.hold is None else _option("HOLD", config.hold) or ("HOLD", 0)
            sender = Sender(client, options, hold)
            if not self._has_followed:
                sender.check(any(table.tags or table.version for table in config.tables))
            self._tables = {}
            for name, table in zip(self._database.check(config.tables), config.tables, strict=True):
                self._tables.setdefault(name, []).append(table)
            if only_check:
                print(f"Ready to follow {', '.join(self._tables)}")
                return
            with contextlib.closing(self._database.open()) as changes:
                confirmations = Confirmations(changes, sender, config.replay)
                self._has_followed = True
                log.info("following %s", ", ".join(self._tables))
                relay(changes, self._invalidate, sender, confirmations.advance)

    def _invalidate(self, change: Change, pending: Invalidations) -> None:
        for table in self._tables.get(change.table, ()):
            table.invalidate(change, pending)


def main() -> None:
    parser = argparse.ArgumentParser(prog="cacheguard-follow", description=__doc__)
    parser.add_argument("file", type=Path, help="the configuration, in TOML")
    parser.add_argument(
        "--check", action="store_true", help="check it against the servers, and end"
    )
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # It may end at any moment: what it has not confirmed is read again at the next start.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
    try:
        Follower(configuration.read(arguments.file)).run(arguments.check)
    except SetupError as error:
        sys.exit(f"{arguments.file}: {error}")
