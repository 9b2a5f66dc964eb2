"""One Prometheus for all tests, as it takes seconds to start, and a new server for each."""

from types import SimpleNamespace

import pytest
import redis
from stack import EXPORTER_USER, exporter, running_prometheus

from servers import HOST, free_port, standalone


@pytest.fixture(scope="session")
def port():
    return free_port()


@pytest.fixture(scope="session")
def instances(port):
    """Two exporters of one server. Only the user of the first may run CACHE.STATS."""
    with (
        exporter(port, "--redis.user=exporter", "--redis.password=exporter-password") as full,
        exporter(port, "--redis.user=limited", "--redis.password=exporter-password") as limited,
    ):
        yield SimpleNamespace(full=full, limited=limited)


@pytest.fixture(scope="session")
def prometheus(tmp_path_factory, instances):
    directory = tmp_path_factory.mktemp("prometheus")
    with running_prometheus(directory, [instances.full, instances.limited]) as prometheus:
        yield prometheus


@pytest.fixture
def server(port, prometheus):
    user = EXPORTER_USER
    limited = user.replace("user exporter", "user limited").replace(" +cache.stats", "")
    config = [
        "maxmemory 1gb",
        "maxmemory-policy volatile-lru",
        "maxmemory-clients 25%",
        "cache.backoff-ms 1000",
    ]
    with standalone(*config, user, limited, port=port), redis.Redis(HOST, port, protocol=3) as it:
        yield it
