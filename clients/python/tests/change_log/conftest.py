import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import redis

import databases
from cacheguard.change_log import command as program
from cacheguard.change_log import config
from cacheguard.change_log.changes import SetupError
from cacheguard.change_log.follower import Follower
from servers import HOST, PATIENCE, until

PACKAGE = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def postgresql_server():
    with databases.running(databases.Postgresql) as server:
        yield server


@pytest.fixture(scope="session")
def mysql_server():
    with databases.running(databases.MYSQL) as server:
        yield server


@pytest.fixture
def postgresql(postgresql_server, server):
    server.flushall()
    postgresql_server.reset()
    return postgresql_server


@pytest.fixture
def mysql(mysql_server, server):
    server.flushall()
    mysql_server.reset()
    return mysql_server


@pytest.fixture(params=["postgresql", "mysql"])
def database(request):
    return request.getfixturevalue(request.param)


class Command:
    """cacheguard-follow, with its file and its logs in one folder."""

    def __init__(self, folder, port):
        self.file, self._log = folder / "cache.toml", folder / "log"
        self.redis = f'url = "redis://{HOST}:{port}"'
        self.client = redis.Redis(HOST, port)  # Set it along with `redis`.
        self._command = [sys.executable, "-m", "cacheguard.change_log", self.file]
        self._environment = os.environ | {"PYTHONPATH": str(PACKAGE)}

    def configure(self, database, tables, settings='again = "0"\nreplay = "0"'):
        self.file.write_text(f"{settings}\n[redis]\n{self.redis}\n{database.section}{tables}")

    def log(self):
        return self._log.read_text()

    def record(self):
        records = self.client.hvals("cacheguard:followers")
        return json.loads(records[0]) if records else {}

    def catch_up(self):
        """Returns once the follower has sent all that has been committed."""
        until(self.record)
        now = time.time()
        until(lambda: self.record().get("sent", 0) > now)

    def problem(self):
        """What --check says, without the time that a process takes to start."""
        try:
            settings = config.read(self.file)
            Follower(settings, program.database_of(settings)).check()
        except SetupError as error:
            return str(error)
        return None

    def run(self, *arguments):
        command = [*self._command, *arguments]
        return subprocess.run(
            command, env=self._environment, capture_output=True, text=True, timeout=PATIENCE
        )

    @contextlib.contextmanager
    def started(self):
        with (
            self._log.open("a") as log,
            subprocess.Popen(self._command, env=self._environment, stderr=log) as process,
        ):
            try:
                yield process
                if process.poll() is None:
                    process.terminate()
                    assert process.wait(PATIENCE) == 0
            finally:
                process.kill()
                print(self.log())
        assert "Traceback" not in self.log()

    @contextlib.contextmanager
    def following(self):
        """Enters once it follows, and has invalidated everything if this is its first start."""

        def is_following():
            assert process.poll() is None
            record = self.record()
            is_owner = f":{process.pid}:" in (record.get("owner") or "")
            return is_owner and record.get("position") and record["shapes"]

        with self.started() as process:
            until(is_following)
            yield process


@pytest.fixture
def command(tmp_path, port):
    command = Command(tmp_path, port)
    with command.client:
        yield command


def pytest_collection_modifyitems(config, items):
    """CACHEGUARD_DATABASE leaves out the tests on the other kind, so that each can run alone."""
    if kind := os.environ.get("CACHEGUARD_DATABASE"):
        other = {"postgresql": "mysql", "mysql": "postgresql"}[kind]
        others = [it for it in items if other in it.fixturenames or f"[{other}" in it.name]
        config.hook.pytest_deselected(items=others)
        items[:] = [it for it in items if it not in others]
