"""From INFO cache, through redis_exporter, to a real Prometheus and the alert rules."""

import contextlib
import json
import re
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
import redis

from servers import HOST, free_port, listening, standalone, until

MONITORING = Path(__file__).parent.parent
RULES = MONITORING / "alerts.yml"
http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextlib.contextmanager
def exporter(redis_port):
    port = free_port()
    command = [
        "prometheus-redis-exporter",
        f"--redis.addr=redis://{HOST}:{redis_port}",
        f"--web.listen-address={HOST}:{port}",
        f"--script={MONITORING / 'exporter.lua'}",
    ]
    with listening(port, command):
        yield port


@pytest.fixture(scope="module")
def scraped(tmp_path_factory):
    """A server with a write-behind backlog, and the API of the Prometheus that scrapes it."""
    directory, port = tmp_path_factory.mktemp("prometheus"), free_port()

    def api(path, **parameters):
        url = f"http://{HOST}:{port}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        with http.open(url) as response:
            return json.load(response)["data"]

    def has_scraped():
        with contextlib.suppress(urllib.error.HTTPError):  # It is still starting.
            return api("query", query="redis_up == 1")["result"]

    with standalone("maxmemory 1gb") as redis_port, exporter(redis_port) as target:
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(RULES)],
            "scrape_configs": [
                {"job_name": "redis", "static_configs": [{"targets": [f"{HOST}:{target}"]}]}
            ],
        }
        (directory / "prometheus.yml").write_text(json.dumps(config))
        command = [
            "prometheus",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={HOST}:{port}",
        ]
        server = redis.Redis(HOST, redis_port)
        server.execute_command("CACHE.WB.SET", "queue", "dirty", "value")
        with server, listening(port, command, cwd=directory):
            until(has_scraped)
            yield server, api


def test_the_rules_pass_their_unit_tests():
    subprocess.check_call(["promtool", "test", "rules", MONITORING / "tests/alerts_test.yml"])


def test_every_field_of_info_cache_arrives(scraped):
    server, api = scraped
    server.set("key", "value")
    server.execute_command("CACHE.GETLOCK", "key")
    info = server.info("cache")
    assert info["cache_hit"] > 0

    def arrived():
        series = api("query", query="redis_script_values")["result"]
        return {one["metric"]["key"]: int(one["value"][1]) for one in series}

    until(lambda: arrived() == info)


def test_every_metric_in_the_rules_exists(scraped):
    _, api = scraped
    rules = " ".join(rule["query"] for rule in api("rules")["groups"][0]["rules"])
    selectors = set(re.findall(r"redis_\w+", rules))
    for keys in re.findall(r'key=~?"cache_\(?([\w|]+)', rules):
        selectors |= {f'redis_script_values{{key="cache_{key}"}}' for key in keys.split("|")}
    assert len(selectors) > 10
    assert [one for one in selectors if not api("query", query=one)["result"]] == []


def test_real_trouble_raises_every_alert(scraped):
    server, api = scraped
    call = server.execute_command
    token = call("CACHE.GETLOCK", "failed")[2]
    call("CACHE.UNLOCK", "failed", token, "FAILED")
    server.config_set("maxmemory", 20_000_000)
    server.setrange("large", 17_000_000 - server.info("memory")["used_memory"], "x")

    def all_raised():
        call("CACHE.GETLOCK", "failed")
        call("CACHE.BLOOMGET", "abandoned", "no filter", "item", "1ms")
        return all(rule["alerts"] for rule in api("rules")["groups"][0]["rules"])

    until(all_raised)


@pytest.mark.parametrize("trouble", ["no module", "memory full", "replica"])
def test_a_scrape_survives(trouble):
    config = {"memory full": "maxmemory 1", "replica": f"replicaof {HOST} 0"}.get(trouble, "")
    with (
        standalone(config, module=trouble != "no module") as port,
        exporter(port) as target,
        http.open(f"http://{HOST}:{target}/metrics") as response,
    ):
        metrics = response.read().decode()
    assert "\nredis_up 1\n" in metrics
    replica = re.search(r'\nredis_instance_info.*role="slave"', metrics)
    assert bool(replica) == (trouble == "replica")
    assert ('redis_script_values{key="cache_hit"} 0' in metrics) == (trouble != "no module")
