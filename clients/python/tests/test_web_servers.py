"""Real applications, each under its usual server with several workers."""

import json
import os
import signal
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import redis

import servers
from servers import HOST, PATIENCE, until

APPS = Path(__file__).parent / "apps"
COMMANDS = {
    "uvicorn": "fastapi_shop:app --workers 3 --timeout-worker-healthcheck 60 --host {} --port {}",
    "gunicorn": "django_shop --preload --workers 3 --threads 100 --no-control-socket --bind {}:{}",
}


@pytest.fixture
def server():
    gate = 'cache.gates "* concurrency=100"'
    with servers.standalone(gate) as port, redis.Redis(HOST, port, protocol=2) as client:
        yield client


@pytest.mark.parametrize(("program", "prefix"), [("uvicorn", ""), ("gunicorn", ":1:")])
def test_a_herd_makes_one_query_and_shutdown_leaves_nothing(server, program, prefix):
    def get(id):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{HOST}:{port}/products/{id}", timeout=PATIENCE) as page:
            return json.load(page)

    def has_a_herd_in_several_workers():
        if server.llen("requests") == len(herd) < 90:
            herd.extend(threads.submit(get, 1) for _ in range(10))
        requests = server.lrange("requests", 0, -1)
        if len(requests) == len(herd) and len(set(requests)) < 2:
            herd.append(threads.submit(get, 1))
        return len(requests) == len(herd) >= 90 and server.info("cache")["cache_waiters"] >= 2

    port, herd = servers.free_port(), []
    command = [sys.executable, "-m", program, *COMMANDS[program].format(HOST, port).split()]
    environment = os.environ | {
        "REDIS_URL": f"redis://{HOST}:{server.get_connection_kwargs()['port']}?client_name=shop",
        "PYTHONPATH": os.pathsep.join([str(APPS), str(APPS.parent.parent)]),
    }
    with (
        ThreadPoolExecutor(1000) as threads,
        servers.listening(port, command, signal.SIGTERM, env=environment),
    ):
        try:
            until(lambda: program == "gunicorn" or server.scard("started") == 3)
            until(has_a_herd_in_several_workers)
        finally:
            server.set("answer:1", "")
        assert [call.result() for call in herd] == [{"id": 1}] * len(herd)
        assert server.get("queries") == b"1"

        # A refresh is still running, with its lock, when the server is told to stop.
        server.delete("answer:1")
        server.execute_command("CACHE.INVALIDATE", prefix + "product:1", "STALE", "1h")
        assert get(1) == {"id": 1}
        until(lambda: server.get("queries") == b"2")

    [gate] = server.execute_command("CACHE.GATES")
    assert gate[gate.index(b"in-flight") + 1] == 0
    assert server.execute_command("CACHE.LOGICALGET", prefix + "product:1")[2] is not None
    until(lambda: all(client["name"] != "shop" for client in server.client_list()))
    assert server.hvals("left behind") == [b"0"] * server.scard("started")
