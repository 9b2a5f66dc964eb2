import contextlib
import threading
import uuid

import pytest
import redis

import databases
import servers


@pytest.fixture(scope="session")
def port():
    with servers.standalone() as port:
        yield port


@pytest.fixture(scope="session")
def cluster_port():
    with servers.cluster() as ports:
        yield ports[0]


@pytest.fixture(scope="session")
def rows_server():
    """The PostgreSQL of the frameworks' tests."""
    with databases.running(databases.Postgresql) as server:
        server.sql("CREATE TABLE product (id text PRIMARY KEY, name text)")
        server.sql(
            "CREATE FUNCTION renamed(text, text) RETURNS text LANGUAGE sql "
            "AS 'UPDATE product SET name = $2 WHERE id = $1 RETURNING name'"
        )
        yield server


@pytest.fixture
def row(rows_server, key):
    """Adds a product whose id is `key`, and gives a function that reads what is committed."""
    rows_server.sql("INSERT INTO product VALUES (%s, 'old')", key)
    return lambda: rows_server.sql("SELECT name FROM product WHERE id = %s", key)[0][0]


@pytest.fixture
def round_trips(monkeypatch):
    """Lists what this thread writes to Redis, a pipeline as one item."""

    @contextlib.contextmanager
    def listing():
        sent, thread = [], threading.current_thread()
        send = redis.connection.AbstractConnection.send_packed_command

        def note(connection, command, *args, **kwargs):
            if threading.current_thread() is thread:
                sent.append(command)
            send(connection, command, *args, **kwargs)

        with monkeypatch.context() as patch:
            patch.setattr(redis.connection.AbstractConnection, "send_packed_command", note)
            yield sent

    return listing


@pytest.fixture
def server(port):
    with redis.Redis(servers.HOST, port) as client:
        yield client


@pytest.fixture
def key():
    return str(uuid.uuid4())
