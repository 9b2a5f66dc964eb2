"""Real databases on loopback, with their change logs on.

`databases.py COMMAND...` runs a command with POSTGRESQL_PORT and MYSQL_PORT set. POSTGRESQL_BIN and
MYSQL_BIN name the folders of other servers' programs than the system's PostgreSQL and MariaDB.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import psycopg2
import pymysql

from servers import HOST, free_port, listening, until


class Database:
    """A server that can be stopped and started, and a connection to it that commits at once."""

    command: list[str]
    stop_signal: int

    def __init__(self, directory: str) -> None:
        self.port = free_port()
        self.options: dict[str, Any] = {"cwd": directory}
        if os.geteuid() == 0:  # Neither server runs as root.
            self.options["user"] = "nobody"
            shutil.chown(directory, "nobody")
        self._running = contextlib.ExitStack()

    def connect(self) -> Any:
        raise NotImplementedError

    def start(self, *arguments: str) -> None:
        def connects() -> bool:
            with contextlib.suppress(psycopg2.OperationalError, pymysql.OperationalError):
                self._cursor = self._running.enter_context(
                    contextlib.closing(self.connect())
                ).cursor()
                return True
            return False

        self._running.enter_context(
            listening(self.port, [*self.command, *arguments], self.stop_signal, **self.options)
        )
        until(connects)

    def stop(self) -> None:
        self._running.close()

    def restart(self, *arguments: str) -> None:
        self.stop()
        self.start(*arguments)

    def sql(self, statement: str, *values: object) -> list[Any]:
        self._cursor.execute(statement, values or None)
        return list(self._cursor.fetchall()) if self._cursor.description else []


class Postgresql(Database):
    stop_signal = signal.SIGINT

    def __init__(self, directory: str) -> None:
        super().__init__(directory)
        programs = os.environ.get("POSTGRESQL_BIN") or subprocess.getoutput("pg_config --bindir")
        create = [f"{programs}/initdb", "--no-sync", "-Atrust", "-Utest", "-EUTF8", "--no-locale"]
        subprocess.check_output([*create, directory], **self.options)
        self.command = [
            f"{programs}/postgres",
            "-D.",
            f"-h{HOST}",
            f"-p{self.port}",
            "-k",
            "",
            "-F",
        ]
        self.command += ["--wal_level=logical"]
        self.dsn = f"host={HOST} port={self.port} user=test dbname=postgres"
        self.section = f'[postgresql]\ndsn = "{self.dsn}"\n'

    def connect(self) -> Any:
        connection = psycopg2.connect(self.dsn)
        connection.autocommit = True
        return connection

    def reset(self) -> None:
        """Leaves an empty publication and a new slot, both called cache."""
        until(lambda: not self.sql("SELECT 1 FROM pg_replication_slots WHERE active"))
        self.sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
        self.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        self.sql("DROP PUBLICATION IF EXISTS cache, other; CREATE PUBLICATION cache")
        self.sql("SELECT pg_create_logical_replication_slot('cache', 'pgoutput')")

    def create(self, table: str, columns: str) -> None:
        self.sql(f"CREATE TABLE {table} ({columns})")
        self.sql(f"ALTER TABLE {table} REPLICA IDENTITY FULL")
        self.sql(f"ALTER PUBLICATION cache ADD TABLE {table}")


class Mariadb(Database):
    stop_signal = signal.SIGTERM

    def __init__(self, directory: str) -> None:
        super().__init__(directory)
        self.command = [*self.install(directory), f"--bind-address={HOST}", f"--port={self.port}"]
        self.command += ["--socket=socket", "--log-bin=log", "--server-id=1", "--binlog-format=ROW"]
        self.command += ["--binlog-row-metadata=FULL"]
        self.command += ["--innodb-flush-log-at-trx-commit=0", "--skip-name-resolve"]
        url = f"mysql://follower:p%40ss@{HOST}:{self.port}/test"
        self.section = f'[mysql]\nurl = "{url}"\nserver_id = 2\n'

    def install(self, directory: str) -> list[str]:
        """Makes the server's files, and gives the start of its command."""
        common = ["--no-defaults", f"--datadir={directory}", "--innodb-log-file-size=8M"]
        common += [f"--tmpdir={directory}"]  # At its start, it deletes the temporary tables there.
        create = ["mariadb-install-db", *common, "--auth-root-authentication-method=normal"]
        subprocess.run(create, check=True, capture_output=True, **self.options)
        return [shutil.which("mariadbd") or "/usr/sbin/mariadbd", *common]

    def connect(self) -> Any:
        return pymysql.connect(
            host=HOST, port=self.port, user="root", database="test", autocommit=True
        )

    def reset(self) -> None:
        """Leaves an empty database, and a user with the rights that the manual asks for."""
        self.sql("DROP DATABASE test")
        self.sql("CREATE DATABASE test CHARACTER SET utf8mb4")
        self.sql("USE test")
        self.sql(f"DROP USER IF EXISTS follower@'{HOST}'")
        self.sql(f"CREATE USER follower@'{HOST}' IDENTIFIED BY 'p@ss'")
        self.sql(f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO follower@'{HOST}'")
        self.sql(f"GRANT SELECT ON test.* TO follower@'{HOST}'")

    def create(self, table: str, columns: str) -> None:
        self.sql(f"CREATE TABLE {table} ({columns})")


class Mysql(Mariadb):
    def install(self, directory: str) -> list[str]:
        server = [f"{os.environ['MYSQL_BIN']}/mysqld", "--no-defaults"]
        server += [f"--datadir={directory}/data", "--performance-schema=OFF"]
        with open(f"{directory}/start.sql", "w") as start:
            start.write(f"CREATE DATABASE test;\nCREATE USER root@'{HOST}';\n")
            start.write(f"GRANT ALL ON *.* TO root@'{HOST}' WITH GRANT OPTION;\n")
        create = [*server, "--initialize-insecure", f"--init-file={directory}/start.sql"]
        subprocess.run(create, check=True, capture_output=True, **self.options)
        return [*server, "--mysqlx=OFF", "--sync-binlog=0"]


MYSQL = Mysql if os.environ.get("MYSQL_BIN") else Mariadb


@contextlib.contextmanager
def running(kind: type[Database]) -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as directory:
        database = kind(directory)
        try:
            database.start()
            yield database
        finally:
            database.stop()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with running(Postgresql) as postgresql, running(MYSQL) as mysql:
        ports = {"POSTGRESQL_PORT": str(postgresql.port), "MYSQL_PORT": str(mysql.port)}
        sys.exit(subprocess.call(sys.argv[1:], env=os.environ | ports))
