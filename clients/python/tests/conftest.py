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


@pytest.fixture
def server(port):
    with redis.Redis(servers.HOST, port) as client:
        yield client


@pytest.fixture
def key():
    return str(uuid.uuid4())
