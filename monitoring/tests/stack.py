"""A real redis_exporter and Prometheus, with the files that are shipped."""

import contextlib
import json
import os
import re
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from servers import HOST, free_port, listening, until

MONITORING = Path(__file__).parent.parent
MANUAL = (MONITORING.parent / "docs/monitoring.md").read_text()
[EXPORTER_USER] = re.findall(r"^user exporter .*", MANUAL, re.MULTILINE)
DEBIAN_EXPORTER = "prometheus-redis-exporter"
RECENT_EXPORTER = f"{sys.prefix}/bin/redis_exporter"  # clients/test installs it.
# Otherwise the rules' minutes are cut to seconds.
REAL_TIME = bool(os.environ.get("CACHEGUARD_REAL_TIME"))
http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextlib.contextmanager
def exporter(redis_port, *options, program=DEBIAN_EXPORTER):
    port = free_port()
    command = [
        program,
        f"--redis.addr=redis://{HOST}:{redis_port}",
        f"--web.listen-address={HOST}:{port}",
        f"--script={MONITORING / 'exporter.lua'}",
        *options,
    ]
    with listening(port, command):
        yield f"{HOST}:{port}"


def scrape(target):
    with http.open(f"http://{target}/metrics") as response:
        return response.read().decode()


class Prometheus:
    def __init__(self, port):
        self.port = port

    def api(self, path, **parameters):
        time.sleep(1 if REAL_TIME else 0.05)  # Tests ask in a loop.
        url = f"http://{HOST}:{self.port}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        with http.open(url) as response:
            return json.load(response)["data"]

    def query(self, query):
        """Each series as its labels and its value."""
        series = self.api("query", query=query)["result"]
        return [(one["metric"], float(one["value"][1])) for one in series]

    def rules(self):
        return self.api("rules")["groups"][0]["rules"]

    def firing(self, **labels):
        """The summary of each firing alert that has these labels, by its name."""
        return {
            alert["labels"]["alertname"]: alert["annotations"]["summary"]
            for alert in self.api("alerts")["alerts"]
            if alert["state"] == "firing" and labels.items() <= alert["labels"].items()
        }


@contextlib.contextmanager
def running_prometheus(directory, targets):
    config = (MONITORING / "prometheus.yml").read_text()
    config = config.replace('["localhost:9121"]', json.dumps(targets))
    rules = (MONITORING / "alerts.yml").read_text()
    if not REAL_TIME:
        config = config.replace("interval: 15s", "interval: 1s")
        rules = re.sub(r"for: \d+m", "for: 1s", re.sub(r"\[\d+m\]", "[10s]", rules))
    (directory / "prometheus.yml").write_text(config)
    (directory / "alerts.yml").write_text(rules)
    prometheus = Prometheus(free_port())
    command = [
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={HOST}:{prometheus.port}",
    ]

    def has_scraped():
        with contextlib.suppress(urllib.error.HTTPError):  # It is still starting.
            return len(prometheus.query("up == 1")) == len(targets)

    with listening(prometheus.port, command, cwd=directory):
        until(has_scraped)
        yield prometheus
