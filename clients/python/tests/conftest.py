import os
import uuid

import pytest
import redis

import servers


@pytest.fixture(scope="session")
def port():
    with servers.standalone() as port:
        yield port


@pytest.fixture(scope="session")
def cluster_port():
    with servers.cluster() as ports:
        yield ports[0]


@pytest.fixture(scope="module", params=["CACHEGUARD_MODULE", "CACHEGUARD_RELEASED_MODULE"])
def release(request):
    """Servers that start from here on load this module, or that of 0.1.0."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CACHEGUARD_MODULE", os.environ[request.param])
        yield


@pytest.fixture(scope="module")
def port_of_each_release(release):
    with servers.standalone() as port:
        yield port


@pytest.fixture
def server(port):
    with redis.Redis(servers.HOST, port) as client:
        yield client


@pytest.fixture
def key():
    return str(uuid.uuid4())
