"""Invalidates cache keys from the change log of PostgreSQL or MySQL."""

import argparse
import logging
import signal
import sys
from pathlib import Path

from . import config as configuration
from .changes import SetupError
from .config import Config, MysqlSettings
from .database import Database
from .follower import Follower


def database_of(config: Config) -> Database:
    try:
        if isinstance(config.database, MysqlSettings):
            from .mysql_setup import Mysql

            return Mysql(config.database, config.tables)
        from .postgresql_setup import Postgresql

        return Postgresql(config.database, config.tables)
    except ImportError as error:
        kind = "mysql" if isinstance(config.database, MysqlSettings) else "postgresql"
        raise SetupError(f"{kind}: install this package with its extra [{kind}]: {error}") from None


def main() -> None:
    parser = argparse.ArgumentParser(prog="cacheguard-follow", description=__doc__)
    parser.add_argument("file", type=Path, help="the configuration, in TOML")
    parser.add_argument(
        "--check", action="store_true", help="check it against the servers, and end"
    )
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # It may end at any moment: what follows the position in Redis is read again at the next start.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
    try:
        config = configuration.read(arguments.file)
        follower = Follower(config, database_of(config))
        if arguments.check:
            follower.check()
            print(f"Ready to follow {', '.join(table.name for table in config.tables)}")
        else:
            follower.run()
    except SetupError as error:
        sys.exit(f"{arguments.file}: {error}")
