"""From INFO cache and CACHE.STATS, through redis_exporter, to series in Prometheus."""

import re
from urllib.parse import unquote_to_bytes

import pytest
import redis
from stack import exporter, scrape

from servers import HOST, standalone, until


def make_family(server, key):
    """Reads the key just often enough for its family to be exported."""
    pipeline = server.pipeline(transaction=False)
    for _ in range(100):
        pipeline.execute_command("CACHE.GET", key)
    pipeline.execute()


def test_every_field_of_info_cache_arrives_for_either_user(server, prometheus, instances):
    make_family(server, "product:1")
    info = server.info("cache")
    assert info["cache_miss"] == 100

    def arrived(instance):
        series = prometheus.query(f'redis_script_values{{instance="{instance}"}}')
        return {labels["key"]: value for labels, value in series}

    until(lambda: arrived(instances.full) == arrived(instances.limited) == info)
    families = prometheus.query("redis_cache_loads_total")
    assert [labels["instance"] for labels, _ in families] == [instances.full]
    assert server.execute_command("ACL LOG") == []


def test_every_field_of_cache_stats_arrives(server, prometheus):
    call = server.execute_command
    make_family(server, "order:0")
    endings = [
        "CACHE.SETJITTER {} row 1h TOKEN {}",
        "CACHE.SETNULL {} 1h TOKEN {}",
        "CACHE.UNLOCK {} {}",
        "CACHE.UNLOCK {} {} PASS",
        "CACHE.UNLOCK {} {} FAILED",
    ]
    for times, ending in enumerate(endings, 1):  # No two counts are alike.
        for key in (f"order:{times}:{n}" for n in range(times)):
            token = call("CACHE.GETLOCK", key)[2].decode()
            call("CACHE.GETLOCK", key, "WAIT", "3ms")
            call(*ending.format(key, token).split())
    [stats] = call("CACHE.STATS")

    expected = {}
    for status in ["hit", "stale", "absent", "miss", "busy", "shed"]:
        expected["answers_total", status] = stats.pop(status.encode())
    for outcome in ["filled", "outdated", "refused", "unlocked", "passed", "failed"]:
        expected["loads_ended_total", outcome] = stats.pop(outcome.encode())
    totals = {"loads": b"loads", "no_row": b"no-row", "locks_run_out": b"ran-out"}
    for name, field in (
        totals | {n: n.encode() for n in ("waits", "audited", "mismatched")}
    ).items():
        expected[f"{name}_total", None] = stats.pop(field)
    for kind in ["load", "wait"]:
        for bound, count in stats.pop(f"{kind}-ms".encode()).items():
            le = "+Inf" if bound == b"inf" else f"{int(bound) / 1000:g}"
            expected[f"{kind}_seconds_bucket", le] = count
        expected[f"{kind}_seconds_count", None] = 15
        expected[f"{kind}_seconds_sum", None] = stats.pop(f"{kind}-ms-sum".encode()) / 1000
    assert stats == {b"family": b"order"}

    def arrived():
        return {
            (
                labels["__name__"].removeprefix("redis_cache_"),
                labels.get("status") or labels.get("outcome") or labels.get("le"),
            ): value
            for labels, value in prometheus.query('{__name__=~"redis_.+",family="order",key=""}')
        }

    until(lambda: arrived() == expected)


def test_any_bytes_make_one_family_and_no_other_label(server, prometheus):
    others = bytes(byte for byte in range(256) if byte != ord(":"))
    names = [others[at : at + 64] for at in range(0, 255, 64)]
    names += [b"a b", b"a%20b", b"a status=shed", b"a le=1", b'a",job="b', b"a;b", b"$1"]
    names += ["café".encode(), b"(empty)"]
    for name in [*names, b""]:
        make_family(server, name + b":1")
    server.execute_command("CACHE.GET", "seldom-read")

    def arrived():
        return [labels for labels, _ in prometheus.query("redis_cache_loads_total")]

    until(lambda: any(labels["family"] == "(empty)" for labels in arrived()))
    series = arrived()
    families = [labels["family"] for labels in series if labels["family"] != "(empty)"]
    assert sorted(map(unquote_to_bytes, families)) == sorted(names)
    for labels in series:
        assert labels.keys() - {"filename"} == {"__name__", "job", "instance", "family"}
        assert labels["job"] == "redis"


def test_a_family_that_is_seldom_read_is_left_out(server, instances):
    make_family(server, "product:1")
    server.execute_command("CACHE.GET", "session-7f3a")
    assert set(re.findall(r'family=([^ "]+)', scrape(instances.full))) == {"product"}


@pytest.mark.parametrize("trouble", ["no module", "memory full", "replica"])
def test_a_scrape_survives(trouble):
    config = {"memory full": "maxmemory 1", "replica": f"replicaof {HOST} 0"}.get(trouble, "")
    module = trouble != "no module"
    with standalone(config, module=module) as port, exporter(port) as target:
        if module:
            with redis.Redis(HOST, port) as server:
                make_family(server, "product:1")
        metrics = scrape(target)
    assert "\nredis_up 1\n" in metrics
    replica = re.search(r'\nredis_instance_info.*role="slave"', metrics)
    assert bool(replica) == (trouble == "replica")
    assert ('key="cache_miss"} 100' in metrics) == module
    assert ("family=product" in metrics) == module
