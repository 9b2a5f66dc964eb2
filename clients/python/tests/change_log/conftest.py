import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

import databases
from servers import HOST, PATIENCE, until

PACKAGE = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def postgresql_server():
    with databases.running(databases.Postgresql) as server:
        yield server


@pytest.fixture(scope="session")
def mariadb_server():
    with databases.running(databases.Mariadb) as server:
        yield server


@pytest.fixture
def postgresql(postgresql_server, server):
    server.flushall()
    postgresql_server.reset()
    return postgresql_server


@pytest.fixture
def mariadb(mariadb_server, server):
    server.flushall()
    mariadb_server.reset()
    return mariadb_server


@pytest.fixture(params=["postgresql", "mariadb"])
def database(request):
    return request.getfixturevalue(request.param)


class Command:
    """cacheguard-follow, with its file and its log in one folder."""

    def __init__(self, folder, port):
        self.file, self._log = folder / "cache.toml", folder / "log"
        self.redis = f'url = "redis://{HOST}:{port}"'
        self._command = [sys.executable, "-m", "cacheguard.change_log", self.file]
        self._environment = os.environ | {"PYTHONPATH": str(PACKAGE)}

    def configure(self, database, tables, settings='again = "0"\nreplay = "0"'):
        self.file.write_text(f"{settings}\n[redis]\n{self.redis}\n{database.section}{tables}")

    def log(self):
        return self._log.read_text()

    def refusal(self, *arguments):
        command = [*self._command, *arguments]
        ended = subprocess.run(
            command, env=self._environment, capture_output=True, text=True, timeout=PATIENCE
        )
        assert ended.returncode == 1 and "Traceback" not in ended.stderr, ended
        return ended.stderr

    @contextlib.contextmanager
    def following(self):
        with (
            self._log.open("w") as log,
            subprocess.Popen(self._command, env=self._environment, stderr=log) as process,
        ):
            try:
                until(lambda: "INFO following" in self.log() or process.poll() is not None)
                assert process.poll() is None
                yield process
                if process.poll() is None:
                    process.terminate()
                    assert process.wait(PATIENCE) == 0
            finally:
                process.kill()
                print(self.log())


@pytest.fixture
def command(tmp_path, port):
    return Command(tmp_path, port)
