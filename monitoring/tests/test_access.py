"""The exporter's user, as the manual gives it."""

import re

import pytest
import redis
from stack import DEBIAN_EXPORTER, EXPORTER_USER, MANUAL, RECENT_EXPORTER, exporter, scrape

from servers import HOST, cluster, standalone


@pytest.fixture(params=["standalone", "cluster"])
def node(request):
    if request.param == "standalone":
        with standalone() as port:
            yield port
    else:
        with cluster(1) as [port]:
            yield port


@pytest.mark.parametrize("program", [DEBIAN_EXPORTER, RECENT_EXPORTER], ids=["Debian's", "recent"])
def test_the_exporter_is_denied_nothing(node, program):
    login = ["--redis.user=exporter", "--redis.password=exporter-password"]
    rules = EXPORTER_USER.split()[1:]
    with redis.Redis(HOST, node) as server, exporter(node, *login, program=program) as target:
        if "commandlog" in server.command():
            rules += re.findall(r"On Valkey .* add `(\S+)`", MANUAL)
        server.execute_command("ACL", "SETUSER", *rules)
        metrics = scrape(target)
        assert [entry["object"] for entry in server.acl_log()] == []
    assert "\nredis_up 1\n" in metrics
    assert 'key="cache_miss"} 0' in metrics
